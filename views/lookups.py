"""What a view asks the hub when a person looks closer: one item in full, or a search of all history."""

import asyncio
from functools import reduce
from typing import Any

from squadbus.base.errors import Refused, SquadbusError
from squadbus.bus.wire.history import Record, Search
from squadbus.control.governance_actions import ShowApproval
from squadbus.control.rows import Approval, Handoff
from squadbus.identity.names import member_of
from squadbus.presence.model import Presence
from squadbus.sdk.agent import Agent
from squadbus.supervisor.spending import read_spending
from squadbus.supervisor.usage import Usage
from squadbus.views.items import Item, history_filter
from squadbus.views.query import Query, for_history, words_of
from squadbus.views.source import Found, Lookup
from squadbus.views.state import ViewState, is_news

_ANSWER_SECONDS = 6.0


async def look_up(agent: Agent, item: Item, related: int) -> Lookup:
    """The controller and history are asked side by side, so that either may be down."""
    whole, context = await asyncio.gather(_whole(agent, item), _context(agent, item, related))
    return context._replace(
        item=whole.item, task=whole.task, is_whole=whole.is_whole, trouble=whole.trouble or context.trouble
    )


async def search(agent: Agent, state: ViewState, typed: str, limit: int, before: int | None) -> Found:
    """A term that is somebody's or a channel's name also finds what they sent and were sent."""
    query = Query(typed)
    filters: list[dict[str, Any]] = [{"text": for_history(query.wanted)}]
    for term in query.wanted:
        if field := "channel" if term.startswith("#") else "agent" if term.lower() in state.roster else None:
            filters.append({field: term, "text": for_history([other for other in query.wanted if other != term])})
            break
    records, earlier = await latest(agent, [Search(before=before, limit=limit, **one) for one in filters])
    return Found([one for one in records if is_news(one) and not query.leaves_out(words_of(one))], earlier)


async def latest(agent: Agent, searches: list[Search]) -> Found:
    """The latest records that any of the searches finds."""
    pages = await asyncio.gather(*map(agent.ask_history, searches))
    # Before the latest of the places where a page was cut short, the merged list would have gaps.
    earlier = max((page.records[0].position for page in pages if page.more), default=None)
    merged = {one.position: one for page in pages for one in page.records if one.position >= (earlier or 0)}
    return Found([merged[position] for position in sorted(merged)], earlier)


async def _whole(agent: Agent, item: Item) -> Lookup:
    task = None
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            match item:
                case Handoff():
                    item = await agent.handoff(item.id)
                case Approval():
                    item = await agent.do(ShowApproval(item.id))
                    task = await agent.handoff(item.handoff) if item.handoff else None
                case Record(id=id, to=to):
                    item = next((one for one in await agent.history(id=id) if one.to == to), item)
    except (SquadbusError, TimeoutError) as error:
        return Lookup(item, trouble=f"This may be cut short or out of date. {_reason(error)}")
    return Lookup(item, task=task, is_whole=True)


async def _context(agent: Agent, item: Item, related: int) -> Lookup:
    if (found := history_filter(item)) is None:
        return Lookup(item)
    filters: dict[str, Any] = {found[0]: found[1]}
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            records, report, cost = await asyncio.gather(
                agent.history(limit=related + 1, **filters), _report(agent, item), _cost(agent, item)
            )
    except (SquadbusError, TimeoutError) as error:
        return Lookup(item, trouble=f"Its history is not shown. {_reason(error)}")
    return Lookup(item, tuple(records[-related:]), len(records) > related, report=report, cost=cost)


async def _report(agent: Agent, item: Item) -> Record | None:
    """Anyone can write a note, so one is believed only from the agent's own member."""
    if not isinstance(item, Presence):
        return None
    member = member_of(item.name)
    asked = (agent.history(kind=kind, about=item.name, agent=member, limit=1) for kind in ("alert", "supervision"))
    notes = [note for notes in await asyncio.gather(*asked) for note in notes if member_of(note.sender) == member]
    return max(notes, key=lambda note: note.position, default=None)


async def _cost(agent: Agent, item: Item) -> str | None:
    """Of a handoff that has been worked on. If nobody has reported any, it is unknown and not nothing."""
    if not (isinstance(item, Handoff) and item.fence):
        return None
    usage = reduce(Usage.plus, (one.usage for one in await read_spending(agent, handoff=item.id)), Usage())
    return f"{usage.cost}, {usage.tokens:,} tokens" if usage.tokens else usage.cost if usage else "unknown"


def _reason(error: Exception) -> str:
    return error.message if isinstance(error, Refused) else "The hub does not answer."
