"""What an owner records while it works, and a checker's verdict on it."""

from typing import Any

import msgspec

from squadbus.control.governance_actions import AddEvidence, AddStep, Check, GetSteps
from squadbus.control.handoff_actions import Moved
from squadbus.control.rows import Step
from squadbus.control.rules.claims import owned, require_unpaused
from squadbus.control.rules.evidence import with_evidence
from squadbus.control.rules.gates import promote_dependents
from squadbus.control.rules.moves import find, move
from squadbus.control.turn import Turn, command, question
from squadbus.identity.errors import Refused

MAX_STEPS = 40
MAX_STEP_BYTES = 100 * 1024


@command
def add_evidence(turn: Turn, action: AddEvidence) -> Moved:
    handoff = owned(turn, action.id, action.fence)
    turn.change("evidence", handoff, proof=with_evidence(turn, handoff, action.evidence))
    return Moved(handoff.id, handoff.state)


@command
def check(turn: Turn, action: Check) -> Moved:
    handoff = find(turn, action.id)
    if turn.actor != handoff.checker:
        raise Refused("not_checker", f"The checker of {handoff.id} is {handoff.checker or 'nobody'}.")
    tell = handoff.offerer, handoff.last_owner
    if action.accept:
        handoff = move(turn, handoff, "accepted", tell)
        promote_dependents(turn, handoff)
    else:
        handoff = move(turn, handoff, "rejected", tell, result=f"{turn.actor} rejected it: {action.reason}".strip(": "))
    return Moved(handoff.id, handoff.state)


@command
def add_step(turn: Turn, action: AddStep) -> None:
    handoff = owned(turn, action.id, action.fence)
    if action.starts_work:
        require_unpaused(turn, handoff.batch)
    if handoff.steps >= MAX_STEPS or len(msgspec.json.encode(action.data)) > MAX_STEP_BYTES:
        raise Refused("too_large", f"A handoff may have {MAX_STEPS} steps of {MAX_STEP_BYTES:,} bytes each.")
    turn.create("step", Step(handoff.id, handoff.steps + 1, handoff.fence, action.data))
    turn.change("step", handoff, steps=handoff.steps + 1)


@question
def steps(turn: Turn, action: GetSteps) -> list[Any]:
    handoff = find(turn, action.id)
    found = (turn.state.get(Step, f"{handoff.id} {number}") for number in range(1, handoff.steps + 1))
    return [step.data for step in found if step is not None]
