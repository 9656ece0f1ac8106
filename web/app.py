"""The server's routes. Every address gets the same empty page, whose script asks for the rest with its login."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.identity.keys import SecretKey
from squadbus.views import documents
from squadbus.web import forms, routing
from squadbus.web.frame import framed
from squadbus.web.html import h
from squadbus.web.hub_link import HubLink
from squadbus.web.logins import Login, Logins
from squadbus.web.parts import Page, PageRequest, heading

T = TypeVar("T")

_STATIC = Path(__file__).with_name("static")
_MOST_BYTES = 2_000_000
_PAGE_SECONDS = 8
_WAIT_SECONDS = 20  # well within what proxies allow a request
_POLL_SECONDS = {True: 0.2, False: 1.0}  # by whether the tab is in sight
_NOT_LOGGED_IN = "not_logged_in"


class _Pairing(msgspec.Struct):
    code: str
    device: str


class Site:
    def __init__(self, link: HubLink, logins: Logins, key: SecretKey) -> None:
        self._link, self._logins, self._key = link, logins, key
        routes = [
            Route("/api/login", self._log_in, methods=["POST"]),
            Route("/api/logout", self._private(self._log_out), methods=["POST"]),
            Route("/api/act", self._private(self._act), methods=["POST"]),
            Route("/api/page", self._private(self._page)),
            Route("/api/form", self._private(self._form)),
            Route("/api/file", self._private(self._file)),
            Route("/api/change", self._private(self._wait_for_change)),
            Mount("/static", StaticFiles(directory=_STATIC)),
            Route("/{address:path}", lambda _: FileResponse(_STATIC / "index.html")),
        ]
        compressed = [Middleware(GZipMiddleware, compresslevel=3)]
        self.app = Starlette(routes=routes, middleware=compressed, exception_handlers={SquadbusError: _failure})

    def _private(self, handle: Callable[[Request], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
        async def handle_if_logged_in(request: Request) -> Response:
            self._login_of(request)
            try:
                return await handle(request)
            except asyncio.CancelledError:  # the server is stopping, and uvicorn would print this as a fault
                return Response(status_code=503)

        return handle_if_logged_in

    def _login_of(self, request: Request) -> Login:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if login := self._logins.find(self._key, token):
            return login
        raise Refused(_NOT_LOGGED_IN, "This browser's login has expired, or was revoked.")

    async def _log_in(self, request: Request) -> Response:
        pairing = await _body(request, _Pairing)
        return _json({"token": self._logins.exchange(self._key, pairing.code, pairing.device)})

    async def _log_out(self, request: Request) -> Response:
        self._logins.revoke(self._login_of(request).id)
        return _json({})

    async def _page(self, request: Request) -> Response:
        live = await self._link.loaded()
        summary = self._summary()  # taken first, so that a change made while the page is drawn is not missed
        try:
            async with asyncio.timeout(_PAGE_SECONDS):
                page = await routing.page_at(self._page_request(_path(request)))
        except Refused as refusal:
            page = Page("Not shown", [heading("Not shown"), h("p.card.empty", refusal.message)])
        except (Unreachable, TimeoutError) as error:
            why = error.message if isinstance(error, Unreachable) and live is None else "The hub does not answer."
            page = Page("No hub", [heading("Waiting for the hub"), h("p.card.empty", why, " This page keeps trying.")])
        return _json(summary | {"title": page.title, "html": framed(page, live), "rest": page.rest})

    async def _form(self, request: Request) -> Response:
        await self._link.loaded()
        asked, action = self._page_request(_path(request)), request.query_params.get("action", "")
        return _json({"html": await forms.dialog(asked.live, await routing.item_at(asked), asked.path, action)})

    async def _act(self, request: Request) -> Response:
        sent = await _body(request, forms.Sent)
        await self._link.loaded()
        asked = self._page_request(sent.path)
        return _json({"message": await forms.submit(asked.live, await routing.item_at(asked), sent)})

    async def _file(self, request: Request) -> Response:
        asked = self._page_request(_path(request))
        found = await documents.look_up(asked.live, await routing.item_at(asked))
        if (document := next((one for one in found if one.key == asked.query.get("open")), None)) is None:
            raise Refused("not_found", "There is no such file.")
        pieces = documents.read(asked.live.agent, document)
        first = await anext(pieces, b"")  # so that a refusal comes as one

        async def content() -> AsyncIterator[bytes]:
            yield first
            async for piece in pieces:
                yield piece

        return StreamingResponse(content(), media_type="application/octet-stream")

    async def _wait_for_change(self, request: Request) -> Response:
        """Answers when there is news. A tab that is out of sight waits only for the count in its title."""
        in_sight, deadline = "version" in request.query_params, time.monotonic() + _WAIT_SECONDS
        seen = request.query_params.get("version" if in_sight else "count")
        while time.monotonic() < deadline and not await request.is_disconnected():
            self._login_of(request)
            if in_sight:
                self._link.want()
            now = self._link.version if in_sight else msgspec.json.encode(self._link.count).decode()
            if now != seen:
                break
            await asyncio.sleep(_POLL_SECONDS[in_sight])
        return _json(self._summary())

    def _summary(self) -> dict[str, object]:
        link = self._link
        summary: dict[str, object] = {"version": link.version, "count": link.count}
        if link.live is not None:
            state = link.live.state
            summary |= {"squad": state.squad, "now": state.now, "loads": state.loads}
        return summary

    def _page_request(self, address: str) -> PageRequest:
        if self._link.live is None:
            raise Unreachable("hub_unreachable", self._link.trouble or "The hub does not answer.")
        return routing.request_for(self._link.live, address)


def _path(request: Request) -> str:
    return request.query_params.get("path", "/")


async def _body(request: Request, model: type[T]) -> T:
    content = bytearray()
    async for piece in request.stream():
        content += piece
        if len(content) > _MOST_BYTES:
            raise Refused("too_large", f"A form may send {_MOST_BYTES:,} bytes.")
    try:
        return msgspec.json.decode(content, type=model)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refused("invalid", f"That request cannot be read: {error}") from None


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value, enc_hook=str.__str__), status, media_type="application/json")


def _failure(request: Request, error: Exception) -> Response:
    assert isinstance(error, SquadbusError)
    status = 503 if isinstance(error, Unreachable) else 401 if error.code == _NOT_LOGGED_IN else 400
    return _json({"code": error.code, "message": error.message}, status)
