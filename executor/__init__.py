"""Bounded task runs and the browser executor."""
