"""The A2A gateway's web application."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from urllib.parse import quote

from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH as CARD_PATH
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from squadbus.adapters.a2a.cards import KEYS_PATH, Target, public_key, signed_card, signer_of
from squadbus.adapters.a2a.handler import ENDING, CallerState, Contexts, Ending, Handler
from squadbus.adapters.a2a.listing import Listing
from squadbus.adapters.a2a.tasks import Tasks, files_of
from squadbus.adapters.gateway.auth import CALLER, Authenticator
from squadbus.adapters.gateway.listener import Listener
from squadbus.adapters.gateway.sessions import Sessions
from squadbus.adapters.gateway.token_agent import TokenAgent
from squadbus.adapters.gateway.tokens import Token, Tokens
from squadbus.base.errors import Refused
from squadbus.identity.home import Home

_CARD_SECONDS = 300


@asynccontextmanager
async def serving_a2a(
    home: Home, listener: Listener, targets: Sequence[Target], *, url: str | None = None, public_cards: bool = False
) -> AsyncIterator[list[str]]:
    """Gives each target's URL. `url` is where callers reach the listener, if that is not its own address."""
    base_url = (url or listener.url).rstrip("/")
    signers = {target: signer_of(target, home) for target in targets}
    cards = {target: signed_card(target, base_url, signer) for target, signer in signers.items()}
    keys = JSONResponse({"keys": list({key["kid"]: key for key in map(public_key, signers.values())}.values())})
    card_routes = list(_card_routes(cards, "public" if public_cards else "private"))
    routes = [Route(KEYS_PATH, keys), *card_routes, *(route for target in targets for route in _routes(target))]
    public = {KEYS_PATH, *(route.path for route in card_routes if public_cards)}
    sessions = Sessions(Tokens(home.path), partial(_open_caller, home, targets, base_url))
    app = Authenticator(Router(routes), sessions, "a2a", public)
    async with aclosing(sessions), listener.serving(partial(_adapt, app)):
        yield [f"{base_url}{target.path}/" for target in targets]


async def _adapt(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Lets a path have any final or doubled slash, and marks a 0.3 stream's last event as final."""
    ending = Ending()

    async def send_event(message: Message) -> None:
        if ending.is_next and "body" in message:  # The SDK marks only an event that ends the task for good.
            message["body"] = message["body"].replace(b'"final":false', b'"final":true', 1)
        await send(message)

    await app(
        {**scope, "path": "/" + "/".join(filter(None, scope["path"].split("/"))), ENDING: ending}, receive, send_event
    )


def _card_routes(cards: dict[Target, AgentCard], audience: str) -> Iterator[Route]:
    """Given a URL with no final slash, JavaScript's clients drop its last part before they look for the card."""
    by_folder: dict[str, list[Target]] = {}
    for target in cards:
        by_folder.setdefault(target.path.rpartition("/")[0], []).append(target)
    places = {folder: found[0] for folder, found in by_folder.items() if len(found) == 1}
    for path, target in ({"": next(iter(cards))} | places | {target.path: target for target in cards}).items():
        yield from create_agent_card_routes(
            cards[target], None, path + CARD_PATH, f"{audience}, max-age={_CARD_SECONDS}"
        )
    for folder in by_folder.keys() - places.keys():
        yield Route(folder + CARD_PATH, Response("Several agents are published here. End the URL with a slash.", 404))


def _routes(target: Target) -> list[BaseRoute]:
    handler, contexts = Handler(), Contexts(target)
    rest = create_rest_routes(handler, contexts, path_prefix=target.path)
    return [
        *create_jsonrpc_routes(handler, target.path, contexts, enable_v0_3_compat=True),
        Route(target.path + "/files/{task}/{number:int}", partial(_download, target)),
        *(route for route in rest if isinstance(route, Route)),  # the rest is for tenants, and would catch every path
    ]


@asynccontextmanager
async def _open_caller(
    home: Home, targets: Sequence[Target], base_url: str, token: Token
) -> AsyncIterator[dict[Target, CallerState]]:
    async with TokenAgent(home, token) as token_agent:
        token_agent.report(activity="Calls over A2A and reads no mail. To ask it something, block its handoff.")
        yield {target: CallerState(tasks := Tasks(token_agent, target, base_url), Listing(tasks)) for target in targets}


async def _download(target: Target, request: Request) -> Response:
    tasks: Tasks = request.scope[CALLER][target].tasks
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
