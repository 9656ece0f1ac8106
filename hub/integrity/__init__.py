"""Noticing that stored frames are gone, telling those whom it concerns, and carrying on."""
