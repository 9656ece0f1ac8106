"""Reading a stream in order, from any position, without a consumer.

The server repeats each message on a live subject once it is on disk. A reader that is up to date takes those as they
come. One that is behind, because it has just started, lost its connection or fell too far back, fetches by sequence.
So a reader costs the server no state, needs no rights beyond reading, and cannot hold anyone else up.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from squadbus.base.errors import Unreachable
from squadbus.base.tasks import wait_for
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.nats.streams import Stored
from squadbus.bus.wire import subjects

_BUFFER_BYTES = 4 * 1024 * 1024
_BUFFER_MESSAGES = 2048
_WIDEST_FETCH = 128
_CLUSTER_POLL_SECONDS = 2.0


class Tail:
    def __init__(self, connection: Connection, stream: str, subject: str, after: int = 0) -> None:
        self.position = after
        self._connection, self._stream, self._subject = connection, stream, subject
        self._live: deque[Stored] = deque()
        self._live_bytes = 0
        self._news = asyncio.Event()
        self._behind = True
        self._breaks = 0
        self._width = 1
        self._subscription: int | None = None
        self._subscribe()
        connection.on_break.add(self.recheck)

    @classmethod
    async def from_now(cls, connection: Connection, stream: str, subject: str) -> "Tail":
        return cls(connection, stream, subject, await streams.last_sequence(connection, stream, subject))

    def __enter__(self) -> "Tail":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.on_break.discard(self.recheck)
        self._unsubscribe()

    def recheck(self) -> None:
        """Makes the next read ask the server, in case live messages were missed."""
        self._behind = True
        self._breaks += 1
        self._news.set()

    async def read(self) -> list[Stored]:
        """The next messages, however long they and the connection take to come."""
        while True:
            try:
                if batch := await self.read_ready():
                    return batch
            except Unreachable:
                await self._connection.before_retry()
                continue
            self._news.clear()
            if not self._connection.clustered:
                await self._news.wait()
            elif not await wait_for(self._news, _CLUSTER_POLL_SECONDS):
                self.recheck()  # a change of leader can swallow a live message without breaking our connection

    async def backlog(self) -> AsyncIterator[Stored]:
        """Everything stored so far."""
        self.recheck()
        while batch := await self.read_ready():
            for stored in batch:
                yield stored

    async def read_ready(self) -> list[Stored]:
        """The next messages, or none if this reader is up to date. Cancelling it loses nothing."""
        while True:
            if self._behind and (batch := await self._catch_up()):
                return batch
            if not self._behind and ((batch := self._take_live()) or not self._behind):
                return batch

    def _take_live(self) -> list[Stored]:
        batch = []
        while self._live:
            stored = self._live[0]
            if stored.sequence > self.position:
                # One server on an unbroken connection skips nothing. In a cluster only the sequence can prove that.
                follows = stored.sequence == self.position + 1
                if not follows and (self._connection.clustered or stored.previous > self.position):
                    self._behind = True
                    break
                batch.append(stored)
                self.position = stored.sequence
            self._drop_live()
        return batch

    async def _catch_up(self) -> list[Stored]:
        breaks, subscribed = self._breaks, self._subscription is not None
        announced = self._live[-1].sequence if self._live else 0
        batch, reached_end = await self._fetch()
        if batch:
            self.position = batch[-1].sequence
        if reached_end:
            self._subscribe()
            self._behind = not subscribed or breaks != self._breaks
            if announced > self.position:  # it has expired since, or a replica that lags answered
                asyncio.get_running_loop().call_later(0.02, self.recheck)
        while self._live and self._live[0].sequence <= max(self.position, announced if reached_end else 0):
            self._drop_live()
        return batch

    async def _fetch(self) -> tuple[list[Stored], bool]:
        """Asks for the first match at each of the next few sequences, and widens that while it pays."""
        queries = ({"seq": self.position + 1 + step, "next_by_subj": self._subject} for step in range(self._width))
        answers = await asyncio.gather(*(streams.fetch(self._connection, self._stream, query) for query in queries))
        batch: list[Stored] = []
        for stored in answers:
            if stored is None:
                self._width = 1
                return batch, True
            if not batch or stored.sequence > batch[-1].sequence:
                batch.append(stored)
        largest = max(len(stored.data) for stored in batch) + 1
        self._width = max(1, min(2 * len(batch), _WIDEST_FETCH, _BUFFER_BYTES // largest))
        return batch, False

    def _on_live(self, received: Received) -> None:
        if (stored := Stored.parse(received)) is None:
            return
        if self._live_bytes > _BUFFER_BYTES or len(self._live) >= _BUFFER_MESSAGES:
            self._unsubscribe()  # the rest can wait on the server
            self.recheck()
            return
        self._live.append(stored)
        self._live_bytes += len(stored.data) + len(stored.headers)
        self._news.set()

    def _drop_live(self) -> None:
        stored = self._live.popleft()
        self._live_bytes -= len(stored.data) + len(stored.headers)

    def _subscribe(self) -> None:
        if self._subscription is None:
            self._subscription = self._connection.subscribe(subjects.live(self._subject), self._on_live)

    def _unsubscribe(self) -> None:
        if self._subscription is not None:
            self._connection.unsubscribe(self._subscription)
        self._subscription, self._live_bytes = None, 0
        self._live.clear()
