"""Whom a command speaks as."""

from squadbus.adapters import hook
from squadbus.identity.errors import Refused
from squadbus.identity.home import Home


def acting_as(requested: str | None) -> str | None:
    """The agent's name, or None for the person. Inside a connected agent it is that agent, whatever was asked."""
    agent = enclosing()
    if agent and requested is not None and requested.strip().lower() != agent:
        raise Refused("inside_agent", f"This runs inside the agent {agent}, and acts only as it. Leave out --as.")
    return agent or requested


def require_person(doing: str, home: Home | None = None) -> None:
    """For commands that act on this device without asking the hub."""
    if agent := enclosing(home):
        raise Refused("inside_agent", f"This runs inside the agent {agent}, and only a person may {doing}.")


def enclosing(home: Home | None = None) -> str | None:
    path = (home or Home()).path
    if not (path / hook.FOLDER / hook.AGENTS).exists():
        return None
    from squadbus.adapters.enclosing import enclosing_agent

    return enclosing_agent(path)
