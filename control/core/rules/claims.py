"""Who may take a handoff, what its owner may do, and what happens when the owner is lost."""

from typing import Any

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.directory import scopes_of
from squadbus.control.core.queues import Seeker, audience_of
from squadbus.control.core.rules.evidence import require_evidence, with_evidence
from squadbus.control.core.rules.gates import ask_for_handoff, promote_dependents
from squadbus.control.core.rules.moves import find, move, require_not_checker, withdraw_approval
from squadbus.control.core.rules.policy import charge_claim, require_room_to_grow
from squadbus.control.core.rules.predecessors import grant_of
from squadbus.control.core.rules.seeking import claimable, count_claimable, on_offer, seeker_for
from squadbus.control.core.rules.waking import renew_standby
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction, command, outside_input, question
from squadbus.control.handoff_actions import (
    Adopt,
    Block,
    Claim,
    Complete,
    CountClaimable,
    Grant,
    Moved,
    Release,
    Renew,
    Renewed,
    Transfer,
)
from squadbus.control.inputs import Lapse
from squadbus.control.lifecycle import situation
from squadbus.control.rows import Handoff, Standby
from squadbus.identity.names import member_of

# A claim that asked to wait keeps waiting through these refusals.
WORTH_WAITING = frozenset({"nothing_to_claim", "paused", "locks_unavailable", "claim_limit"})


@command
def claim(txn: Transaction, action: Claim) -> Grant:
    seeker = _seeker(txn, action)
    if action.id is not None:
        return grant(txn, _named(txn, action.id, seeker), seeker)
    _require_running(txn, seeker.batch)
    # Under version 1, a transfer could be claimed only by its id.
    for handoff in (claimable if txn.rules > 1 else on_offer)(txn.state, seeker):
        return grant(txn, handoff, seeker)
    raise Refused("nothing_to_claim", _why_nothing(txn.state, seeker.batch))


def _named(txn: Transaction, id: str, seeker: Seeker) -> Handoff:
    handoff = find(txn, id)
    if seeker.batch not in (None, handoff.batch):
        raise Refused("wrong_batch", f"{handoff.id} is not in batch {seeker.batch}. Name the handoff or the batch.")
    _require_running(txn, handoff.batch)
    _require_open_to(txn, handoff)
    if not seeker.hears(handoff.authors):
        authors = ", ".join(handoff.authors)
        raise Refused("filtered_out", f"{handoff.id} was written by {authors}, whose work you leave. Claim other work.")
    if handoff.state == "offered" and audience_of(handoff) not in seeker.audiences and txn.rules > 1:
        raise Refused("filtered_out", f"{handoff.id} is not offered to you by name. Claim it without that filter.")
    return handoff


def _why_nothing(state: State, batch: str | None) -> str:
    if batch is None:
        return "Nothing is on offer to you. Wait for an offer, or do something else."
    if not (counts := state.open_counts.get(batch)):
        return f"Batch {batch} has no open work: all of it is over, or none has been offered yet."
    words = {"unproven": "being checked", "offered": "offered but not open to your claim"}
    listed = ", ".join(f"{count} {words.get(name, name)}" for name, count in sorted(counts.items()) if count)
    return f"Nothing in batch {batch} is on offer to you now ({listed}). Wait for an offer, or do something else."


@question
def count(txn: Transaction, action: CountClaimable) -> int:
    if action.id is None:
        return 0 if txn.state.pauses_in(scopes_of(txn.actor)) else count_claimable(txn.state, _seeker(txn, action))
    try:
        _named(txn, action.id, _seeker(txn, action))
    except Refused:
        return 0
    return 1


def _seeker(txn: Transaction, action: Claim | CountClaimable) -> Seeker:
    filters = action.batch, action.only_from, action.not_from
    return seeker_for(txn.state, txn.actor, *filters, mine=action.mine, addressed=action.addressed)


def next_fence(txn: Transaction) -> int:
    # Seeded by the time, so that it still rises after a restore. It stays below 2^53 until the year 2255.
    return max(txn.state.last_fence + 1, txn.now * 1000)


