"""The A2A gateway's web application."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from urllib.parse import quote

from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH as CARD_PATH
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route, Router

from squadbus.adapters.a2a.cards import Target, card_of
from squadbus.adapters.a2a.handler import CallerState, Contexts, Handler
from squadbus.adapters.a2a.listing import Listing
from squadbus.adapters.a2a.tasks import Tasks, files_of
from squadbus.adapters.gateway.auth import SEAT, Authenticator
from squadbus.adapters.gateway.listener import Listener
from squadbus.adapters.gateway.sessions import Sessions
from squadbus.adapters.gateway.token_agent import TokenAgent
from squadbus.adapters.gateway.tokens import Token, Tokens
from squadbus.base.errors import Refused
from squadbus.identity.home import Home


@asynccontextmanager
async def serving_a2a(
    home: Home, listener: Listener, targets: Sequence[Target], *, url: str | None = None, public_cards: bool = False
) -> AsyncIterator[list[str]]:
    """Gives each target's URL. `url` is where callers reach the listener, if that is not its own address."""
    base_url = (url or listener.url).rstrip("/")
    routes = [route for target in targets for route in _routes(target, base_url)]
    routes += create_agent_card_routes(card_of(targets[0], base_url))
    cards = {CARD_PATH, *(target.path + CARD_PATH for target in targets)}
    visits = Sessions(Tokens(home.path), partial(_take_seat, home, targets, base_url))
    async with (
        aclosing(visits),
        listener.serving(Authenticator(Router(routes), visits, "a2a", cards if public_cards else ())),
    ):
        yield [base_url + target.path for target in targets]


def _routes(target: Target, base_url: str) -> list[BaseRoute]:
    handler, contexts = Handler(), Contexts(target)
    rest = create_rest_routes(handler, contexts, path_prefix=target.path)
    return [
        *create_jsonrpc_routes(handler, target.path, contexts, enable_v0_3_compat=True),
        *create_agent_card_routes(card_of(target, base_url), card_url=target.path + CARD_PATH),
        Route(target.path + "/files/{task}/{number:int}", partial(_download, target)),
        *(route for route in rest if isinstance(route, Route)),  # the rest is for tenants, and would catch every path
    ]


@asynccontextmanager
async def _take_seat(
    home: Home, targets: Sequence[Target], base_url: str, token: Token
) -> AsyncIterator[dict[Target, CallerState]]:
    async with TokenAgent(home, token) as token_agent:
        token_agent.report(activity="Calls over A2A and reads no mail. To ask it something, block its handoff.")
        yield {target: CallerState(tasks := Tasks(token_agent, target, base_url), Listing(tasks)) for target in targets}


async def _download(target: Target, request: Request) -> Response:
    tasks: Tasks = request.scope[SEAT][target].tasks
    try:
        file = files_of(await tasks.get(request.path_params["task"]))[request.path_params["number"]]
    except (Refused, IndexError):
        return Response("There is no such file.", 404)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Length": str(file.size),
    }
    return StreamingResponse(
        tasks.token_agent.read_attachment(file), headers=headers, media_type="application/octet-stream"
    )
