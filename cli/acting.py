"""Whom a command speaks as, and what it may do from inside an agent. An agent of any home is the person in none."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from squadbus.adapters import hook
from squadbus.base.errors import Refused
from squadbus.base.process import environment_of
from squadbus.identity.account import Account
from squadbus.identity.home import HOME_VARIABLE, LAUNCH_VARIABLE, Home

# These print no mail, offer or history. A new command is closed to an agent that screens senders until listed.
_OPEN_TO_SCREENING_AGENTS = {
    *("send", "channel", "delivery", "dispatch", "pause", "resume", "retire", "policy", "change", "doctor", "mcp"),
    *(f"handoff {verb}" for verb in ("offer", "renew", "evidence", "complete", "check", "block", "release")),
    *("handoff transfer", "handoff retry", "handoff cancel", "handoff amend", "handoff progress", "handoff count"),
    *("batch offer", "approval withdraw", "approval request", "approval use"),
    *("reservation renew", "reservation release"),
}


class _Enclosing(NamedTuple):
    name: str
    home: Path
    screens_senders: bool  # Some members' words are withheld from it.
    is_program: bool = False  # A launched command, which may be several agents, as any program on the SDK may.


def acting_as(requested: str | None) -> str | None:
    """The agent's name, or None for the person. Inside an agent it is that agent, whatever was asked."""
    home = Home()
    agent = _enclosing(home)
    if agent is None:
        return requested
    if agent.is_program and requested is not None:
        return requested
    if agent.home.resolve() != home.path.resolve():
        raise Refused(
            "inside_agent",
            f"This runs inside the agent {agent.name} of another squad, and cannot act in {home.path}. "
            f"Use the squadbus MCP tools, or set {HOME_VARIABLE}={agent.home}.",
        )
    if requested is not None and requested.strip().lower() != agent.name:
        raise Refused("inside_agent", f"This runs inside the agent {agent.name}, and acts only as it. Leave out --as.")
    command = click.get_current_context().command_path.split()[1:]
    if agent.screens_senders and _OPEN_TO_SCREENING_AGENTS.isdisjoint([command[0], " ".join(command)]):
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


def _enclosing(home: Home) -> _Enclosing | None:
    """An agent can change its commands' variables, but not those with which their ancestors started."""
    ancestors = psutil.Process().parents()
    environments = [*map(environment_of, reversed(ancestors)), dict(os.environ)]
    return _connected(home, ancestors, environments) or _launched(environments)


def _connected(
    home: Home, ancestors: Sequence[psutil.Process], environments: Sequence[Mapping[str, str]]
) -> _Enclosing | None:
    accounts = {account.folder: account for account in [Account(), *map(Account, environments)]}
    homes = [home.path, *(Path(each[HOME_VARIABLE]) for each in environments if each.get(HOME_VARIABLE))]
    homes += [path for account in accounts.values() for path in account.homes_with_agents()]
    # Unlike `Path.is_dir`, this passes over the folders of another account, such as those of a shell above `su`.
    homes = [path for path in dict.fromkeys(homes) if os.path.isdir(path / hook.FOLDER / hook.AGENTS)]  # noqa: PTH112
    if not homes:
        return None
    from squadbus.adapters.enclosing import enclosing_agent
    from squadbus.vendors.records import load_records

    for path in homes:
        if (records := load_records(path)) and (record := enclosing_agent(records, ancestors)):
            return _Enclosing(record.name, path, record.screens_senders)
    return None


def _launched(environments: Sequence[Mapping[str, str]]) -> _Enclosing | None:
    """The outermost mark is the one that the launcher set."""
    marks = next((each for each in environments if each.get(LAUNCH_VARIABLE)), None)
    if marks is None:
        return None
    from squadbus.supervisor.store import is_plain_command

    name, home = marks.get(hook.NAME_VARIABLE, "unknown"), Path(marks.get(HOME_VARIABLE, os.devnull))
    is_program = is_plain_command(home, marks[LAUNCH_VARIABLE])
    return _Enclosing(name, home, screens_senders=not is_program, is_program=is_program)
