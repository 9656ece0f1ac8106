"""Questions about the work. The size of `status` does not grow with it."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from squadbus.base.text import shorten
from squadbus.bus.directory import Pause, scopes_of
from squadbus.control.core.queues import ANY_BATCH, NO_BATCH, audience_of
from squadbus.control.core.rules.gates import held_up_by
from squadbus.control.core.rules.moves import batch_name, find
from squadbus.control.core.rules.seeking import claimable, count_claimable, seeker_for
from squadbus.control.core.state import OPERATORS, State
from squadbus.control.core.transaction import Transaction, question
from squadbus.control.handoff_actions import ListHandoffs, Show, StillOffered
from squadbus.control.lifecycle import OPEN_STATES
from squadbus.control.rows import Approval, Handoff, HandoffState, Reservation
from squadbus.control.squad_actions import Brief, GetOwned, GetStatus, Status
from squadbus.identity.names import member_of

_LISTED = 3
_TITLE_CHARACTERS = 60
_WITHOUT_BULK: dict[str, Any] = {
    "text": "",
    "data": None,
    "attachments": (),
    "result_data": None,
    "result_attachments": (),
    "proof": (),
    "after": (),
}
# A model pays for every byte on every turn, so the allowance grows with the open work, up to a ceiling.
_BYTES_PER_HANDOFF, _LEAST_BYTES, _MOST_BYTES = 100, 600, 2000


@question
def status(txn: Transaction, action: GetStatus) -> Status:
    state, me, batch = txn.state, txn.actor, batch_name(action.batch)
    handoffs, approvals, reservations = state.open(Handoff), state.open(Approval), state.open(Reservation)
    pauses = state.pauses_in(_scopes_that_concern(txn, batch))
    seeker = seeker_for(state, me, batch, action.only_from, action.not_from)
    asked = [approvals[id] for asker, id in state.requests[txn.member] if asker == me]
    undecided = [
        *state.undecided[me][:_LISTED],
        *(for_operators := state.undecided[OPERATORS if txn.is_operator else ""])[:_LISTED],
    ]
    held = [reservations[id] for id in state.reserved[txn.member] if reservations[id].holder == me]
    untaken = [one for one in _untaken(state, batch) if me in (one.offerer, member_of(one.offerer))]
    lists: dict[str, list[Any]] = {  # the most pressing first
        "paused": [pause.entry for pause in pauses[:_LISTED]],
        "owns": [_brief(handoffs[id], fence=handoffs[id].fence) for id in state.owned[me][:_LISTED]],
        "next": [_brief(handoff) for handoff in islice(claimable(state, seeker), _LISTED)],
        "stuck": [
            *(_stuck(state, handoffs[id]) for id in state.stuck[me][:_LISTED]),
            *(replace(_brief(one, state=one.state), note="nobody is taking it") for one in untaken[:_LISTED]),
        ],
        "waits": [
            *(Brief(approval.id, approval.deed, state=approval.state) for approval in asked[:_LISTED]),
            *(_waiting(handoffs[id]) for _, id in state.waiting[me][:_LISTED]),
        ],
        "decide": [
            *(_brief(handoffs[id], state="unproven") for id in state.checks[me][:_LISTED]),
            *(Brief(id, approvals[id].deed, state="pending") for _, id in undecided[:_LISTED]),
        ],
        "holds": [Brief(row.id, row.subject, row.fence) for row in held[:_LISTED]],
    }
    totals = {
        "paused": len(pauses),
        "owns": len(state.owned[me]),
        "next": count_claimable(state, seeker),
        "stuck": len(state.stuck[me]) + len(untaken),
        "waits": len(asked) + len(state.waiting[me]),
        "decide": len(state.checks[me]) + len(state.undecided[me]) + len(for_operators),
        "holds": len(held),
    }
    open_counts = state.open_counts.get(batch or ANY_BATCH, Counter())
    counts = dict(sorted((open_counts + state.closed.counts(batch or ANY_BATCH)).items()))
    allowance = min(max(_BYTES_PER_HANDOFF * open_counts.total(), _LEAST_BYTES), _MOST_BYTES)
    return _fit(me, {name: items[:_LISTED] for name, items in lists.items()}, totals, counts, allowance)


def _scopes_that_concern(txn: Transaction, batch: str | None) -> Iterable[str]:
    """The asker's own come first, since the list may be cut short."""
    own = scopes_of(txn.actor, batch)
    others = [] if batch else sorted(txn.state.pauses.keys())
    return dict.fromkeys([*own, *(scope for scope in others if txn.is_person or scope.startswith("batch:"))])


