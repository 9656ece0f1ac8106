"""The hub's hint that what needs a person may have changed, so that nobody has to poll for it.

The hint is empty, unsigned and not stored. Whoever hears it asks the hub, and believes only the answer.
"""

from squadbus.bus.wire import subjects
from squadbus.control.ledger import Event
from squadbus.control.rows import Approval, Handoff

SUBJECT = subjects.live("directory.attention")  # every member hears what is under `directory`
AGENT_STATES = ("waiting", "stalled")

# The everyday course of work, which puts nothing on anyone's list and takes nothing off it.
_ROUTINE = frozenset({"offered", "waiting", "promoted", "claimed", "done", "evidence", "step", "dependency_done"})


def concerns_people(event: Event) -> bool:
    return event.table == Approval.table or (event.table == Handoff.table and event.kind not in _ROUTINE)
