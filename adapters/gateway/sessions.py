"""One connection to the squad for each token in use. It ends when the token is revoked, or its holder goes quiet."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Generic, TypeVar

from squadbus.adapters.gateway.tokens import Token, Tokens
from squadbus.base.errors import Refused
from squadbus.base.tasks import Background

Caller = TypeVar("Caller")  # what a gateway keeps for one caller

MAX_REQUESTS_PER_TOKEN = 256
IDLE_SECONDS = 900.0
_CHECK_SECONDS = 0.25


def unauthorized() -> Refused:
    return Refused("unauthorized", "This needs a valid token, as `Authorization: Bearer TOKEN`. Ask its operator.")


class _Session(Generic[Caller]):
    keeper: "asyncio.Task[None]"

    def __init__(self, token: Token) -> None:
        self.token = token
        self.caller: asyncio.Future[Caller] = asyncio.get_running_loop().create_future()
        self.requests: set[asyncio.Timeout] = set()
        self.last_request = time.monotonic()
        self.ending = False


class Sessions(Generic[Caller]):
    def __init__(
        self,
        tokens: Tokens,
        open_caller: Callable[[Token], AbstractAsyncContextManager[Caller]],
        idle_seconds: float = IDLE_SECONDS,
    ) -> None:
        self.tokens = tokens
        self._open_caller, self._idle_seconds = open_caller, idle_seconds
        self._sessions: dict[str, _Session[Caller]] = {}
        self._keepers = Background()

    async def aclose(self) -> None:
        await self._keepers.close()

    @asynccontextmanager
    async def request(self, token: Token) -> AsyncIterator[Caller]:
        """Revoking the token interrupts the block."""
        session = await self._session(token)
        if len(session.requests) >= MAX_REQUESTS_PER_TOKEN:
            raise Refused("too_many_requests", f"A token may have {MAX_REQUESTS_PER_TOKEN} requests open at once.")
        interrupter = asyncio.timeout(None)
        try:
            async with interrupter:
                session.requests.add(interrupter)
                yield await asyncio.shield(session.caller)
        except TimeoutError:
            if interrupter.expired():
                raise unauthorized() from None
            raise
        finally:
            session.requests.discard(interrupter)
            session.last_request = time.monotonic()

    async def _session(self, token: Token) -> _Session[Caller]:
        # An agent has one reader, so an earlier session under this name must be over first.
        while (session := self._sessions.get(token.name)) and (session.ending or session.token != token):
            await asyncio.wait([session.keeper])
            if not self.tokens.is_good(token):
                raise unauthorized()
        if session is None:
            session = self._sessions[token.name] = _Session(token)
            session.keeper = self._keepers.start(self._keep(session))
        return session

    async def _keep(self, session: _Session[Caller]) -> None:
        try:
            async with self._open_caller(session.token) as caller:
                session.caller.set_result(caller)
                try:
                    while self.tokens.is_good(session.token) and not self._is_idle(session):
                        await asyncio.sleep(_CHECK_SECONDS)
                finally:
                    session.ending = True
                    for interrupter in session.requests:
                        interrupter.reschedule(0)
        except Exception as error:
            if session.caller.done():
                raise
            session.caller.set_exception(error)
        finally:
            del self._sessions[session.token.name]

    def _is_idle(self, session: _Session[Caller]) -> bool:
        return not session.requests and time.monotonic() - session.last_request > self._idle_seconds
