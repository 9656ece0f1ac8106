"""Which of several copies of a hub service leads. The leader says so, and the others wait for silence.

This spares work; it guards nothing. The ledger's compare-and-set is what stops a deposed controller.
"""

import asyncio
import time

from squadbus.base.errors import Refused
from squadbus.bus.nats.connection import Connection, Received

_BEAT_SECONDS = 0.25
_SILENCE_SECONDS = 1.5


class Election:
    def __init__(self, connection: Connection, service: str, name: str) -> None:
        self._connection, self._subject, self._name = connection, f"duty.{service}", name.encode()
        self._heard_at = time.monotonic()
        self._outranked = False
        connection.subscribe(self._subject, self._on_beat)

    @property
    def is_vacant(self) -> bool:
        return time.monotonic() - self._heard_at > _SILENCE_SECONDS

    async def is_taken(self) -> bool:
        await asyncio.sleep(_SILENCE_SECONDS)
        return not self.is_vacant

    async def wait_until_vacant(self) -> None:
        while not self.is_vacant:
            await asyncio.sleep(_BEAT_SECONDS / 2)

    async def keep(self, give_way: bool) -> None:
        """With `give_way`, two copies that lead at once settle it by their names."""
        self._outranked = False
        while not (give_way and self._outranked):
            self._connection.publish(self._subject, self._name)
            await asyncio.sleep(_BEAT_SECONDS)
        raise Refused("deposed", "Another copy of this service leads.")

    def _on_beat(self, received: Received) -> None:
        if received.data != self._name:
            self._heard_at = time.monotonic()
            self._outranked |= received.data < self._name
