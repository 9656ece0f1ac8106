"""Whom a command speaks as."""


def acting_as(requested: str | None) -> str | None:
    """The agent's name, or None for the person."""
    return requested
