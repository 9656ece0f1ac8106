"""Runs a squad: its servers, its controller and its history."""
