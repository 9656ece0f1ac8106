"""What every HTTP request passes first: its origin, its token and its size."""

import logging
from collections.abc import Container
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from squadbus.adapters.gateway.sessions import Sessions, unauthorized
from squadbus.adapters.gateway.tokens import Protocol
from squadbus.base.errors import Refused, SquadbusError

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 16 * 1024 * 1024
CALLER = "squadbus.caller"  # where in a request's scope its caller's state is
_STATUS = {"unauthorized": 401, "wrong_origin": 403, "too_many_requests": 429}


class Authenticator:
    def __init__(
        self,
        app: ASGIApp,
        sessions: Sessions[Any],
        protocol: Protocol,
        public: Container[str] = (),
        challenge: str = "Bearer",
    ) -> None:
        self._challenge = challenge
        self._app = RequestBodyLimitMiddleware(app, MAX_REQUEST_BYTES)
        self._sessions, self._public = sessions, public
        self._protocol: Protocol = protocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answering = False

        async def answer(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        try:
            await self._admit(scope, receive, answer)
        except SquadbusError as error:
            if not answering:  # otherwise the connection breaks off, so the caller knows that the answer is not whole
                await _refusal(error, self._challenge)(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if "origin" in headers:
            raise Refused("wrong_origin", "Web pages may not call this gateway. Call it from a server.")
        if scope["method"] == "GET" and scope["path"] in self._public:
            await self._app(scope, receive, send)
            return
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        token = self._sessions.tokens.check(secret.strip(), self._protocol) if scheme.lower() == "bearer" else None
        if token is None:
            raise unauthorized()
        async with self._sessions.request(token) as caller:
            await self._app({**scope, CALLER: caller}, receive, send)


def _refusal(error: SquadbusError, challenge: str) -> JSONResponse:
    if error.code not in _STATUS:  # its message is for the operator, and may name paths and addresses
        log.warning("A caller could not be served: %s", error)
        return JSONResponse({"code": error.code, "message": "The gateway cannot serve you now. Try again later."}, 503)
    headers = {"WWW-Authenticate": challenge} if error.code == "unauthorized" else None
    return JSONResponse({"code": error.code, "message": error.message}, _STATUS[error.code], headers)
