"""Rights follow a member's id. When a member leaves, nothing that it held passes to the next bearer of its name."""

from collections.abc import Container
from typing import Any

from msgspec.structs import replace

from squadbus.control.core.queues import audience_of
from squadbus.control.core.rules import gates
from squadbus.control.core.rules.moves import describe, move, withdraw_approval
from squadbus.control.core.transaction import MOST_EVENTS, Transaction
from squadbus.control.former_names import former
from squadbus.control.rows import Approval, Departure, Handoff, Member, PauseRow, Policy, Standby
from squadbus.identity.names import member_of

_SET_BY_THE_OFFER = ("offerer", "checker")
_SET_LATER = ("to", "last_owner", "dispatched_to", "transfer_to", "returns_to")


def disown_revoked(txn: Transaction, names: Container[str]) -> None:
    """Those that were revoked under version 1 of the rules are left as they were, until their name is used again."""
    for _, member in sorted(txn.state.open(Member).items()):
        if member.revoked_at is not None and member.name in names and not member.disowned and txn.rules > 1:
            txn.change("disowned", member, disowned=True)
            disown(txn, Departure(member.name, member.id, member.revoked_at))


def disown(txn: Transaction, gone: Departure) -> None:
    """What does not fit in this ledger record is left to a `Departure` row, which falls due at once."""
    state = txn.state
    is_reused = gone.name in state.members or "@" in gone.name
    for _, pause in sorted(state.open(PauseRow).items()):
        if member_of(pause.by) == gone.name and pause.at <= gone.at:
            txn.create("disowned", replace(pause, by=former(pause.by, gone.id)))
            txn.remove("disowned", pause)
    if not is_reused:
        if policy := state.open(Policy).get(gone.name):
            txn.remove("disowned", policy)
        for _, standby in sorted(state.open(Standby).items()):
            if member_of(standby.agent) == gone.name:
                txn.remove("stood_down", standby)
    for id in sorted(state.open(Handoff)):
        if len(txn.events) >= MOST_EVENTS:
            if gone.key not in state.open(Departure):
                txn.create("departed", gone)
            return
        _disown_handoff(txn, state.open(Handoff)[id], gone, is_reused)
    if gone.key in state.open(Departure):
        txn.remove("disowned", gone)


def _disown_handoff(txn: Transaction, handoff: Handoff, gone: Departure, is_reused: bool) -> None:
    if handoff.offered_at > gone.at:
        return

    def is_theirs(address: str | None) -> bool:
        return address is not None and member_of(address) == gone.name

    names = _SET_BY_THE_OFFER + (() if is_reused and handoff.changed_at > gone.at else _SET_LATER)
    theirs = [name for name in names if is_theirs(getattr(handoff, name))]
    fields: dict[str, Any] = {name: former(getattr(handoff, name), gone.id) for name in theirs}
    if any(map(is_theirs, handoff.editors)):
        fields["editors"] = tuple(former(one, gone.id) if is_theirs(one) else one for one in handoff.editors)
    if gone.name in handoff.closers:
        fields["closers"] = tuple(name for name in handoff.closers if name != gone.name)
    if not fields:
        return
    if "transfer_to" in fields:
        handoff = withdraw_approval(txn, handoff)
    fields |= {name: None for name in ("dispatched_to", "transfer_to", "returns_to") if name in fields}
    problem = (
        f"its checker {handoff.checker} has left the squad. Amend it to name another" if "checker" in fields else ""
    )
    tell = [fields.get("offerer", handoff.offerer)] if problem else []
    handoff = txn.change("disowned", handoff, tell, problem and describe(handoff, "amended", problem), **fields)
    if "offerer" in fields and (approval := txn.state.open(Approval).get(handoff.approval_id or "")):
        txn.change("disowned", approval, asker=handoff.offerer)
    if handoff.state in ("waiting", "offered") and audience_of(handoff) == fields.get("to"):
        gates.stall(txn, handoff, f"it was offered to {gone.name}, who has left. Retry it with another agent")
    elif handoff.state == "offered" and "dispatched_to" in fields:
        move(txn, handoff, "redirected")
