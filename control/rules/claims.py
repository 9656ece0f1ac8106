"""Who may take a handoff, what its owner may do, and what happens when the owner is lost."""

from collections.abc import Iterator
from typing import Any

from squadbus.bus.directory import scopes_of
from squadbus.control.handoff_actions import Block, Claim, Complete, Grant, Moved, Release, Renew, Renewed, Transfer
from squadbus.control.inputs import Lapse
from squadbus.control.queues import ANYONE, audience_of
from squadbus.control.rows import Agent, Handoff
from squadbus.control.rules.evidence import require_evidence, with_evidence
from squadbus.control.rules.gates import promote_dependents
from squadbus.control.rules.moves import audience, batch_name, find, move, require_not_checker
from squadbus.control.rules.policy import charge_claim
from squadbus.control.state import State
from squadbus.control.turn import Turn, command, outside_input
from squadbus.identity.errors import Refused

# A claim that asked to wait keeps waiting through these refusals.
WORTH_WAITING = frozenset({"nothing_to_claim", "paused", "locks_unavailable", "claim_limit"})


def audiences(state: State, address: str) -> list[str]:
    agent = state.open(Agent).get(address)
    return [ANYONE, address, *(f"capability:{capability}" for capability in (agent.capabilities if agent else ()))]


def claimable(state: State, address: str, batch: str | None, by_name: bool = False) -> Iterator[Handoff]:
    """What this agent could claim, best first, leaving out paused batches."""
    names = [address] if by_name else audiences(state, address)
    return map(state.open(Handoff).__getitem__, state.queues.ids(address, names, batch))


def is_paused(state: State, handoff: Handoff) -> bool:
    return bool(state.pauses_in(scopes_of(handoff.owner or "", handoff.batch)))


@command
def claim(turn: Turn, action: Claim) -> Grant:
    batch = batch_name(action.batch)
    if action.id is not None:
        handoff = find(turn, action.id)
        if batch not in (None, handoff.batch):
            raise Refused("wrong_batch", f"{handoff.id} is not in batch {batch}. Name the handoff or the batch.")
        _require_running(turn, handoff.batch)
        _require_open_to(turn, handoff)
        return grant(turn, handoff)
    _require_running(turn, batch)
    for handoff in claimable(turn.state, turn.actor, batch, action.mine):
        return grant(turn, handoff)
    where = f" in batch {batch}" if batch else ""
    raise Refused("nothing_to_claim", f"Nothing{where} is on offer to you. Wait for an offer, or do something else.")


def next_fence(turn: Turn) -> int:
    # Seeded by the time, so that it still rises after a restore. It stays below 2^53 until the year 2255.
    return max(turn.state.last_fence + 1, turn.now * 1000)


def grant(turn: Turn, handoff: Handoff) -> Grant:
    charge_claim(turn)
    fence = next_fence(turn)
    if handoff.owner is not None:
        tell = handoff.owner, handoff.offerer
        fields = {"last_owner": handoff.owner, "transfer_to": None}
        return Grant.of(move(turn, handoff, "transferred", tell, owner=turn.actor, fence=fence, **fields))
    if handoff.state == "orphaned":
        return Grant.of(move(turn, handoff, "claimed", [handoff.offerer], owner=turn.actor, fence=fence, result=""))
    return Grant.of(move(turn, handoff, "claimed", owner=turn.actor, fence=fence))


def require_unpaused(turn: Turn, batch: str | None) -> None:
    for pause in turn.state.pauses_in(scopes_of(turn.actor, batch)):
        reason = f" ({pause.reason})" if pause.reason else ""
        raise Refused("paused", f"{pause.by} paused {pause.scope}{reason}. Wait until a person resumes it.")


def _require_running(turn: Turn, batch: str | None) -> None:
    require_unpaused(turn, batch)
    if not turn.locks_up:
        raise Refused("locks_unavailable", "The hub's Redis is down, so no lease can be given. Try again shortly.")


