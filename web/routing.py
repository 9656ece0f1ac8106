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
from squadbus.web.parts import Page, PageRequest
from squadbus.web.report_page import report

_LISTS: dict[str, Callable[[PageRequest], Awaitable[Page]]] = {
    "/": list_pages.needs,
    "/board": list_pages.board,
    "/agents": list_pages.agents,
    "/mail": list_pages.mail,
    "/search": list_pages.search,
    "/hub": list_pages.hub,
    "/report": report,
}


def request_for(live: Live, address: str) -> PageRequest:
    path, _, query = address.partition("?")
    return PageRequest(live, path, dict(parse_qsl(query)))


async def page_at(request: PageRequest) -> Page:
    if request.path in _LISTS:
        return await _LISTS[request.path](request)
    item = await item_at(request)
    assert item is not None
    if isinstance(item, Group) and item.kind == "batch":
        return await list_pages.batch(request, item)
    return await item_page(request, item)


async def item_at(request: PageRequest) -> Item | None:
    """None for the address `/`, which stands for the squad as a whole."""
    agent, state = request.live.agent, request.state
    kind, _, key = unquote(request.path).removeprefix("/").partition("/")
    match kind:
        case "" if request.path == "/":
            return None
        case "approvals":
            return await agent.do(ShowApproval(key))
        case "handoffs":
            return await agent.handoff(key)
        case "batches":
            return Group("batch", key, (await agent.do(GetBatch(key, limit=0))).counts if key else {})
        case "members" if key in state.members:
            return Group("member", key, {})
        case "agents" if key in state.roster:
            return state.roster[key]
        case "agents" if key and await agent.history(agent=key, limit=1):  # one that has left, or is of another squad
            return Presence(key, "offline" if state.is_current else "unknown")
        case "reservations" if key in state.reservations:
            return state.reservations[key]
        case "mail" | "records" if key and (found := await agent.history(id=key, limit=1)):
            return found[0]
        case "mail" if need := next((need for need in state.needs if need.id == key), None):
            return need.subject  # an alert that stays on this device
    raise Refused("not_found", "There is nothing at this address that you may read.")
