"""Who may take a handoff, what its owner may do, and what happens when the owner is lost."""

from typing import Any

from squadbus.base.errors import Refused
from squadbus.bus.directory import scopes_of
from squadbus.control.core.queues import Seeker, audience_of
from squadbus.control.core.rules.evidence import require_evidence, with_evidence
from squadbus.control.core.rules.gates import promote_dependents
from squadbus.control.core.rules.moves import audience, find, move, require_not_checker
from squadbus.control.core.rules.policy import charge_claim
from squadbus.control.core.rules.seeking import claimable, count_claimable, on_offer, seeker_for
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction, command, outside_input, question
from squadbus.control.handoff_actions import (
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
from squadbus.control.rows import Handoff

# A claim that asked to wait keeps waiting through these refusals.
WORTH_WAITING = frozenset({"nothing_to_claim", "paused", "locks_unavailable", "claim_limit"})


def is_paused(state: State, handoff: Handoff) -> bool:
    return bool(state.pauses_in(scopes_of(handoff.owner or "", handoff.batch)))


@command
def claim(txn: Transaction, action: Claim) -> Grant:
    seeker = _seeker(txn, action)
    if action.id is not None:
        handoff = find(txn, action.id)
        if seeker.batch not in (None, handoff.batch):
            raise Refused("wrong_batch", f"{handoff.id} is not in batch {seeker.batch}. Name the handoff or the batch.")
        _require_running(txn, handoff.batch)
        _require_open_to(txn, handoff)
        if not seeker.hears(handoff.authors):
            authors = ", ".join(handoff.authors)
            raise Refused(
                "filtered_out", f"{handoff.id} was written by {authors}, whose work you leave. Claim other work."
            )
        return grant(txn, handoff)
    _require_running(txn, seeker.batch)
    # Under version 1, a transfer could be claimed only by its id.
    for handoff in (claimable if txn.rules > 1 else on_offer)(txn.state, seeker):
        return grant(txn, handoff)
    where = f" in batch {seeker.batch}" if seeker.batch else ""
    raise Refused("nothing_to_claim", f"Nothing{where} is on offer to you. Wait for an offer, or do something else.")


@question
def count(txn: Transaction, action: CountClaimable) -> int:
    return 0 if txn.state.pauses_in(scopes_of(txn.actor)) else count_claimable(txn.state, _seeker(txn, action))


def _seeker(txn: Transaction, action: Claim | CountClaimable) -> Seeker:
    filters = action.batch, action.only_from, action.not_from
    return seeker_for(txn.state, txn.actor, *filters, mine=action.mine, addressed=action.addressed)


def next_fence(txn: Transaction) -> int:
    # Seeded by the time, so that it still rises after a restore. It stays below 2^53 until the year 2255.
    return max(txn.state.last_fence + 1, txn.now * 1000)


def grant(txn: Transaction, handoff: Handoff) -> Grant:
    charge_claim(txn)
    fence = next_fence(txn)
    if handoff.owner is not None:
        tell = handoff.owner, handoff.offerer
        fields = {"last_owner": handoff.owner, "transfer_to": None}
        return Grant.of(move(txn, handoff, "transferred", tell, owner=txn.actor, fence=fence, **fields))
    if handoff.state == "orphaned":
        return Grant.of(move(txn, handoff, "claimed", [handoff.offerer], owner=txn.actor, fence=fence, result=""))
    return Grant.of(move(txn, handoff, "claimed", owner=txn.actor, fence=fence))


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
        raise Refused("checker_cannot_own", f"You are the checker of {handoff.id}, so another must do the work.")
    if handoff.state == "claimed":
        if handoff.transfer_to != txn.actor:
            raise Refused("already_claimed", f"{handoff.owner} owns {handoff.id}. Claim other work.")
    elif handoff.state == "orphaned":
        if handoff.last_owner != txn.actor:
            raise Refused("needs_retry", f"{handoff.id} lost its owner. Ask {handoff.offerer} to retry it.")
    elif handoff.state != "offered":
        raise Refused("wrong_state", f"{handoff.id} is {handoff.state}, so it cannot be claimed. Claim other work.")
    elif audience_of(handoff) not in seeker_for(txn.state, txn.actor).audiences:
        raise Refused("not_offered_to_you", f"{handoff.id} is offered to {audience_of(handoff)}. Claim other work.")


def owned(txn: Transaction, handoff_id: str, fence: int) -> Handoff:
    handoff = find(txn, handoff_id)
    if handoff.state != "claimed" or handoff.fence != fence:
        now = f"claimed by {handoff.owner} with another fence" if handoff.owner else handoff.state
        back = handoff.state == "orphaned" and handoff.last_owner == txn.actor
        advice = "Claim it again by its id to carry on." if back else "Stop working on it."
        raise Refused("stale_fence", f"That claim is over: {handoff.id} is {now}. {advice}")
    if handoff.owner != txn.actor:
        raise Refused("not_owner", f"{handoff.owner} owns {handoff.id}, and only its owner may do that.")
    return handoff


@command
def renew(txn: Transaction, action: Renew) -> Renewed:
    handoff = owned(txn, action.id, action.fence)
    return Renewed(handoff.id, handoff.lease)


@command
def complete(txn: Transaction, action: Complete) -> Moved:
    handoff = owned(txn, action.id, action.fence)
    fields: dict[str, Any] = {"result": action.result, "result_data": action.data}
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
    handoff = move(txn, handoff, "blocked", [handoff.offerer], result=action.reason)
    return Moved(handoff.id, handoff.state)


@command
def release(txn: Transaction, action: Release) -> Moved:
    handoff = owned(txn, action.id, action.fence)
    handoff = move(txn, handoff, "released", [handoff.offerer, *audience(handoff)], result=action.reason)
    return Moved(handoff.id, handoff.state)


@command
def transfer(txn: Transaction, action: Transfer) -> Moved:
    handoff = owned(txn, action.id, action.fence)
    to = txn.resolve(action.to)
    if to == txn.actor:
        raise Refused("invalid", f"You own {handoff.id} already. Name another agent.")
    require_not_checker(handoff, to)
    handoff = move(txn, handoff, "transfer_offered", [to], transfer_to=to)
    return Moved(handoff.id, handoff.state)


@outside_input
def lapse(txn: Transaction, action: Lapse) -> None:
    handoff = find(txn, action.id)
    if handoff.state == "claimed" and handoff.fence == action.fence and not is_paused(txn.state, handoff):
        orphan(txn, handoff, f"{handoff.owner} did not renew its lease")


def orphan(txn: Transaction, handoff: Handoff, why: str) -> None:
    tell = handoff.offerer, handoff.owner
    handoff = move(txn, handoff, "orphaned", tell, result=why, owners_lost=handoff.owners_lost + 1)
    if handoff.owners_lost < handoff.attempts:
        move(txn, handoff, "reopened", [*audience(handoff), handoff.offerer], result="")
