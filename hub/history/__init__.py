"""The history service: an index of every stream, and the questions that it answers."""
