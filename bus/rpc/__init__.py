"""Signed calls to the hub's services, and their replies."""
