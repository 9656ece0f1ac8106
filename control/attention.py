"""The hub's hint that what needs a person may have changed, so that nobody has to poll for it.

The hint is empty, unsigned and not stored. Whoever hears it asks the hub, and believes only the answer.
"""

from squadbus.bus.wire import subjects
from squadbus.control.ledger import Event
from squadbus.control.lifecycle import EVENTS
from squadbus.control.rows import Approval, Handoff, Policy

SUBJECT = subjects.live("directory.attention")  # every member hears what is under `directory`
AGENT_STATES = ("waiting", "stalled")


def concerns_people(event: Event) -> bool:
    if event.table == Handoff.table:
        return not (event.kind in EVENTS and EVENTS[event.kind].routine)
    if event.table == Policy.table:  # a budget is spent, or is set anew
        return bool(event.tell)
    return event.table == Approval.table
