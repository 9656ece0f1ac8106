"""From an address to its item, and to its page."""

from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, unquote

from squadbus.base.errors import Refused
from squadbus.control.governance_actions import GetBatch, ShowApproval
from squadbus.presence.model import Presence
from squadbus.views.items import Group, Item
from squadbus.views.live import Live
from squadbus.web import list_pages
from squadbus.web.item_pages import item_page
from squadbus.web.parts import Page, Visit
from squadbus.web.report_page import report

_LISTS: dict[str, Callable[[Visit], Awaitable[Page]]] = {
    "/": list_pages.needs,
    "/board": list_pages.board,
    "/agents": list_pages.agents,
    "/mail": list_pages.mail,
    "/search": list_pages.search,
    "/hub": list_pages.hub,
    "/report": report,
}


def visit_to(live: Live, address: str) -> Visit:
    path, _, query = address.partition("?")
    return Visit(live, path, dict(parse_qsl(query)))


async def page_at(visit: Visit) -> Page:
    if visit.path in _LISTS:
        return await _LISTS[visit.path](visit)
    item = await item_at(visit)
    assert item is not None
    if isinstance(item, Group) and item.kind == "batch":
        return await list_pages.batch(visit, item)
    return await item_page(visit, item)


async def item_at(visit: Visit) -> Item | None:
    """None for the address `/`, which stands for the squad as a whole."""
    agent, picture = visit.live.agent, visit.picture
    kind, _, key = unquote(visit.path).removeprefix("/").partition("/")
    match kind:
        case "" if visit.path == "/":
            return None
        case "approvals":
            return await agent.do(ShowApproval(key))
        case "handoffs":
            return await agent.handoff(key)
        case "batches":
            return Group("batch", key, (await agent.do(GetBatch(key, limit=0))).counts if key else {})
        case "members" if key in picture.members:
            return Group("member", key, {})
        case "agents" if key in picture.roster:
            return picture.roster[key]
        case "agents" if key and await agent.history(agent=key, limit=1):  # one that has left, or is of another squad
            return Presence(key, "offline" if picture.is_current else "unknown")
        case "reservations" if key in picture.reservations:
            return picture.reservations[key]
        case "mail" | "records" if key and (found := await agent.history(id=key, limit=1)):
            return found[0]
        case "mail" if need := next((need for need in picture.needs if need.id == key), None):
            return need.subject  # an alert that stays on this device
    raise Refused("not_found", "There is nothing at this address that you may read.")
