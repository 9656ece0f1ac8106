"""Heartbeats and the roster."""
