"""What keeps a handoff `waiting`: other handoffs first, and then an operator's approval."""

import hashlib
from itertools import islice
from typing import Any

import msgspec

from squadbus.base.text import shorten
from squadbus.control.core.rules.moves import audience, move, withdraw_approval
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction
from squadbus.control.rows import Approval, ApprovalKind, Handoff
from squadbus.identity.keys import fingerprint

_OFFER_APPROVAL_SECONDS = 7 * 86_400
_MOST_HELD_UP = 100
_canonical = msgspec.json.Encoder(order="sorted").encode


def digest_of(deed: str, details: Any) -> str:
    return hashlib.sha256(_canonical((deed, details))).hexdigest()


def ask_approval(
    txn: Transaction,
    asker: str,
    deed: str,
    details: Any,
    seconds: float,
    handoff: str | None,
    kind: ApprovalKind = "action",
) -> Approval:
    digest = digest_of(deed, details)
    id = "ok-" + fingerprint(f"{asker} {digest} {txn.now}", 8)
    while txn.state.get(Approval, id) is not None:
        id = "ok-" + fingerprint(id, 8)
    expires = txn.now + round(seconds * 1000)
    person = None if kind == "action" else txn.state.members[txn.member]
    approval = Approval(
        id,
        "pending",
        asker,
        deed,
        digest,
        txn.now,
        expires,
        details,
        handoff,
        kind=kind,
        person_id=person.id if person else None,
    )
    text = f"{id}: {asker} asks for approval: {shorten(deed, 300)}"
    return txn.create("requested", approval, [person.name] if person else txn.state.operators, text)


def proceed(txn: Transaction, handoff: Handoff) -> Handoff:
    """Takes a waiting handoff as far as it can go."""
    if handoff.waits_for:
        return handoff
    if not handoff.approval:
        return move(txn, handoff, "promoted")
    claimers = dict.fromkeys(filter(None, (handoff.returns_to, *(audience(handoff) or ["anyone"]))))
    return ask_for_handoff(txn, handoff, f"Let {' or '.join(claimers)} claim")


def ask_for_handoff(txn: Transaction, handoff: Handoff, doing: str) -> Handoff:
    terms = handoff.text, handoff.data, [file.sha256 for file in handoff.attachments], handoff.attempts
    deed = f'{doing} {handoff.id} "{handoff.title}"'
    details = {"handoff": handoff.id, "terms": digest_of(handoff.title, terms)}
    approval = ask_approval(txn, handoff.offerer, deed, details, _OFFER_APPROVAL_SECONDS, handoff.id)
    return txn.change("needs_approval", handoff, approval_id=approval.id)


def offer_again(txn: Transaction, handoff: Handoff, event: str, **fields: Any) -> Handoff:
    """An approval was for the terms as they were, so it is asked for anew."""
    if handoff.approval or fields.get("waits_for"):
        return proceed(txn, move(txn, handoff, "held", [handoff.offerer], **fields))
    return move(txn, handoff, event, [handoff.offerer], **fields)


def stall(txn: Transaction, handoff: Handoff, why: str) -> None:
    """Blocks a handoff that nobody has claimed, because it cannot go ahead as it was offered."""
    move(txn, withdraw_approval(txn, handoff), "stalled", [handoff.offerer], result=why)


def promote_dependents(txn: Transaction, done: Handoff) -> None:
    for dependent in dependents(txn.state, done.id):
        remaining = tuple(id for id in dependent.waits_for if id != done.id)
        proceed(txn, txn.change("dependency_done", dependent, waits_for=remaining))


def dependents(state: State, handoff_id: str) -> list[Handoff]:
    handoffs = state.open(Handoff)
    return [handoffs[id] for id in state.dependents[handoff_id]]


def held_up_by(state: State, handoff_id: str) -> tuple[str, ...]:
    """The first hundred handoffs that wait for this one, directly or not."""
    found = [handoff_id]
    seen = {handoff_id}
    for id in found:
        if len(found) > _MOST_HELD_UP:
            break
        fresh = [dependent for dependent in islice(state.dependents[id], _MOST_HELD_UP) if dependent not in seen]
        seen.update(fresh)
        found += fresh
    return tuple(found[1 : _MOST_HELD_UP + 1])
