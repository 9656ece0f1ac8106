"""Runs one task through a planner, a worker, at most one tool and a critic."""