def _require_open_to(turn: Turn, handoff: Handoff) -> None:
    if handoff.checker == turn.actor:
        raise Refused("checker_cannot_own", f"You are the checker of {handoff.id}, so another must do the work.")
    if handoff.state == "claimed":
        if handoff.transfer_to != turn.actor:
            raise Refused("already_claimed", f"{handoff.owner} owns {handoff.id}. Claim other work.")
    elif handoff.state == "orphaned":
        if handoff.last_owner != turn.actor:
            raise Refused("needs_retry", f"{handoff.id} lost its owner. Ask {handoff.offerer} to retry it.")
    elif handoff.state != "offered":
        raise Refused("wrong_state", f"{handoff.id} is {handoff.state}, so it cannot be claimed. Claim other work.")
    elif audience_of(handoff) not in audiences(turn.state, turn.actor):
        raise Refused("not_offered_to_you", f"{handoff.id} is offered to {audience_of(handoff)}. Claim other work.")


def owned(turn: Turn, handoff_id: str, fence: int) -> Handoff:
    handoff = find(turn, handoff_id)
    if handoff.state != "claimed" or handoff.fence != fence:
        now = f"claimed by {handoff.owner} with another fence" if handoff.owner else handoff.state
        back = handoff.state == "orphaned" and handoff.last_owner == turn.actor
        advice = "Claim it again by its id to carry on." if back else "Stop working on it."
        raise Refused("stale_fence", f"That claim is over: {handoff.id} is {now}. {advice}")
    if handoff.owner != turn.actor:
        raise Refused("not_owner", f"{handoff.owner} owns {handoff.id}, and only its owner may do that.")
    return handoff


@command
def renew(turn: Turn, action: Renew) -> Renewed:
    handoff = owned(turn, action.id, action.fence)
    return Renewed(handoff.id, handoff.lease)


@command
def complete(turn: Turn, action: Complete) -> Moved:
    handoff = owned(turn, action.id, action.fence)
    fields: dict[str, Any] = {"result": action.result, "result_data": action.data}
    if turn.attachments:
        fields["result_attachments"] = turn.attachments
    if action.evidence:
        fields["proof"] = with_evidence(turn, handoff, action.evidence)
    if handoff.evidence:
        require_evidence(handoff, fields.get("proof", handoff.proof))
    if handoff.checker is not None:
        handoff = move(turn, handoff, "finished", [handoff.checker], **fields)
    else:
        handoff = move(turn, handoff, "done", [handoff.offerer], **fields)
        if handoff.id in turn.state.dependents:
            promote_dependents(turn, handoff)
    return Moved(handoff.id, handoff.state)


@command
def block(turn: Turn, action: Block) -> Moved:
    handoff = owned(turn, action.id, action.fence)
    handoff = move(turn, handoff, "blocked", [handoff.offerer], result=action.reason)
    return Moved(handoff.id, handoff.state)


@command
def release(turn: Turn, action: Release) -> Moved:
    handoff = owned(turn, action.id, action.fence)
    handoff = move(turn, handoff, "released", [handoff.offerer, *audience(handoff)], result=action.reason)
    return Moved(handoff.id, handoff.state)


@command
def transfer(turn: Turn, action: Transfer) -> Moved:
    handoff = owned(turn, action.id, action.fence)
    to = turn.resolve(action.to)
    if to == turn.actor:
        raise Refused("invalid", f"You own {handoff.id} already. Name another agent.")
    require_not_checker(handoff, to)
    handoff = move(turn, handoff, "transfer_offered", [to], transfer_to=to)
    return Moved(handoff.id, handoff.state)


@outside_input
def lapse(turn: Turn, action: Lapse) -> None:
    handoff = find(turn, action.id)
    if handoff.state == "claimed" and handoff.fence == action.fence and not is_paused(turn.state, handoff):
        orphan(turn, handoff, f"{handoff.owner} did not renew its lease")


def orphan(turn: Turn, handoff: Handoff, why: str) -> None:
    tell = handoff.offerer, handoff.owner
    handoff = move(turn, handoff, "orphaned", tell, result=why, owners_lost=handoff.owners_lost + 1)
    if handoff.owners_lost < handoff.attempts:
        move(turn, handoff, "reopened", [*audience(handoff), handoff.offerer], result="")
