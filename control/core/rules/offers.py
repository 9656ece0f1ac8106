"""What an offerer may do with a handoff."""

from collections.abc import Container, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.wire.limits import MAX_ITEM_BYTES, too_large
from squadbus.control.core.rules import gates
from squadbus.control.core.rules.budgets import require_room
from squadbus.control.core.rules.moves import (
    audience,
    batch_name,
    describe,
    find,
    move,
    require_not_checker,
    require_offerer,
    withdraw_approval,
)
from squadbus.control.core.rules.policy import charge_rate, require_room_to_grow
from squadbus.control.core.transaction import Transaction, command
from squadbus.control.deadlines import deadline_ms, is_duration
from squadbus.control.former_names import has_left
from squadbus.control.handoff_actions import Amend, Cancel, Moved, Offer, Retry
from squadbus.control.lifecycle import situation
from squadbus.control.rows import Handoff
from squadbus.identity.names import clean_name, member_name

MAX_DEPENDENTS = 2000  # so that what one completion sets off fits in a ledger record


@command
def offer(txn: Transaction, action: Offer) -> Moved:
    charge_offer(txn)
    handoff = draft(txn, action, txn.state.last_number + 1)
    if action.after:
        handoff = with_dependencies(txn, handoff, action.after)
    handoff = publish(txn, handoff)
    return Moved(handoff.id, handoff.state)


def charge_offer(txn: Transaction) -> None:
    require_room(txn)
    charge_rate(txn)


def draft(txn: Transaction, action: Offer, number: int) -> Handoff:
    if action.to is not None and action.capability is not None:
        raise Refused("invalid", "Offer it to an agent or to a capability, not both.")
    to = action.to and txn.resolve(action.to)
    return Handoff(
        id=f"{txn.state.squad}-{number}",
        state="waiting" if action.approval else "offered",
        title=action.title,
        offerer=txn.actor,
        lease=action.lease,
        offered_at=txn.now,
        text=action.text,
        data=action.data,
        attachments=txn.attachments,
        to=to,
        capability=action.capability and clean_name(action.capability, "capability"),
        batch=batch_name(action.batch),
        priority=action.priority,
        attempts=action.attempts,
        trace=txn.trace,
        changed_at=txn.now,
        deadline=None if action.deadline is None else _deadline(txn, action.deadline),
        deadline_is_duration=action.deadline is not None and is_duration(action.deadline),
        approval=action.approval,
        closers=tuple(name for name in map(member_name, action.closers) if name in txn.state.members),
        evidence=action.evidence,
        checker=action.checker and _checker(txn, action.checker, [to]),
    )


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
    _require_few_dependents(txn, handoff)
    return gates.proceed(txn, txn.create("waiting", handoff, text=describe(handoff, "waiting")))


def _require_few_dependents(txn: Transaction, handoff: Handoff) -> None:
    for id in handoff.waits_for:
        if len(txn.state.dependents[id]) >= MAX_DEPENDENTS:
            raise Refused(
                "too_large", f"{MAX_DEPENDENTS:,} handoffs wait for {id} already. Offer more once it is done."
            )


@command
def retry(txn: Transaction, action: Retry) -> Moved:
    """Retrying is a decision to go ahead: it drops a deadline that has passed, and dependencies that were cancelled."""
    handoff = require_offerer(txn, find(txn, action.id), "retry")
    require_room_to_grow(txn)
    if handoff.state not in ("blocked", "orphaned"):
        advice = "Wait for it." if handoff.state in ("claimed", "unproven") else "To change it, amend it."
        advice = advice if handoff.is_open else "Offer the work anew."
        raise Refused("wrong_state", f"{situation(handoff)}, so it cannot be retried. {advice}")
    text = f"{handoff.text}\n\n{action.text}" if action.text else None
    fields = new_instructions(txn, handoff, text=text, data=action.data) | without_result(handoff)
    if action.to is not None:
        fields |= _new_audience(txn, handoff, action.to, None)
    elif handoff.to is not None and has_left(handoff.to):
        raise Refused("unknown_recipient", f"{handoff.id} was for {handoff.to}, who has left. Name another agent.")
    if handoff.deadline is not None and handoff.deadline <= txn.now:
        fields |= {"deadline": None, "overdue": False}
    if handoff.waits_for:
        fields["waits_for"] = tuple(id for id in handoff.waits_for if id in txn.state.open(Handoff))
    handoff = gates.offer_again(txn, handoff, "retried", **fields)
    return Moved(handoff.id, handoff.state)


