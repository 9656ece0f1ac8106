"""Whom a command speaks as, and what it may do from inside a connected agent."""

from typing import TYPE_CHECKING

import click

from squadbus.adapters import hook
from squadbus.base.errors import Refused
from squadbus.identity.home import Home

if TYPE_CHECKING:
    from squadbus.adapters.records import AgentRecord

# These print no mail, offer or history. A new command is closed to a choosy agent until it is listed.
_OPEN_TO_CHOOSY_AGENTS = {
    *("send", "channel", "delivery", "dispatch", "pause", "resume", "retire", "policy", "change", "doctor"),
    *(f"handoff {verb}" for verb in ("offer", "renew", "evidence", "complete", "check", "block", "release")),
    *("handoff transfer", "handoff retry", "handoff cancel", "batch offer", "approval request", "approval use"),
    *("reservation renew", "reservation release"),
}


def acting_as(requested: str | None) -> str | None:
    """The agent's name, or None for the person. Inside a connected agent it is that agent, whatever was asked."""
    agent = _enclosing(Home())
    if agent is None:
        return requested
    if requested is not None and requested.strip().lower() != agent.name:
        raise Refused("inside_agent", f"This runs inside the agent {agent.name}, and acts only as it. Leave out --as.")
    command = click.get_current_context().command_path.split()[1:]
    if agent.is_choosy and _OPEN_TO_CHOOSY_AGENTS.isdisjoint([command[0], " ".join(command)]):
        raise Refused(
            "inside_agent",
            f"This runs inside the agent {agent.name}, from which some members' words are withheld, and "
            f"`squadbus {' '.join(command)}` could show them. Use the squadbus MCP tools, or another terminal.",
        )
    return agent.name


def require_person(doing: str, home: Home | None = None) -> None:
    """For commands that act on this device without asking the hub."""
    if agent := _enclosing(home or Home()):
        raise Refused("inside_agent", f"This runs inside the agent {agent.name}, and only a person may {doing}.")


def _enclosing(home: Home) -> "AgentRecord | None":
    if not (home.path / hook.FOLDER / hook.AGENTS).exists():
        return None
    from squadbus.adapters.enclosing import enclosing_agent

    return enclosing_agent(home.path)
