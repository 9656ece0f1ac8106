"""A handoff's life. Every change of state is a row of this table."""

from squadbus.control.rows import HandoffState

_OPEN: tuple[HandoffState, ...] = ("waiting", "offered", "claimed", "unproven", "blocked", "orphaned")

# event -> (the states it may happen in, the state it leads to)
TRANSITIONS: dict[str, tuple[tuple[HandoffState, ...], HandoffState]] = {
    "promoted": (("waiting",), "offered"),
    "stalled": (("waiting", "offered"), "blocked"),
    "dispatched": (("offered",), "offered"),
    "claimed": (("offered", "orphaned"), "claimed"),
    "transfer_offered": (("claimed",), "claimed"),
    "transferred": (("claimed",), "claimed"),
    "done": (("claimed",), "done"),
    "finished": (("claimed",), "unproven"),
    "accepted": (("unproven",), "done"),
    "rejected": (("unproven",), "blocked"),
    "blocked": (("claimed",), "blocked"),
    "released": (("claimed",), "offered"),
    "orphaned": (("claimed",), "orphaned"),
    "reopened": (("orphaned",), "offered"),
    "retried": (("blocked", "orphaned"), "offered"),
    "held": (("blocked", "orphaned"), "waiting"),
    "cancelled": (_OPEN, "cancelled"),
}

# An offerer that waits for the outcome is answered in these states: nothing more happens unless somebody acts.
OUTCOMES: frozenset[HandoffState] = frozenset({"done", "blocked", "orphaned", "cancelled"})