def _fit(
    me: str, lists: dict[str, list[Any]], totals: dict[str, int], counts: dict[str, int], allowance: int
) -> Status:
    for characters in _shrink(lists):
        shown: dict[str, Any] = {name: tuple(_cut(item, characters) for item in lists[name]) for name in lists}
        more = {name: total - len(lists[name]) for name, total in totals.items() if total > len(lists[name])}
        fitted = Status(me, counts=counts, more=more, **shown)
        if len(msgspec.json.encode(fitted)) <= allowance:
            break
    return fitted


def _shrink(lists: dict[str, list[Any]]) -> Iterator[int]:
    """Shortens the lists step by step, and gives the length of titles at each. One pause always stays."""
    yield from (_TITLE_CHARACTERS, _TITLE_CHARACTERS // 2)
    while len(longest := max(reversed(lists.values()), key=len)) > 1:
        longest.pop()
        yield _TITLE_CHARACTERS // 2
    yield from (15, 7, 1)
    for name in reversed(lists):
        if name != "paused" and lists[name]:
            lists[name].clear()
            yield from (15, 7, 1)


def _cut(item: Brief | Pause, characters: int) -> Brief | Pause:
    if isinstance(item, Pause):
        return replace(item, reason=shorten(item.reason, characters))
    return replace(item, title=shorten(item.title, characters))


def _stuck(state: State, handoff: Handoff) -> Brief:
    held_up = len(held_up_by(state, handoff.id))
    return replace(_brief(handoff, state=handoff.state), note=f"holds up {held_up}" if held_up else None)


def _waiting(handoff: Handoff) -> Brief:
    return replace(_brief(handoff), note=f"after {handoff.approval_id or handoff.waits_for[0]}")


@question
def owned(txn: Transaction, action: GetOwned) -> list[Brief]:
    handoffs = txn.state.open(Handoff)
    return [_brief(handoffs[id], fence=handoffs[id].fence) for id in txn.state.owned[txn.actor]]


@question
def show(txn: Transaction, action: Show) -> Handoff:
    state, handoff = txn.state, find(txn, action.id)
    if handoff.id in state.dependents or state.untaken:
        return replace(handoff, holds_up=held_up_by(state, handoff.id), untaken_since=untaken_since(state, handoff))
    return handoff


@question
def still_offered(txn: Transaction, action: StillOffered) -> list[str]:
    audiences, handoffs = seeker_for(txn.state, txn.actor).audiences, txn.state.open(Handoff)
    return [
        handoff.id
        for id in action.ids
        if (handoff := handoffs.get(id)) and handoff.checker != txn.actor
        if handoff.transfer_to == txn.actor or (handoff.state == "offered" and audience_of(handoff) in audiences)
    ]


@question
def list_handoffs(txn: Transaction, action: ListHandoffs) -> list[Handoff]:
    state, batch = txn.state, batch_name(action.batch)
    wanted = [one for one in (OPEN_STATES if action.open else get_args(HandoffState)) if action.state in (None, one)]
    after = 0 if action.after is None else find(txn, action.after).number
    if action.untaken:
        sign = -1 if action.newest_first else 1
        later = (
            one
            for one in _untaken(state, batch)
            if one.state in wanted and (not after or sign * one.number > sign * after)
        )
        found = heapq.nsmallest(action.limit, later, key=lambda handoff: sign * handoff.number)
    else:
        found = state.closed.handoffs(batch, wanted, after, action.limit, action.newest_first)
    return [
        replace(
            handoff,
            result=shorten(handoff.result, 300),
            review=shorten(handoff.review, 300),
            waits_for=handoff.waits_for[:20],
            untaken_since=untaken_since(state, handoff),
            **_WITHOUT_BULK,
        )
        for handoff in found
    ]


def untaken_since(state: State, handoff: Handoff) -> int | None:
    return state.untaken.get((handoff.batch or NO_BATCH, audience_of(handoff))) if handoff.state == "offered" else None


def _untaken(state: State, batch: str | None) -> Iterator[Handoff]:
    handoffs = state.open(Handoff)
    return (handoffs[id] for key in state.untaken if batch in (None, key[0]) for id in state.queues.ids_in(key))


def _brief(handoff: Handoff, fence: int | None = None, state: str | None = None) -> Brief:
    return Brief(handoff.id, shorten(handoff.title, _TITLE_CHARACTERS), fence, state)
