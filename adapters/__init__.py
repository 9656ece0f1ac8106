"""Ways in for agents that do not use the SDK."""
