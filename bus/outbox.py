"""Sending items that must be stored.

Each destination has one frame in flight, which keeps the order through retries. Whatever is queued meanwhile shares
the next frame, and with it one signature and one fsync.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.base.tasks import Background
from squadbus.bus.nats import group_commit
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, frame_capacity

PATIENCE_SECONDS = 10.0


class _Queued(NamedTuple):
    item: bytes
    stored: "asyncio.Future[int]"
    deadline: float  # by the wall clock, which also runs while a laptop sleeps


class Outbox:
    def __init__(
        self,
        connection: Connection,
        author: Author,
        patience: float = PATIENCE_SECONDS,
        guard: Callable[[], Awaitable[None]] | None = None,
        urgent: bool = True,
    ) -> None:
        self._urgent = urgent
        self._guard = guard  # runs before each try, and may refuse it
        self._connection, self._author, self._patience = connection, author, patience
        self._queues: dict[tuple[str, Author], list[_Queued]] = {}
        self._senders = Background()

    def put(self, subject: str, item: bytes, author: Author | None = None) -> "asyncio.Future[int]":
        """The future gives the sequence of the item's frame once that is on disk."""
        stored: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        author = author or self._author
        queue = self._queues.get((subject, author))
        if queue is None:
            queue = self._queues[subject, author] = []
            self._senders.start(self._drain(subject, author, queue))
        queue.append(_Queued(item, stored, time.time() + self._patience))
        return stored

    async def close(self) -> None:
        await self._senders.close()

    async def _drain(self, subject: str, author: Author, queue: list[_Queued]) -> None:
        try:
            while queue:
                await self._send_next(subject, author, queue)
        except Refused as refusal:
            _fail(queue, len(queue), refusal)
        finally:
            del self._queues[subject, author]
            if queue:
                _fail(queue, len(queue), Unreachable("closed", "The connection was closed before this was stored."))

    async def _send_next(self, subject: str, author: Author, queue: list[_Queued]) -> None:
        items = [queued.item for queued in queue[:1024]]
        count = frame_capacity(items)
        try:
            if self._guard is not None:
                await self._guard()
            wire = author.seal(subject, items[:count])
            stream = subjects.stream_of(subject)
            sequence = await group_commit.store(self._connection, stream, subject, wire, urgent=self._urgent)
        except Unreachable as error:
            await self._connection.before_retry()
            now = time.time()
            unknown = Unreachable(error.code, f"{error.message} Whether this was stored is unknown.")
            _fail(queue, sum(queued.deadline < now for queued in queue), unknown)
        except Refused as refusal:
            _fail(queue, count, refusal)
        else:
            for queued in queue[:count]:
                if not queued.stored.done():
                    queued.stored.set_result(sequence)
            del queue[:count]


def _fail(queue: list[_Queued], count: int, error: SquadbusError) -> None:
    for queued in queue[:count]:
        if not queued.stored.done():
            queued.stored.set_exception(error)
    del queue[:count]
