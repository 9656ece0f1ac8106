"""Questions about the work. The size of `status` does not grow with it."""

from collections import Counter
from itertools import islice
from typing import get_args

from msgspec.structs import replace

from squadbus.bus.directory import Pause, scopes_of
from squadbus.bus.text import shorten
from squadbus.control.handoff_actions import ListHandoffs
from squadbus.control.rows import Handoff, HandoffState
from squadbus.control.rules.claims import claimable
from squadbus.control.rules.offers import batch_name, find
from squadbus.control.squad_actions import Brief, GetOwned, GetStatus, Status
from squadbus.control.state import ANY_BATCH
from squadbus.control.turn import Turn, question

_LISTED = 3
_TITLE_CHARACTERS = 60


@question
def status(turn: Turn, action: GetStatus) -> Status:
    state, me, batch = turn.state, turn.actor, batch_name(action.batch)
    handoffs = state.open(Handoff)
    batch_pauses = sorted(scope for scope in state.pauses.keys() if scope.startswith("batch:"))  # noqa: SIM118
    scopes = scopes_of(me, batch) if batch else (*scopes_of(me), *batch_pauses)
    pauses = state.pauses_in(sorted(state.pauses.keys()) if turn.is_person and not batch else scopes)
    offered = [*(handoffs[id] for id in state.transfers[me][:_LISTED]), *islice(claimable(state, me, batch), _LISTED)]
    totals = {"paused": len(pauses), "owns": len(state.owned[me]), "stuck": len(state.stuck[me])}
    counts = state.open_counts.get(batch or ANY_BATCH, Counter()) + state.closed.counts(batch or ANY_BATCH)
    return Status(
        me,
        paused=tuple(Pause(p.scope, p.by, p.at, shorten(p.reason, _TITLE_CHARACTERS)) for p in pauses[:_LISTED]),
        owns=tuple(_brief(handoffs[id], fence=handoffs[id].fence) for id in state.owned[me][:_LISTED]),
        next=tuple(_brief(handoff) for handoff in offered[:_LISTED]),
        stuck=tuple(_brief(handoffs[id], state=handoffs[id].state) for id in state.stuck[me][:_LISTED]),
        counts=dict(sorted(counts.items())),
        more={name: total - _LISTED for name, total in totals.items() if total > _LISTED},
    )


@question
def owned(turn: Turn, action: GetOwned) -> list[Brief]:
    handoffs = turn.state.open(Handoff)
    return [_brief(handoffs[id], fence=handoffs[id].fence) for id in turn.state.owned[turn.actor]]


@question
def list_handoffs(turn: Turn, action: ListHandoffs) -> list[Handoff]:
    states = [action.state] if action.state else get_args(HandoffState)
    wanted = [state for state in states if not (action.open and state in ("done", "cancelled"))]
    after = 0 if action.after is None else find(turn, action.after).number
    return [
        replace(handoff, text="", data=None, attachments=(), result=shorten(handoff.result, 300), result_data=None)
        for handoff in turn.state.closed.handoffs(batch_name(action.batch), wanted, after, action.limit)
    ]


def _brief(handoff: Handoff, fence: int | None = None, state: str | None = None) -> Brief:
    return Brief(handoff.id, shorten(handoff.title, _TITLE_CHARACTERS), fence, state)
