"""Checking and replaying a stored ledger."""
