"""Durations keep running whatever the wall clock does: when it is set, every time limit is moved along with it."""

from collections.abc import Iterator

from squadbus.control.core.state import State
from squadbus.control.core.transaction import MOST_EVENTS, Transaction, outside_input
from squadbus.control.deadlines import describe_jump
from squadbus.control.inputs import ClockJump
from squadbus.control.linking import Link, RevokedDevice
from squadbus.control.rows import Approval, Handoff, Invitation, LastJump, Member, Policy, Reservation, Row, Standby


@outside_input
def clock_jump(txn: Transaction, action: ClockJump) -> str | None:
    state = txn.state
    if action.after is None:
        text = f"{describe_jump(action.by)}. Time limits run on as they were. If that was not meant, check its clock."
        txn.change("clock_jumped", last_jump(state), state.operators, text, at=txn.now, by=action.by)
        if action.by < 0:
            _bring_revocations_back(txn)
    limits = {f"{row.table} {row.key}": (row, field) for row, field in _time_limits(state)}
    for place in sorted(place for place in limits if place > (action.after or "")):
        row, field = limits[place]
        txn.change("rescheduled", row, **{field: getattr(row, field) + action.by})
        if len(txn.events) >= MOST_EVENTS:
            return place
    return None


def last_jump(state: State) -> LastJump:
    return state.open(LastJump).get("hub") or LastJump()


def _time_limits(state: State) -> Iterator[tuple[Row, str]]:
    """A deadline that names a date is no duration, and stays."""
    for rows in (state.open(Approval), state.open(Reservation), state.open(Standby)):
        yield from ((row, "expires") for row in rows.values())
    yield from ((row, "expires") for row in state.open(Invitation).values() if row.device is None)
    yield from ((row, "expires") for row in state.open(Link).values() if row.is_invited and row.expires)
    yield from ((row, "rested_at") for row in state.open(Policy).values() if row.rested_at)
    yield from ((row, "deadline") for row in state.open(Handoff).values() if row.deadline and row.deadline_is_duration)


def _bring_revocations_back(txn: Transaction) -> None:
    """Readers accept whatever was stored before a revocation, so one must never lie in the future."""
    for _, member in sorted(txn.state.open(Member).items()):
        if (member.revoked_at or 0) > txn.now:
            txn.change("rescheduled", member, revoked_at=txn.now)
    for _, device in sorted(txn.state.open(RevokedDevice).items()):
        if device.at > txn.now:
            txn.change("rescheduled", device, at=txn.now)
    for _, link in sorted(txn.state.open(Link).items()):
        if max(link.revoked.values(), default=0) > txn.now:
            txn.change("rescheduled", link, revoked={id: min(at, txn.now) for id, at in link.revoked.items()})
