"""What was spent, as history keeps it: running totals in notes, so that a note that is repeated counts once."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Literal

import msgspec

from squadbus.bus.wire.history import Record, Search
from squadbus.control.governance_actions import ReportSpend
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent
from squadbus.sdk.paging import ask_each
from squadbus.supervisor.usage import Usage

KINDS = ("spend", "supervision", "alert")  # The supervisor's notes on an agent's state hold its totals too.
ABOUT_HANDOFFS_MAX = 30


class Totals(msgspec.Struct, frozen=True):
    """All that one launch has spent so far."""

    id: str
    agent: str  # Its address.
    usage: Usage
    vendor: str | None = None
    handoffs: dict[str, Usage] = {}  # The part of `usage` that went to each.
    version: Literal[1] = 1


class Spent(msgspec.Struct, frozen=True):
    """What one agent spent in one launch on one handoff, or on none."""

    member: str
    agent: str
    vendor: str | None
    handoff: str | None
    usage: Usage


def keys_of(launch: str, agent: str, handoffs: Iterable[str]) -> list[str]:
    """What a note with totals is found by."""
    return [agent, *list(handoffs)[-ABOUT_HANDOFFS_MAX:], _key(launch)]


def _key(launch: str) -> str:
    return f"launch:{launch}"


async def report_spending(agent: Agent, totals: Totals, before: Usage) -> None:
    """Stores the totals, and charges the member's spending limit with what is new since `before`. Safe to repeat."""
    about = keys_of(totals.id, totals.agent, totals.handoffs)
    text = f"{totals.agent} has used {totals.usage}"
    await agent.note("spend", text, about=about, data=msgspec.to_builtins(totals))
    if (new_usd := totals.usage.usd - before.usd) > 0:
        await agent.do(ReportSpend(new_usd), request_id=f"spend-{totals.id}-{round(totals.usage.usd * 1e9)}")


async def read_spending(agent: Agent, *, since: int = 0, handoff: str | None = None) -> list[Spent]:
    """What the squad's agents have spent since a millisecond, or on one handoff, as their own members report it."""

    async def notes_of(kind: str) -> list[Record]:
        return [note async for note in agent.replay(kind=kind, since=since, about=handoff)]

    notes = [*chain(*await ask_each(notes_of, KINDS))]
    if since:
        notes += chain(*(page.records for page in await ask_each(agent.ask_history, _last_before(since, notes))))
    spent = sum_up(sorted(notes, key=lambda note: note.position), since)
    return [each for each in spent if handoff in (None, each.handoff)]


def _last_before(since: int, notes: list[Record]) -> set[Search]:
    """What finds these launches' earlier totals. The supervisor of release 0.1.0 keyed its notes by the agent alone."""
    return {
        Search(kind=kind, sender=note.sender, about=about, until=since - 1, limit=1)
        for note, totals in _with_totals(notes)
        for kind, about in (("note", _key(totals.id)), *((kind, totals.agent) for kind in KINDS[1:]))
    }


def _with_totals(notes: Iterable[Record]) -> Iterator[tuple[Record, Totals]]:
    """Anybody may write a note of these kinds, but it counts only for its writer's own agents."""
    for note in notes:
        with suppress(msgspec.ValidationError):
            totals = msgspec.convert(note.data, Totals)
            if member_of(note.sender) == member_of(totals.agent):
                yield note, totals


def sum_up(notes: list[Record], since: int = 0) -> list[Spent]:
    earlier: dict[tuple[str, str], Totals] = {}
    latest: dict[tuple[str, str], Totals] = {}
    for note, totals in _with_totals(notes):
        (latest if note.time >= since else earlier)[member_of(note.sender), totals.id] = totals
    return [spent for key, totals in latest.items() for spent in _growth(key[0], totals, earlier.get(key))]


def _growth(member: str, totals: Totals, earlier: Totals | None) -> Iterator[Spent]:
    before = _parts(earlier) if earlier else {}
    for handoff, usage in _parts(totals).items():
        if new := usage.minus(before.get(handoff, Usage())):
            yield Spent(member, totals.agent, totals.vendor, handoff, new)


def _parts(totals: Totals) -> Mapping[str | None, Usage]:
    rest = totals.usage
    for usage in totals.handoffs.values():
        rest = rest.minus(usage)
    return dict([*totals.handoffs.items(), (None, rest)])
