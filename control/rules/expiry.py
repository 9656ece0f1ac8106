"""What the passing of time, a restart, a restore or a revocation does to deadlines, approvals and reservations."""

from squadbus.bus.directory import scopes_of
from squadbus.control.inputs import Expire
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.control.rules.approvals import end_approval
from squadbus.control.rules.gates import stall
from squadbus.control.rules.moves import describe
from squadbus.control.rules.reservations import end_reservation, extend
from squadbus.control.turn import Turn, outside_input

_MOST_EVENTS = 2000  # the rest is left for the next ledger record


@outside_input
def expire(turn: Turn, action: Expire) -> None:
    state = turn.state
    while state.is_due(turn.now) and len(turn.events) < _MOST_EVENTS:
        _, table, key = state.timers[0]
        if table == Approval.table:
            end_approval(turn, state.open(Approval)[key], "expired")
        elif table == Reservation.table:
            _lapse(turn, state.open(Reservation)[key])
        else:
            _pass_deadline(turn, state.open(Handoff)[key])


def _lapse(turn: Turn, row: Reservation) -> None:
    if turn.state.pauses_in(scopes_of(row.holder)):
        extend(turn, row)
    else:
        end_reservation(turn, row, "its lease ran out")


def _pass_deadline(turn: Turn, handoff: Handoff) -> None:
    if handoff.state == "claimed":
        # Taking work from its owner halfway is for the offerer to decide.
        turn.change("overdue", handoff, [handoff.offerer, handoff.owner], describe(handoff, "overdue"), overdue=True)
    else:
        stall(turn, handoff, "its deadline passed")


def after_start(turn: Turn) -> None:
    """Time that the hub was down is not held against a holder."""
    for _, row in sorted(turn.state.open(Reservation).items()):
        extend(turn, row)


def after_restore(turn: Turn) -> None:
    """An approval may have been used since the backup, and a reservation may have changed hands."""
    for _, approval in sorted(turn.state.open(Approval).items()):
        if approval.state == "approved":
            end_approval(turn, approval, "withdrawn", reason="the squad was restored from a backup")
    for _, row in sorted(turn.state.open(Reservation).items()):
        end_reservation(turn, row, "the squad was restored from a backup")


def after_revoke(turn: Turn, member: str) -> None:
    """Neither what it held nor what it allowed outlasts a member."""
    state = turn.state
    for id in list(state.reserved[member]):
        end_reservation(turn, state.open(Reservation)[id], f"{member} was revoked")
    asked = {id for _, id in state.requests[member]}
    for id, approval in sorted(state.open(Approval).items()):
        if id in asked or approval.decided_by == member:
            end_approval(turn, approval, "withdrawn", reason=f"{member} was revoked")