@command
def amend(txn: Transaction, action: Amend) -> Moved:
    handoff = require_offerer(txn, find(txn, action.id), "amend")
    require_room(txn)
    if not handoff.is_open:
        raise Refused("wrong_state", f"{situation(handoff)}, so it cannot be amended. Offer the work anew.")
    terms = new_instructions(txn, handoff, title=action.title, text=action.text, data=action.data)
    if sum((action.to is not None, action.capability is not None, action.anyone)) > 1:
        raise Refused("invalid", "Offer it to an agent, to a capability or to anyone: choose one.")
    if action.to or action.capability or action.anyone:
        terms |= _new_audience(txn, handoff, action.to, action.capability)
    if action.after is not None:
        terms |= _new_dependencies(txn, handoff, action.after)
    if terms and handoff.state in ("claimed", "unproven"):
        message = "Only its priority, deadline and checker can change now. Send its owner mail, or cancel it."
        raise Refused("wrong_state", f"{situation(handoff)}. {message}")
    fields = terms | _new_oversight(txn, replace(handoff, **terms), action)
    if not fields:
        raise Refused("invalid", "Give at least one thing to change.")
    tell = handoff.offerer, handoff.owner, fields.get("checker") if handoff.state == "unproven" else None
    handoff = txn.change("amended", handoff, tell, describe(handoff, "amended"), **fields)
    if terms and handoff.state == "waiting":
        handoff = gates.proceed(txn, withdraw_approval(txn, handoff))
    elif terms and handoff.state == "offered" and (handoff.approval or handoff.waits_for or "to" in terms):
        handoff = gates.offer_again(txn, handoff, "redirected", waits_for=handoff.waits_for)
    return Moved(handoff.id, handoff.state)


def new_instructions(txn: Transaction, handoff: Handoff, **given: Any) -> dict[str, Any]:
    """The fields that change when the actor gives a new title, text or data, and attaches files."""
    fields = {name: value for name, value in given.items() if value is not None}
    if txn.attachments:
        fields["attachments"] = handoff.attachments + txn.attachments
    if fields:
        amended = replace(handoff, **fields)
        if (size := len(msgspec.json.encode((amended.text, amended.data, amended.attachments)))) > MAX_ITEM_BYTES:
            raise too_large(size)
        if txn.actor not in handoff.authors:
            fields["editors"] = (*handoff.editors, txn.actor)
    return fields


def without_result(handoff: Handoff) -> dict[str, Any]:
    if handoff.result_data is None and not handoff.result_attachments:
        return {"result": ""}
    return {"result": "", "result_data": None, "result_attachments": ()}


def _new_audience(txn: Transaction, handoff: Handoff, to: str | None, capability: str | None) -> dict[str, Any]:
    if to is not None:
        require_not_checker(handoff, to := txn.resolve(to))
    fields = {"to": to, "capability": capability and clean_name(capability, "capability")}
    return fields | {name: None for name in ("dispatched_to", "returns_to") if getattr(handoff, name)}


def _new_dependencies(txn: Transaction, handoff: Handoff, ids: Iterable[str]) -> dict[str, Any]:
    amended, handoffs = with_dependencies(txn, handoff, ids), txn.state.open(Handoff)
    _require_few_dependents(txn, amended)
    reached, seen = list(amended.waits_for), set(amended.waits_for)
    for id in reached:
        if id == handoff.id:
            raise Refused("dependency_cycle", f"{handoff.id} would wait for itself. Name other dependencies.")
        fresh = [one for one in handoffs[id].waits_for if one not in seen and one in handoffs]
        seen.update(fresh)
        reached += fresh
    return {"after": amended.after, "waits_for": amended.waits_for}


def _new_oversight(txn: Transaction, handoff: Handoff, action: Amend) -> dict[str, Any]:
    fields: dict[str, Any] = {} if action.priority is None else {"priority": action.priority}
    if action.deadline is not None:
        deadline = _deadline(txn, action.deadline)
        fields |= {"deadline": deadline, "deadline_is_duration": is_duration(action.deadline), "overdue": False}
    if action.checker is not None:
        worker = handoff.last_owner if handoff.state == "unproven" else handoff.owner
        workers = worker, handoff.to, handoff.dispatched_to, handoff.transfer_to, handoff.returns_to
        fields["checker"] = _checker(txn, action.checker, workers)
    return fields


def _deadline(txn: Transaction, typed: str) -> int:
    if (deadline := deadline_ms(typed, txn.now)) <= txn.now:
        raise Refused("deadline_passed", f"The deadline {typed} has passed. Give a later one.")
    return deadline


def _checker(txn: Transaction, typed: str, workers: Container[str | None]) -> str:
    if (checker := txn.resolve(typed)) in workers or "@" in checker:
        raise Refused("invalid", "The checker must be in this squad, and not the one who does the work.")
    return checker


@command
def cancel(txn: Transaction, action: Cancel) -> Moved:
    handoff = find(txn, action.id)
    cancel_all(txn, [handoff], action.reason)
    return Moved(handoff.id, "cancelled")


def cancel_all(txn: Transaction, handoffs: list[Handoff], reason: str) -> None:
    for handoff in handoffs:
        if txn.member not in handoff.closers:
            require_offerer(txn, handoff, "cancel")
        tell = handoff.owner, handoff.to, handoff.dispatched_to, handoff.transfer_to, handoff.offerer
        move(txn, withdraw_approval(txn, handoff), "cancelled", tell, result=reason)
    for handoff in handoffs:
        for dependent in gates.dependents(txn.state, handoff.id):
            gates.stall(txn, dependent, f"it waited for {handoff.id}, which was cancelled")
