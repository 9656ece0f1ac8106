"""Finding a handoff, and the one way in which it changes state."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.control.core.queues import ANYONE, audience_of
from squadbus.control.core.transaction import Transaction
from squadbus.control.lifecycle import ENDS_A_CLAIM, TRANSITIONS, situation, state_in_words
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.identity.names import clean_name, member_of

_QUOTE_CHARACTERS = 300
_RECEIPTED = frozenset({"unproven", "done", "blocked", "orphaned", "cancelled"})


def batch_name(typed: str | None) -> str | None:
    return None if typed is None else clean_name(typed, "batch name")


def find(txn: Transaction, handoff_id: str) -> Handoff:
    handoff = txn.state.get(Handoff, handoff_id.strip().lower())
    if handoff is None:
        raise Refused("unknown_handoff", f"There is no handoff {handoff_id}. `squadbus handoff list` shows them.")
    return handoff


def move(txn: Transaction, handoff: Handoff, event: str, tell: Iterable[str | None] = (), **fields: Any) -> Handoff:
    """Whoever may then claim it is told, besides those in `tell`."""
    sources, state = TRANSITIONS[event]
    if handoff.state not in sources:
        raise Refused("wrong_state", f"{situation(handoff)}, so it cannot be {event}.")
    owner = handoff.owner if event in ENDS_A_CLAIM else None
    if owner is not None and state != "claimed":
        handoff = withdraw_approval(txn, handoff)
        fields |= {"owner": None, "last_owner": owner}
        if handoff.transfer_to is not None:
            fields["transfer_to"] = None
    if state in _RECEIPTED:
        fields["record"] = txn.state.record
    if state == "offered":
        if returns_to := fields.get("returns_to", handoff.returns_to):
            fields |= {"dispatched_to": returns_to, "returns_to": None}
        tell = [*audience(replace(handoff, **fields)), *tell]
    elif handoff.dispatched_to is not None:
        fields["dispatched_to"] = None
    text = describe(handoff, event, fields.get("result") or fields.get("review", ""))
    handoff = txn.change(event, handoff, tell, text, state=state, changed_at=txn.now, **fields)
    if owner is not None and member_of(owner) in txn.state.reserved:
        _end_reservations(txn, owner, handoff)
    return handoff


def withdraw_approval(txn: Transaction, handoff: Handoff) -> Handoff:
    if handoff.approval_id is None:
        return handoff
    if approval := txn.state.open(Approval).get(handoff.approval_id):
        txn.change("withdrawn", approval, state="withdrawn")
    return txn.change("approval_ended", handoff, approval_id=None)


def end_reservation(txn: Transaction, row: Reservation, why: str) -> None:
    txn.remove("unreserved", row, [row.holder], f"{row.holder} no longer holds {shorten(row.subject, 200)}: {why}")


def _end_reservations(txn: Transaction, owner: str, handoff: Handoff) -> None:
    rows, still_owned = txn.state.open(Reservation), txn.state.owned[owner]
    for row in [rows[id] for id in txn.state.reserved[member_of(owner)]]:
        if row.holder == owner and handoff.id in row.handoffs and not any(id in still_owned for id in row.handoffs):
            end_reservation(txn, row, f"its work on {handoff.id} has ended")


def audience(handoff: Handoff) -> list[str]:
    """Who is told that it is on offer. An offer to anyone shows in `status`, and wakes nobody."""
    return [name] if (name := audience_of(handoff)) != ANYONE else []


def describe(handoff: Handoff, event: str, detail: str = "") -> str:
    words = state_in_words("unproven", handoff.checker) if event == "finished" else event.replace("_", " ")
    line = f'{handoff.id} "{shorten(handoff.title, 100)}": {words}'
    return f"{line}: {shorten(detail, _QUOTE_CHARACTERS)}" if detail else line


def require_offerer(txn: Transaction, handoff: Handoff, doing: str) -> Handoff:
    """The offerer's person counts as the offerer."""
    if txn.actor not in (handoff.offerer, member_of(handoff.offerer)) and not txn.is_operator:
        own = " To give up your claim, release or block it." if handoff.owner == txn.actor else " Ask one of them."
        who = ", ".join(dict.fromkeys((handoff.offerer, member_of(handoff.offerer))))
        raise Refused("not_operator", f"Only {who} or an operator may {doing} {handoff.id}.{own}")
    return handoff


def require_not_checker(handoff: Handoff, address: str) -> None:
    if address == handoff.checker:
        raise Refused("checker_cannot_own", f"{address} is the checker of {handoff.id}. Name another agent.")
