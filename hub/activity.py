"""Lets a loop that polls the streams sleep while nothing is being stored."""

import asyncio
import time

from squadbus.base.tasks import wait_for
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects

_WRITES = (*(subjects.live(f"{kind}.>") for kind in ("mail", "seen", "channel", "note", "link")), "file.>", "ledger.>")
_LINGER_SECONDS = 2.0  # a write can be heard of before it is stored
_IDLE_SECONDS = 30.0
_CLUSTER_SECONDS = 2.0  # there, a change of leader can swallow word of a write


class Activity:
    """It listens only until the first write, so it costs a busy hub nothing."""

    def __init__(self, connection: Connection, wake: asyncio.Event) -> None:
        self._connection, self._wake = connection, wake
        self._subscriptions: list[int] = []
        self.note()

    @property
    def is_quiet(self) -> bool:
        """Whether nothing has been stored since the caller's last look."""
        return bool(self._subscriptions)

    def note(self, *_: object) -> None:
        """Call it when a look finds something new."""
        self._active_until = time.monotonic() + _LINGER_SECONDS
        if self._subscriptions:
            self._wake.set()
        while self._subscriptions:
            self._connection.unsubscribe(self._subscriptions.pop())

    async def rest(self, seconds: float, idle_seconds: float = _IDLE_SECONDS) -> None:
        if time.monotonic() < self._active_until:
            await wait_for(self._wake, seconds)
        elif self._subscriptions:
            await wait_for(self._wake, _CLUSTER_SECONDS if self._connection.clustered else idle_seconds)
        else:  # and the caller looks once more, for what was stored just before this
            self._subscriptions = [self._connection.subscribe(subject, self.note, once=True) for subject in _WRITES]
