"""A handoff's life: every event that can happen to it, the states that allow the event, and what it means to others."""

from typing import Literal, NamedTuple

from squadbus.control.rows import Handoff, HandoffState

OPEN_STATES: tuple[HandoffState, ...] = ("waiting", "offered", "claimed", "unproven", "blocked", "orphaned")

# An offerer that waits for the outcome is answered in these states: nothing more happens unless somebody acts.
OUTCOMES: frozenset[HandoffState] = frozenset({"done", "blocked", "orphaned", "cancelled"})

Tone = Literal["open", "active", "checking", "good", "warning", "bad", "plain"]


class Meaning(NamedTuple):
    sources: tuple[HandoffState, ...]
    state: HandoffState | None  # what it leads to; None if it leaves the state alone
    tone: Tone
    routine: bool = False  # the everyday course of work, which concerns no person
    invites_claim: bool = False  # its notice asks an agent to claim, and is worthless once the work is taken


EVENTS: dict[str, Meaning] = {
    "offered": Meaning((), "offered", "open", routine=True, invites_claim=True),
    "waiting": Meaning((), "waiting", "plain", routine=True),
    "promoted": Meaning(("waiting",), "offered", "open", routine=True, invites_claim=True),
    "stalled": Meaning(("waiting", "offered"), "blocked", "warning"),
    "dispatched": Meaning(("offered",), "offered", "open", invites_claim=True),
    "redirected": Meaning(("offered",), "offered", "open", invites_claim=True),
    "claimed": Meaning(("offered", "orphaned"), "claimed", "active", routine=True),
    "adopted": Meaning(("claimed",), "claimed", "active", routine=True),
    "transfer_offered": Meaning(("claimed",), "claimed", "open", invites_claim=True),
    "transferred": Meaning(("claimed",), "claimed", "active"),
    "done": Meaning(("claimed",), "done", "good", routine=True),
    "finished": Meaning(("claimed",), "unproven", "checking"),
    "accepted": Meaning(("unproven",), "done", "good"),
    "changes_requested": Meaning(("unproven",), "offered", "open", invites_claim=True),
    "rejected": Meaning(("unproven",), "blocked", "bad"),
    "blocked": Meaning(("claimed",), "blocked", "warning"),
    "released": Meaning(("claimed",), "offered", "open", invites_claim=True),
    "orphaned": Meaning(("claimed",), "orphaned", "bad"),
    "reopened": Meaning(("orphaned",), "offered", "open", invites_claim=True),
    "retried": Meaning(("blocked", "orphaned"), "offered", "open", invites_claim=True),
    "held": Meaning(("offered", "unproven", "blocked", "orphaned"), "waiting", "plain"),
    "cancelled": Meaning(OPEN_STATES, "cancelled", "plain"),
    "wake": Meaning(("offered",), None, "open", routine=True, invites_claim=True),
    "amended": Meaning(OPEN_STATES, None, "plain"),
    "dependency_done": Meaning(("waiting",), None, "plain", routine=True),
    "needs_approval": Meaning(("waiting", "claimed"), None, "checking"),
    "approval_ended": Meaning(("waiting", "claimed"), None, "plain"),
    "transfer_dropped": Meaning(("claimed",), None, "warning"),
    "overdue": Meaning(("claimed",), None, "warning"),
    "progress": Meaning(("claimed",), None, "active", routine=True),
    "evidence": Meaning(("claimed",), None, "plain", routine=True),
    "step": Meaning(("claimed",), None, "plain", routine=True),
    "disowned": Meaning(OPEN_STATES, None, "plain"),
    "rescheduled": Meaning(OPEN_STATES, None, "plain"),
}

# The changes of state: event -> (the states it may happen in, the state it leads to)
TRANSITIONS = {event: (one.sources, one.state) for event, one in EVENTS.items() if one.sources and one.state}
INVITES_A_CLAIM = frozenset(event for event, one in EVENTS.items() if one.invites_claim)
ENDS_A_CLAIM = frozenset(event for event, (sources, _) in TRANSITIONS.items() if "claimed" in sources) - {
    "adopted",
    "transfer_offered",
}


def state_in_words(state: HandoffState, checker: str | None = None) -> str:
    """What follows "acme-1 is". The stored name `unproven` reads as a failure, which it is not."""
    return f"finished, and waits for {checker or 'its checker'} to check it" if state == "unproven" else state


def situation(handoff: Handoff) -> str:
    """A sentence for a refusal, without its full stop."""
    if handoff.state == "claimed":
        return f"{handoff.id} is claimed by {handoff.owner}"
    if handoff.state == "waiting":
        return f"{handoff.id} is waiting for {', '.join(handoff.waits_for[:5]) or 'an operator to approve it'}"
    return f"{handoff.id} is {state_in_words(handoff.state, handoff.checker)}"