def grant(txn: Transaction, handoff: Handoff, seeker: Seeker) -> Grant:
    charge_claim(txn)
    fields: dict[str, Any] = {"owner": txn.actor, "fence": next_fence(txn)}
    if handoff.last_owner != txn.actor or handoff.owner is not None:
        fields["claimed_at"] = txn.now
        if handoff.progress:
            fields |= {"progress": "", "progress_at": 0}
    if handoff.owner is not None:
        tell = handoff.owner, handoff.offerer
        handoff = move(txn, handoff, "transferred", tell, last_owner=handoff.owner, transfer_to=None, **fields)
    elif handoff.state == "orphaned":
        handoff = move(txn, handoff, "claimed", [handoff.offerer], result="", **fields)
    else:
        handoff = move(txn, handoff, "claimed", **fields)
    for key in list(txn.state.standbys[txn.actor]):
        renew_standby(txn, txn.state.open(Standby)[key])
    return grant_of(txn, handoff, seeker)


def require_unpaused(txn: Transaction, batch: str | None) -> None:
    for pause in txn.state.pauses_in(scopes_of(txn.actor, batch)):
        reason = f" ({pause.reason})" if pause.reason else ""
        raise Refused("paused", f"{pause.by} paused {pause.scope}{reason}. Wait until a person resumes it.")


def _require_running(txn: Transaction, batch: str | None) -> None:
    require_unpaused(txn, batch)
    if not txn.locks_up:
        raise Refused("locks_unavailable", "The hub's Redis is down, so no lease can be given. Try again shortly.")


def _require_open_to(txn: Transaction, handoff: Handoff) -> None:
    if handoff.checker == txn.actor:
        advice = "It is finished: check it." if handoff.state == "unproven" else "You will be told when it is finished."
        raise Refused("checker_cannot_own", f"You are the checker of {handoff.id}, so another does the work. {advice}")
    if handoff.state == "claimed":
        if handoff.transfer_to != txn.actor:
            if handoff.owner == txn.actor:
                raise Refused("already_claimed", f"You own {handoff.id} already. Carry on; `status` has its fence.")
            raise Refused("already_claimed", f"{handoff.owner} owns {handoff.id}. Claim other work.")
        if handoff.approval_id is not None:
            raise Refused("approval_pending", f"An operator has yet to approve your taking over {handoff.id}. Wait.")
    elif handoff.state == "orphaned":
        if handoff.last_owner != txn.actor:
            raise Refused("needs_retry", f"{handoff.id} lost its owner. {_retry_advice(txn, handoff)}")
    elif handoff.state != "offered":
        advice = _retry_advice(txn, handoff) if handoff.state == "blocked" else "Claim other work."
        raise Refused("wrong_state", f"{situation(handoff)}, so it cannot be claimed. {advice}")
    elif audience_of(handoff) not in seeker_for(txn.state, txn.actor).audiences:
        raise Refused("not_offered_to_you", f"{handoff.id} is offered to {audience_of(handoff)}. Claim other work.")


def _retry_advice(txn: Transaction, handoff: Handoff) -> str:
    may_retry = txn.actor in (handoff.offerer, member_of(handoff.offerer)) or txn.is_operator
    return "Retry it first." if may_retry else f"Ask {handoff.offerer} to retry it."


def owned(txn: Transaction, handoff_id: str, fence: int) -> Handoff:
    handoff = find(txn, handoff_id)
    if handoff.state != "claimed" or handoff.fence != fence:
        raise Refused("stale_fence", f"That claim is over: {situation(handoff)}. {_after_loss(txn, handoff)}")
    if handoff.owner != txn.actor:
        raise Refused("not_owner", f"{handoff.owner} owns {handoff.id}, and only its owner may do that.")
    return handoff


def _after_loss(txn: Transaction, handoff: Handoff) -> str:
    if handoff.owner == txn.actor:
        return "It has a newer fence, which `status` shows. If another process of yours has that, stop working on it."
    if handoff.last_owner == txn.actor and handoff.state in ("done", "unproven"):
        return "You have finished it, and have nothing more to do."
    is_open = handoff.state == "offered" and audience_of(handoff) in seeker_for(txn.state, txn.actor).audiences
    if is_open or (handoff.state == "orphaned" and handoff.last_owner == txn.actor):
        return "Claim it again by its id to carry on."
    return "Stop working on it."


