"""Finding a handoff, and the one way in which it changes state."""

from collections.abc import Iterable
from typing import Any

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.control.core.queues import ANYONE, audience_of
from squadbus.control.core.transaction import Transaction
from squadbus.control.lifecycle import TRANSITIONS
from squadbus.control.rows import Handoff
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
    sources, state = TRANSITIONS[event]
    if handoff.state not in sources:
        raise Refused("wrong_state", f"{handoff.id} is {handoff.state}, so it cannot be {event}.")
    if state != "claimed" and handoff.owner is not None:
        fields |= {"owner": None, "last_owner": handoff.owner}
        if handoff.transfer_to is not None:
            fields["transfer_to"] = None
    if state in _RECEIPTED:
        fields["record"] = txn.state.record
    if handoff.dispatched_to is not None and state != "offered":
        fields["dispatched_to"] = None
    text = describe(handoff, event, fields.get("result", ""))
    return txn.change(event, handoff, tell, text, state=state, changed_at=txn.now, **fields)


def audience(handoff: Handoff) -> list[str]:
    """Who is told that it is on offer. An offer to anyone shows in `status`, and wakes nobody."""
    return [name] if (name := audience_of(handoff)) != ANYONE else []


def describe(handoff: Handoff, event: str, detail: str = "") -> str:
    line = f'{handoff.id} "{shorten(handoff.title, 100)}": {event.replace("_", " ")}'
    return f"{line}: {shorten(detail, _QUOTE_CHARACTERS)}" if detail else line


def require_offerer(txn: Transaction, handoff: Handoff, doing: str) -> Handoff:
    """The offerer's person counts as the offerer."""
    if txn.actor not in (handoff.offerer, member_of(handoff.offerer)):
        txn.require_operator(f"{doing} what {handoff.offerer} offered")
    return handoff


def require_not_checker(handoff: Handoff, address: str) -> None:
    if address == handoff.checker:
        raise Refused("checker_cannot_own", f"{address} is the checker of {handoff.id}. Name another agent.")
