"""Reading a stream in order, from any position, without a consumer.

The server repeats each message on a live subject once it is on disk. A reader that is up to date takes those as they
come. One that is behind, because it has just started, lost its connection or fell too far back, fetches batches.
So a reader costs the server no state, needs no rights beyond reading, and cannot hold anyone else up.

A stream that was deleted or cut short uses its sequences again. A reader knows that by a message that was stored
after the last one it read and yet has no higher sequence, and it goes back to there.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator

from squadbus.base.tasks import keeping_cancellation, wait_for
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.nats.streams import Stored
from squadbus.bus.wire import subjects

_BUFFER_BYTES = 4 * 1024 * 1024
_BUFFER_MESSAGES = 2048
_CLUSTER_POLL_SECONDS = 2.0

Landmark = tuple[int, int]  # a message's sequence, and when it was stored, in microseconds


def landmark_of(stored: Stored | None) -> Landmark | None:
    return (stored.sequence, stored.microseconds) if stored else None


class Tail:
    def __init__(
        self, connection: Connection, stream: str, subject: str, after: int = 0, landmark: Landmark | None = None
    ) -> None:
        self.position = after
        self.landmark = landmark  # the last message that was read
        self.began_again_at: int | None = None  # the first sequence used twice; whoever acts on it clears it
        self.complete_as_of = -math.inf  # all that was stored by then, by the monotonic clock, has been read
        self._connection, self._stream, self._subject = connection, stream, subject
        self._batches = streams.Batches(connection, stream, subject)
        self._live: deque[Stored] = deque()
        self._live_bytes = 0
        self._news = asyncio.Event()
        self._behind = True
        self._asked_at = -math.inf
        self._rechecks, self._rechecks_done = 1, 0
        self._subscription: int | None = None
        self._subscribe()
        connection.on_break.add(self.recheck)

    @classmethod
    async def from_now(cls, connection: Connection, stream: str, subject: str) -> "Tail":
        return cls.following(await streams.last(connection, stream, subject), connection, stream, subject)

    @classmethod
    def following(cls, last: Stored | None, connection: Connection, stream: str, subject: str) -> "Tail":
        return cls(connection, stream, subject, last.sequence if last else 0, landmark_of(last))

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
        self._rechecks += 1
        self._news.set()

    def confirm(self, since: float) -> None:
        """Sees to it that reading brings `complete_as_of` up to this time."""
        if self._asked_at < since:
            self.recheck()

    async def read(self) -> list[Stored]:
        """The next messages, however long they and the connection take to come."""
        while True:
            if self._behind and (batch := await self._connection.patiently(self.read_ready)):
                return batch
            if batch := self._take_live():
                return batch
            await self.wait()

    async def wait(self) -> None:
        """Until there may be more to read."""
        if self._behind or self._live:
            return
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
        while self._live and not self._behind:
            stored = self._live[0]
            if stored.sequence > self.position:
                # One server on an unbroken connection skips nothing. In a cluster only the sequence can prove that.
                follows = stored.sequence == self.position + 1
                if not follows and (self._connection.clustered or stored.previous > self.position):
                    self._behind = True
                    break
                batch.append(stored)
                self.position = stored.sequence
            elif self.landmark and stored.microseconds > self.landmark[1]:
                self.recheck()
            self._drop_live()
        if batch:
            self.landmark = landmark_of(batch[-1])
        return batch

    async def _catch_up(self) -> list[Stored]:
        rechecks, subscribed = self._rechecks, self._subscription is not None
        started = self._asked_at = time.monotonic()
        announced = self._live[-1] if self._live else None
        if self.landmark is None or rechecks == self._rechecks_done:
            batch, ended = await self._batches.after(self.position)
        else:
            with keeping_cancellation():
                (batch, ended), reused = await asyncio.gather(
                    self._batches.after(self.position), self._first_reused(*self.landmark)
                )
            if reused is not None:
                self.position, self.landmark = min(self.position, reused - 1), None
                self.began_again_at = min(reused, self.began_again_at or reused)
                self._unsubscribe()  # what it holds may be from before
                return []
        self._rechecks_done = rechecks
        if batch:
            self.position, self.landmark = batch[-1].sequence, landmark_of(batch[-1])
        if ended:
            self._subscribe()
            self._behind, self.complete_as_of = not subscribed or rechecks != self._rechecks, started
            if announced and announced.sequence > self.position:  # it has been deleted since, or a replica lags
                asyncio.get_running_loop().call_later(0.02, self.recheck)
            while announced and self._live and self._drop_live() is not announced:
                pass
        return batch

    async def _first_reused(self, sequence: int, microseconds: int) -> int | None:
        since = {"start_time": streams.timestamp(microseconds + 1), "next_by_subj": self._subject}
        later = await streams.fetch(self._connection, self._stream, since)
        if later is None or later.sequence > sequence or later.microseconds <= microseconds:
            return None
        # The hub's clock may have been set back, in which case the message that we read last is still there.
        same = landmark_of(await streams.fetch(self._connection, self._stream, {"seq": sequence}))
        return None if same == (sequence, microseconds) else later.sequence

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

    def _drop_live(self) -> Stored:
        stored = self._live.popleft()
        self._live_bytes -= len(stored.data) + len(stored.headers)
        return stored

    def _subscribe(self) -> None:
        if self._subscription is None:
            self._subscription = self._connection.subscribe(subjects.live(self._subject), self._on_live)

    def _unsubscribe(self) -> None:
        if self._subscription is not None:
            self._connection.unsubscribe(self._subscription)
        self._subscription, self._live_bytes = None, 0
        self._live.clear()
