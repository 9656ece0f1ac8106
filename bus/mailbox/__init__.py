"""An agent's unread mail, and how far it has read."""
