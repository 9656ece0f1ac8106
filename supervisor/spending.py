"""What was spent, as history keeps it: running totals in notes, so that a note that is repeated counts once."""

from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from squadbus.bus.wire.history import Record
from squadbus.control.governance_actions import ReportSpend
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent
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


async def report_spending(agent: Agent, totals: Totals, before: Usage) -> None:
    """Stores the totals, and charges the member's spending limit with what is new since `before`. Safe to repeat."""
    about = [totals.agent, *list(totals.handoffs)[-ABOUT_HANDOFFS_MAX:]]
    text = f"{totals.agent} has used {totals.usage}"
    await agent.note("spend", text, about=about, data=msgspec.to_builtins(totals))
    if (new_usd := totals.usage.usd - before.usd) > 0:
        await agent.do(ReportSpend(new_usd), request_id=f"spend-{totals.id}-{round(totals.usage.usd * 1e9)}")


async def read_spending(agent: Agent, *, since: int = 0) -> list[Spent]:
    """What the squad's agents have spent since a millisecond, as their own members report it."""
    notes = [record for kind in KINDS async for record in agent.replay(kind=kind)]
    return sum_up(sorted(notes, key=lambda record: record.position), since)


def sum_up(notes: list[Record], since: int = 0) -> list[Spent]:
    earlier: dict[tuple[str, str], Totals] = {}
    latest: dict[tuple[str, str], Totals] = {}
    for note in notes:
        try:
            totals = msgspec.convert(note.data, Totals)
        except msgspec.ValidationError:
            continue  # Anybody may write a note of these kinds.
        if (member := member_of(note.sender)) == member_of(totals.agent):
            (latest if note.time >= since else earlier)[member, totals.id] = totals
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
