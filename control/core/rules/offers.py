"""What an offerer may do with a handoff."""

from collections.abc import Container, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.wire.limits import MAX_ITEM_BYTES, disk_full, too_large
from squadbus.control.core.rules import gates
from squadbus.control.core.rules.moves import (
    audience,
    batch_name,
    describe,
    find,
    move,
    require_not_checker,
    require_offerer,
)
from squadbus.control.core.rules.policy import charge_rate
from squadbus.control.core.transaction import Transaction, command, question
from squadbus.control.deadlines import deadline_ms
from squadbus.control.handoff_actions import Cancel, Moved, Offer, Retry, Show
from squadbus.control.rows import Handoff
from squadbus.control.storage_state import upkeep_of
from squadbus.identity.names import clean_name

MAX_DEPENDENTS = 2000  # so that what one completion sets off fits in a ledger record


@command
def offer(txn: Transaction, action: Offer) -> Moved:
    require_room(txn)
    handoff = draft(txn, action, txn.state.last_number + 1)
    if action.after:
        handoff = with_dependencies(txn, handoff, action.after)
    handoff = publish(txn, handoff)
    return Moved(handoff.id, handoff.state)


def require_room(txn: Transaction) -> None:
    if upkeep_of(txn.state).disk_full:
        raise disk_full()
    charge_rate(txn)


def draft(txn: Transaction, action: Offer, number: int) -> Handoff:
    if action.to is not None and action.capability is not None:
        raise Refused("invalid", "Offer it to an agent or to a capability, not both.")
    handoff = Handoff(
        id=f"{txn.state.squad}-{number}",
        state="waiting" if action.approval else "offered",
        title=action.title,
        offerer=txn.actor,
        lease=action.lease,
        offered_at=txn.now,
        text=action.text,
        data=action.data,
        attachments=txn.attachments,
        to=action.to and txn.resolve(action.to),
        capability=action.capability and clean_name(action.capability, "capability"),
        batch=batch_name(action.batch),
        priority=action.priority,
        attempts=action.attempts,
        trace=txn.trace,
        changed_at=txn.now,
        deadline=None if action.deadline is None else deadline_ms(action.deadline, txn.now),
        approval=action.approval,
        evidence=action.evidence,
        checker=action.checker and txn.resolve(action.checker),
    )
    if handoff.deadline is not None and handoff.deadline <= txn.now:
        raise Refused("deadline_passed", f"The deadline {action.deadline} has passed. Give a later one.")
    if handoff.checker is not None and (handoff.checker == handoff.to or "@" in handoff.checker):
        raise Refused("invalid", "The checker must be in this squad, and not the one who does the work.")
    return handoff


def with_dependencies(txn: Transaction, handoff: Handoff, ids: Iterable[str], drafts: Container[str] = ()) -> Handoff:
    """`drafts` are the ids of the handoffs that are being offered together with this one."""
    states = {}
    for id in ids:
        found = None if id in drafts else find(txn, id)
        states[found.id if found else id] = found.state if found else "waiting"
        if found and found.state == "cancelled":
            raise Refused("wrong_state", f"{found.id} is cancelled, so nothing can wait for it.")
    waits_for = tuple(id for id, state in states.items() if state != "done")
    return replace(handoff, after=tuple(states), waits_for=waits_for, state="waiting" if waits_for else handoff.state)


def publish(txn: Transaction, handoff: Handoff) -> Handoff:
    if handoff.state == "offered":
        return txn.create("offered", handoff, audience(handoff), describe(handoff, "offered"))
    for id in handoff.waits_for:
        if len(txn.state.dependents[id]) >= MAX_DEPENDENTS:
            raise Refused(
                "too_large", f"{MAX_DEPENDENTS:,} handoffs wait for {id} already. Offer more once it is done."
            )
    return gates.proceed(txn, txn.create("waiting", handoff, text=describe(handoff, "waiting")))


@command
def retry(txn: Transaction, action: Retry) -> Moved:
    """Retrying is a decision to go ahead: it drops a deadline that has passed, and dependencies that were cancelled."""
    handoff = require_offerer(txn, find(txn, action.id), "retry")
    if handoff.state not in ("blocked", "orphaned"):
        raise Refused("wrong_state", f"{handoff.id} is {handoff.state}, so it cannot be retried.")
    fields = _amendments(txn, handoff, action)
    if handoff.deadline is not None and handoff.deadline <= txn.now:
        fields |= {"deadline": None, "overdue": False}
    if handoff.waits_for:
        fields["waits_for"] = tuple(id for id in handoff.waits_for if id in txn.state.open(Handoff))
    if handoff.approval or fields.get("waits_for"):
        handoff = gates.proceed(txn, move(txn, handoff, "held", [handoff.offerer], result="", **fields))
    else:
        tell = [*audience(replace(handoff, **fields)), handoff.offerer]
        handoff = move(txn, handoff, "retried", tell, result="", **fields)
    return Moved(handoff.id, handoff.state)


def _amendments(txn: Transaction, handoff: Handoff, action: Retry) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if action.text:
        fields["text"] = f"{handoff.text}\n\n{action.text}"
    if action.data is not None:
        fields["data"] = action.data
    if txn.attachments:
        fields["attachments"] = handoff.attachments + txn.attachments
    if fields:
        amended = replace(handoff, **fields)
        if (size := len(msgspec.json.encode((amended.text, amended.data, amended.attachments)))) > MAX_ITEM_BYTES:
            raise too_large(size)
        if txn.actor not in handoff.authors:
            fields["editors"] = (*handoff.editors, txn.actor)
    if handoff.result_data is not None or handoff.result_attachments:
        fields |= {"result_data": None, "result_attachments": ()}
    if action.to is not None:
        to = txn.resolve(action.to)
        require_not_checker(handoff, to)
        fields |= {"to": to, "capability": None}
    return fields


@command
def cancel(txn: Transaction, action: Cancel) -> Moved:
    handoff = find(txn, action.id)
    cancel_all(txn, [handoff], action.reason)
    return Moved(handoff.id, "cancelled")


def cancel_all(txn: Transaction, handoffs: list[Handoff], reason: str) -> None:
    for handoff in handoffs:
        require_offerer(txn, handoff, "cancel")
        tell = handoff.owner, handoff.to, handoff.dispatched_to, handoff.transfer_to, handoff.offerer
        move(txn, gates.withdraw_approval(txn, handoff), "cancelled", tell, result=reason)
    for handoff in handoffs:
        for dependent in gates.dependents(txn.state, handoff.id):
            gates.stall(txn, dependent, f"it waited for {handoff.id}, which was cancelled")


@question
def show(txn: Transaction, action: Show) -> Handoff:
    handoff = find(txn, action.id)
    if handoff.id in txn.state.dependents:
        return replace(handoff, holds_up=gates.held_up_by(txn.state, handoff.id))
    return handoff
