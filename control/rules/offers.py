"""What an offerer may do with a handoff, and the one way in which a handoff changes state."""

from collections.abc import Iterable
from typing import Any

from squadbus.bus.text import shorten
from squadbus.control.handoff_actions import Cancel, Moved, Offer, Retry, Show
from squadbus.control.lifecycle import TRANSITIONS
from squadbus.control.rows import Handoff
from squadbus.control.state import ANYONE, audience_of
from squadbus.control.turn import Turn, command, question
from squadbus.identity.errors import Refused
from squadbus.identity.names import clean_name, member_of

_QUOTE_CHARACTERS = 300


def batch_name(typed: str | None) -> str | None:
    return None if typed is None else clean_name(typed, "batch name")


def find(turn: Turn, handoff_id: str) -> Handoff:
    handoff = turn.state.get(Handoff, handoff_id.strip().lower())
    if handoff is None:
        raise Refused("unknown_handoff", f"There is no handoff {handoff_id}. `squadbus handoff list` shows them.")
    return handoff


def move(turn: Turn, handoff: Handoff, event: str, tell: Iterable[str | None] = (), **fields: Any) -> Handoff:
    sources, state = TRANSITIONS[event]
    if handoff.state not in sources:
        raise Refused("wrong_state", f"{handoff.id} is {handoff.state}, so it cannot be {event}.")
    if state != "claimed" and handoff.owner is not None:
        fields |= {"owner": None, "last_owner": handoff.owner}
        if handoff.transfer_to is not None:
            fields["transfer_to"] = None
    text = _describe(handoff, event, fields.get("result", ""))
    return turn.change(event, handoff, tell, text, state=state, changed_at=turn.now, **fields)


def audience(handoff: Handoff) -> list[str]:
    """Who is told that it is on offer. An offer to anyone shows in `status`, and wakes nobody."""
    return [name] if (name := audience_of(handoff)) != ANYONE else []


def _describe(handoff: Handoff, event: str, detail: str = "") -> str:
    line = f'{handoff.id} "{shorten(handoff.title, 100)}": {event.replace("_", " ")}'
    return f"{line}: {shorten(detail, _QUOTE_CHARACTERS)}" if detail else line


@command
def offer(turn: Turn, action: Offer) -> Moved:
    if action.to is not None and action.capability is not None:
        raise Refused("invalid", "Offer it to an agent or to a capability, not both.")
    handoff = Handoff(
        id=f"{turn.state.squad}-{turn.state.last_number + 1}",
        state="offered",
        title=action.title,
        offerer=turn.actor,
        lease=action.lease,
        offered_at=turn.now,
        text=action.text,
        data=action.data,
        attachments=turn.attachments,
        to=action.to and turn.resolve(action.to),
        capability=action.capability and clean_name(action.capability, "capability"),
        batch=batch_name(action.batch),
        priority=action.priority,
        attempts=action.attempts,
        trace=turn.trace,
        changed_at=turn.now,
    )
    turn.create("offered", handoff, audience(handoff), _describe(handoff, "offered"))
    return Moved(handoff.id, handoff.state)


@command
def retry(turn: Turn, action: Retry) -> Moved:
    handoff = _own_offer(turn, action.id, "retry")
    fields = {} if action.to is None else {"to": turn.resolve(action.to), "capability": None}
    tell = [fields["to"]] if fields else audience(handoff)
    handoff = move(turn, handoff, "retried", [*tell, handoff.offerer], result="", **fields)
    return Moved(handoff.id, handoff.state)


@command
def cancel(turn: Turn, action: Cancel) -> Moved:
    handoff = _own_offer(turn, action.id, "cancel")
    tell = handoff.owner, handoff.to, handoff.transfer_to, handoff.offerer
    handoff = move(turn, handoff, "cancelled", tell, result=action.reason)
    return Moved(handoff.id, handoff.state)


@question
def show(turn: Turn, action: Show) -> Handoff:
    return find(turn, action.id)


def _own_offer(turn: Turn, handoff_id: str, doing: str) -> Handoff:
    """The offerer's person counts as the offerer."""
    handoff = find(turn, handoff_id)
    if turn.actor not in (handoff.offerer, member_of(handoff.offerer)):
        turn.require_operator(f"{doing} what {handoff.offerer} offered")
    return handoff
