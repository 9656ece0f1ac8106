"""What an owner records while it works, and a checker's verdict on it."""

from typing import Any

import msgspec

from squadbus.base.errors import Refused
from squadbus.control.core.rules.claims import owned, require_unpaused
from squadbus.control.core.rules.evidence import with_evidence
from squadbus.control.core.rules.gates import promote_dependents
from squadbus.control.core.rules.moves import find, move
from squadbus.control.core.transaction import Transaction, command, question
from squadbus.control.governance_actions import AddEvidence, AddStep, Check, GetSteps
from squadbus.control.handoff_actions import Moved
from squadbus.control.rows import Step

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
        raise Refused("not_checker", f"The checker of {handoff.id} is {handoff.checker or 'nobody'}.")
    tell = handoff.offerer, handoff.last_owner
    if action.accept:
        handoff = move(txn, handoff, "accepted", tell)
        promote_dependents(txn, handoff)
    else:
        handoff = move(txn, handoff, "rejected", tell, result=f"{txn.actor} rejected it: {action.reason}".strip(": "))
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
