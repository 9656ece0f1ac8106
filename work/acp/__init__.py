"""Drives a vendor's agent over the Agent Client Protocol. Nothing here knows of tasks or of the bus."""
