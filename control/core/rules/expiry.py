"""What the passing of time, a restart, a restore or a revocation does to deadlines, approvals and reservations."""

from squadbus.bus.directory import scopes_of
from squadbus.control.core.rules.approvals import end_approval
from squadbus.control.core.rules.departures import disown
from squadbus.control.core.rules.gates import stall
from squadbus.control.core.rules.moves import describe, end_reservation
from squadbus.control.core.rules.reservations import extend
from squadbus.control.core.rules.waking import expire_standby
from squadbus.control.core.transaction import MOST_EVENTS, Transaction, outside_input
from squadbus.control.inputs import Expire
from squadbus.control.rows import Approval, Departure, Handoff, Reservation, Standby


@outside_input
def expire(txn: Transaction, action: Expire) -> None:
    state = txn.state
    while state.is_due(txn.now) and len(txn.events) < MOST_EVENTS:
        _, table, key = state.timers[0]
        if table == Approval.table:
            end_approval(txn, state.open(Approval)[key], "expired")
        elif table == Reservation.table:
            _lapse(txn, state.open(Reservation)[key])
        elif table == Standby.table:
            expire_standby(txn, state.open(Standby)[key])
        elif table == Departure.table:
            disown(txn, state.open(Departure)[key])
        else:
            _pass_deadline(txn, state.open(Handoff)[key])


def _lapse(txn: Transaction, row: Reservation) -> None:
    if txn.state.pauses_in(scopes_of(row.holder)):
        extend(txn, row)
    else:
        end_reservation(txn, row, "its lease ran out")


def _pass_deadline(txn: Transaction, handoff: Handoff) -> None:
    if handoff.state == "claimed":
        # Taking work from its owner halfway is for the offerer to decide.
        txn.change("overdue", handoff, [handoff.offerer, handoff.owner], describe(handoff, "overdue"), overdue=True)
    else:
        stall(txn, handoff, "its deadline passed")


def after_start(txn: Transaction) -> None:
    """Time that the hub was down is not held against a holder."""
    for _, row in sorted(txn.state.open(Reservation).items()):
        extend(txn, row)


def after_restore(txn: Transaction) -> None:
    """An approval may have been used since the backup, and a reservation may have changed hands."""
    for _, approval in sorted(txn.state.open(Approval).items()):
        if approval.state == "approved":
            end_approval(txn, approval, "withdrawn", reason="the squad was restored from a backup")
    for _, row in sorted(txn.state.open(Reservation).items()):
        end_reservation(txn, row, "the squad was restored from a backup")


def after_revoke(txn: Transaction, member: str) -> None:
    """Neither what it held nor what it allowed outlasts a member."""
    state = txn.state
    for id in list(state.reserved[member]):
        end_reservation(txn, state.open(Reservation)[id], f"{member} was revoked")
    asked = {id for _, id in state.requests[member]}
    for id, approval in sorted(state.open(Approval).items()):
        if id in asked or approval.decided_by == member:
            end_approval(txn, approval, "withdrawn", reason=f"{member} was revoked")
