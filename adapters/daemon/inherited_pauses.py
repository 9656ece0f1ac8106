"""Whose pauses also cover a new agent. Starting another CLI, or another session, must be no way out of a pause."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from squadbus.base.process import ProcessId, environment_of
from squadbus.vendors.hooks import HOOKS
from squadbus.vendors.records import UNSEEN, AgentRecord


def paused_with(new: AgentRecord, others: Iterable[AgentRecord], earlier_name: str | None) -> tuple[str, ...]:
    """The agents that started it or that it may be, and theirs in turn."""
    ancestors, variables = [], {}
    with suppress(psutil.Error):
        if new.hosting.style != "detached" and (owner := new.hosting.owner.find()):
            ancestors, variables = [ProcessId.of(parent) for parent in owner.parents()], environment_of(owner)
    names = set()
    for other in others:
        is_ancestor = not other.hosting.is_shared and any(map(other.hosting.host.is_same, ancestors))
        is_named = variables.get(HOOKS[other.vendor].session_variable or "") in other.sessions
        if is_ancestor or is_named or other.name == earlier_name or _may_share_a_terminal(new, other):
            names |= {other.name, *other.paused_with}
    return tuple(sorted(names - {new.name}))


def _may_share_a_terminal(new: AgentRecord, other: AgentRecord) -> bool:
    if new.hosting == UNSEEN:
        return other.hosting == UNSEEN and (other.vendor, other.folder) == (new.vendor, new.folder)
    return any(map(other.hosting.owner.is_same, new.hosting.terminals))