@command
def adopt(txn: Transaction, action: Adopt) -> Grant:
    """The process that had the fence may be alive, in a copy of the home, so the one that carries on gets a new one."""
    handoff, fence = owned(txn, action.id, action.fence), next_fence(txn)
    proof = tuple(replace(one, fence=fence) if one.fence == handoff.fence else one for one in handoff.proof)
    handoff = move(txn, handoff, "adopted", fence=fence, proof=proof)
    txn.tell_actor()
    return grant_of(txn, handoff, seeker_for(txn.state, txn.actor, None, action.only_from, action.not_from))


@command
def renew(txn: Transaction, action: Renew) -> Renewed:
    handoff = owned(txn, action.id, action.fence)
    return Renewed(handoff.id, handoff.lease)


@command
def complete(txn: Transaction, action: Complete) -> Moved:
    handoff = owned(txn, action.id, action.fence)
    fields: dict[str, Any] = {"result": action.result, "result_data": action.data}
    if action.branch != handoff.branch:
        fields["branch"] = action.branch
    if txn.attachments:
        fields["result_attachments"] = txn.attachments
    if action.evidence:
        fields["proof"] = with_evidence(txn, handoff, action.evidence)
    if handoff.evidence:
        require_evidence(handoff, fields.get("proof", handoff.proof))
    if handoff.checker is not None:
        handoff = move(txn, handoff, "finished", [handoff.checker], **fields)
    else:
        handoff = move(txn, handoff, "done", [handoff.offerer], **fields)
        if handoff.id in txn.state.dependents:
            promote_dependents(txn, handoff)
    return Moved(handoff.id, handoff.state)


@command
def block(txn: Transaction, action: Block) -> Moved:
    handoff = owned(txn, action.id, action.fence)
    fields = {"returns_to": txn.actor} if action.resume else {}
    handoff = move(txn, handoff, "blocked", [handoff.offerer], result=action.reason, **fields)
    return Moved(handoff.id, handoff.state)


@command
def release(txn: Transaction, action: Release) -> Moved:
    handoff = owned(txn, action.id, action.fence)
    handoff = move(txn, handoff, "released", [handoff.offerer], result=action.reason)
    return Moved(handoff.id, handoff.state)


@command
def transfer(txn: Transaction, action: Transfer) -> Moved:
    handoff = owned(txn, action.id, action.fence)
    to = txn.resolve(action.to)
    if to == txn.actor:
        raise Refused("invalid", f"You own {handoff.id} already. Name another agent.")
    require_not_checker(handoff, to)
    require_room_to_grow(txn)
    handoff = withdraw_approval(txn, handoff)
    if handoff.approval and txn.rules > 1 and audience_of(handoff) not in seeker_for(txn.state, to).audiences:
        # The operator approved it for others, so the new owner needs an approval of its own.
        handoff = ask_for_handoff(txn, txn.change("amended", handoff, transfer_to=to), f"Let {to} take over")
    else:
        handoff = move(txn, handoff, "transfer_offered", [to], transfer_to=to)
    return Moved(handoff.id, handoff.state)


@outside_input
def lapse(txn: Transaction, action: Lapse) -> None:
    """Redis lets no paused lease lapse. The rule says so too, for `verify`, which has no Redis."""
    handoff = find(txn, action.id)
    is_paused = txn.state.pauses_in(scopes_of(handoff.owner or "", handoff.batch))
    if handoff.state == "claimed" and handoff.fence == action.fence and not is_paused:
        orphan(txn, handoff, f"{handoff.owner} did not renew its lease")


def orphan(txn: Transaction, handoff: Handoff, why: str) -> None:
    tell = handoff.offerer, handoff.owner
    handoff = move(txn, handoff, "orphaned", tell, result=why, owners_lost=handoff.owners_lost + 1)
    if handoff.owners_lost < handoff.attempts:
        move(txn, handoff, "reopened", [handoff.offerer], result="")
