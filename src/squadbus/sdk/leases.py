"""The holder's side of a lease, on a claim or a reservation."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from squadbus.base.clock import steady_seconds
from squadbus.base.errors import Unreachable

UNCONFIRMED = -1e9  # for a lease that is not known to be good
_SAFE_SHARE = 0.9  # the holder gives up a little before the hub does


class Lease:
    """It goes by a clock that nobody can set, and that runs on while a laptop sleeps."""

    __slots__ = ("_seconds", "_since")

    def __init__(self, seconds: float, since: float) -> None:
        """`since` is by `steady_seconds`, or `UNCONFIRMED`."""
        self._seconds, self._since = seconds, since

    @property
    def seconds_left(self) -> float:
        return self._since + self._seconds * _SAFE_SHARE - steady_seconds()

    @property
    def seconds_to_renewal(self) -> float:
        return max(0.0, self._since + self._seconds / 3 - steady_seconds())

    def confirm(self, asked: float) -> None:
        """The hub has granted a renewal that was asked for at this time."""
        self._since = max(self._since, asked)

    async def keep(self, renew: Callable[[], Awaitable[None]], *, at_once: bool = False) -> None:
        """Renews it until the hub refuses."""
        while True:
            # In short steps, because the event loop's clock stands still while a laptop sleeps.
            while not at_once and (due := self.seconds_to_renewal):
                await asyncio.sleep(min(due, 1))
            with suppress(Unreachable):
                await renew()
                at_once = False
