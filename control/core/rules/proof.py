"""What an owner records while it works, and a checker's verdict on it."""

from typing import Any

import msgspec

from squadbus.base.errors import Refused
from squadbus.control.core.rules.claims import owned, require_unpaused
from squadbus.control.core.rules.evidence import with_evidence
from squadbus.control.core.rules.gates import offer_again, promote_dependents
from squadbus.control.core.rules.moves import describe, find, move
from squadbus.control.core.rules.offers import new_instructions, without_result
from squadbus.control.core.rules.policy import require_room_to_grow
from squadbus.control.core.transaction import Transaction, command, question
from squadbus.control.former_names import has_left
from squadbus.control.governance_actions import AddEvidence, AddStep, Check, GetSteps
from squadbus.control.handoff_actions import Moved, Progress
from squadbus.control.lifecycle import situation
from squadbus.control.rows import Handoff, Step

MAX_STEPS = 40
MAX_STEP_BYTES = 100 * 1024


@command
def add_evidence(txn: Transaction, action: AddEvidence) -> Moved:
    handoff = owned(txn, action.id, action.fence)
    txn.change("evidence", handoff, proof=with_evidence(txn, handoff, action.evidence))
    return Moved(handoff.id, handoff.state)


@command
def check(txn: Transaction, action: Check) -> Moved:
    handoff = find(txn, action.id)
    if txn.actor != handoff.checker:
        advice = "Leave the verdict to it." if handoff.checker else "It is done when its owner completes it."
        raise Refused("not_checker", f"The checker of {handoff.id} is {handoff.checker or 'nobody'}. {advice}")
    if handoff.state != "unproven":
        advice = "You will be told when it is finished." if handoff.is_open else "There is nothing more to do."
        raise Refused("wrong_state", f"{situation(handoff)}, so there is nothing to check. {advice}")
    tell = handoff.offerer, handoff.last_owner
    if action.changes:
        handoff = _request_changes(txn, handoff, action)
    elif action.accept:
        handoff = move(txn, handoff, "accepted", tell, review=action.reason)
        promote_dependents(txn, handoff)
    else:
        result = f"{txn.actor} rejected it: {action.reason}".strip(": ")
        handoff = move(txn, handoff, "rejected", tell, result=result, review=action.reason)
    return Moved(handoff.id, handoff.state)


def _request_changes(txn: Transaction, handoff: Handoff, action: Check) -> Handoff:
    if action.accept or not action.reason.strip():
        raise Refused("invalid", "To request changes, say in the reason what must change, and do not accept.")
    text = f"{handoff.text}\n\n{txn.actor} requests changes: {action.reason}".lstrip()
    fields = new_instructions(txn, handoff, text=text) | without_result(handoff)
    if handoff.deadline is not None and handoff.deadline <= txn.now:  # it would be blocked at once
        fields |= {"deadline": None, "overdue": False}
    owner = None if has_left(handoff.last_owner or "") else handoff.last_owner
    return offer_again(
        txn, handoff, "changes_requested", review=action.reason, rounds=handoff.rounds + 1, returns_to=owner, **fields
    )


@command
def report_progress(txn: Transaction, action: Progress) -> Moved:
    """It wakes nobody: whoever looks at the handoff sees it."""
    handoff = owned(txn, action.id, action.fence)
    require_room_to_grow(txn)
    text = describe(handoff, "progress", action.text)
    txn.change("progress", handoff, (), text, progress=action.text, progress_at=txn.now)
    return Moved(handoff.id, handoff.state)


@command
def add_step(txn: Transaction, action: AddStep) -> None:
    handoff = owned(txn, action.id, action.fence)
    if action.starts_work:
        require_unpaused(txn, handoff.batch)
    if handoff.steps >= MAX_STEPS or len(msgspec.json.encode(action.data)) > MAX_STEP_BYTES:
        raise Refused("too_large", f"A handoff may have {MAX_STEPS} steps of {MAX_STEP_BYTES:,} bytes each.")
    txn.create("step", Step(handoff.id, handoff.steps + 1, handoff.fence, action.data))
    txn.change("step", handoff, steps=handoff.steps + 1)


@question
def steps(txn: Transaction, action: GetSteps) -> list[Any]:
    handoff = find(txn, action.id)
    found = (txn.state.get(Step, f"{handoff.id} {number}") for number in range(1, handoff.steps + 1))
    return [step.data for step in found if step is not None]
