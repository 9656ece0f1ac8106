"""One connection to the squad for each token in use. It ends when the token is revoked, or its holder goes quiet."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Generic, TypeVar

from squadbus.adapters.gateway.tokens import Token, Tokens
from squadbus.base.errors import Refused
from squadbus.base.tasks import Background

Seat = TypeVar("Seat")  # what a gateway keeps for one caller

MAX_REQUESTS_PER_TOKEN = 256
IDLE_SECONDS = 900.0
_CHECK_SECONDS = 0.25


def unauthorized() -> Refused:
    return Refused("unauthorized", "This needs a valid token, as `Authorization: Bearer TOKEN`. Ask its operator.")


class _Visit(Generic[Seat]):
    keeper: "asyncio.Task[None]"

    def __init__(self, token: Token) -> None:
        self.token = token
        self.seat: asyncio.Future[Seat] = asyncio.get_running_loop().create_future()
        self.requests: set[asyncio.Timeout] = set()
        self.last_request = time.monotonic()
        self.ending = False


class Sessions(Generic[Seat]):
    def __init__(
        self,
        tokens: Tokens,
        take_seat: Callable[[Token], AbstractAsyncContextManager[Seat]],
        idle_seconds: float = IDLE_SECONDS,
    ) -> None:
        self.tokens = tokens
        self._take_seat, self._idle_seconds = take_seat, idle_seconds
        self._visits: dict[str, _Visit[Seat]] = {}
        self._keepers = Background()

    async def aclose(self) -> None:
        await self._keepers.close()

    @asynccontextmanager
    async def request(self, token: Token) -> AsyncIterator[Seat]:
        """Revoking the token interrupts the block."""
        visit = await self._visit(token)
        if len(visit.requests) >= MAX_REQUESTS_PER_TOKEN:
            raise Refused("too_many_requests", f"A token may have {MAX_REQUESTS_PER_TOKEN} requests open at once.")
        interrupter = asyncio.timeout(None)
        try:
            async with interrupter:
                visit.requests.add(interrupter)
                yield await asyncio.shield(visit.seat)
        except TimeoutError:
            if interrupter.expired():
                raise unauthorized() from None
            raise
        finally:
            visit.requests.discard(interrupter)
            visit.last_request = time.monotonic()

    async def _visit(self, token: Token) -> _Visit[Seat]:
        # An agent has one reader, so an earlier visit under this name must be over first.
        while (visit := self._visits.get(token.name)) and (visit.ending or visit.token != token):
            await asyncio.wait([visit.keeper])
            if not self.tokens.is_good(token):
                raise unauthorized()
        if visit is None:
            visit = self._visits[token.name] = _Visit(token)
            visit.keeper = self._keepers.start(self._keep(visit))
        return visit

    async def _keep(self, visit: _Visit[Seat]) -> None:
        try:
            async with self._take_seat(visit.token) as seat:
                visit.seat.set_result(seat)
                try:
                    while self.tokens.is_good(visit.token) and not self._is_idle(visit):
                        await asyncio.sleep(_CHECK_SECONDS)
                finally:
                    visit.ending = True
                    for interrupter in visit.requests:
                        interrupter.reschedule(0)
        except Exception as error:
            if visit.seat.done():
                raise
            visit.seat.set_exception(error)
        finally:
            del self._visits[visit.token.name]

    def _is_idle(self, visit: _Visit[Seat]) -> bool:
        return not visit.requests and time.monotonic() - visit.last_request > self._idle_seconds
