"""Backing a squad up, and restoring it."""
