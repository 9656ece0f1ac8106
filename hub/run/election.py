"""Which of several copies of a hub service leads. The leader says so, and the others wait for silence.

This spares work; it guards nothing. The ledger's compare-and-set is what stops a deposed controller.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.nats.connection import Connection, Received

_BEAT_SECONDS = 0.25
_POLL_SECONDS = 0.1
_SILENCE_SECONDS = 1.5

Rank = tuple[int, str]  # a leader's term, which is one more than its predecessor's, and its name


class Election:
    def __init__(self, connection: Connection, service: str, name: str) -> None:
        self._connection, self._subject, self._name = connection, f"leader.{service}", name
        self._heard_at = time.monotonic()
        self._highest: Rank = (0, "")
        connection.subscribe(self._subject, self._on_beat)

    async def stand_by(self, ready: Callable[[], None], catch_up: Callable[[], Awaitable[None]] | None = None) -> None:
        """Returns when no other copy leads. `ready` is called once if there is one."""
        announced = False
        while time.monotonic() - self._heard_at < _SILENCE_SECONDS:
            if self._highest[0] and not announced:
                ready()
                announced = True
            await asyncio.sleep(_POLL_SECONDS)
            if catch_up is not None:
                await catch_up()

    async def lead(self) -> None:
        """Of two copies that lead at once, as when one thaws, the one of lower rank gives way."""
        mine = self._highest = (self._highest[0] + 1, self._name)
        while self._highest == mine:
            self._connection.publish(self._subject, msgspec.json.encode(mine))
            await asyncio.sleep(_BEAT_SECONDS)
        raise Refused("deposed", "Another copy of this service leads.")

    def _on_beat(self, received: Received) -> None:
        self._heard_at = time.monotonic()
        self._highest = max(self._highest, msgspec.json.decode(received.data, type=Rank))
