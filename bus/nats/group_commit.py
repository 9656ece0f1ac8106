"""Sharing syncs among the frames that a process writes to a stream at about the same time.

The server syncs each message by itself, but an atomic batch of any size about six times. A batch must travel on one
connection, so the sessions of one device in one event loop share a writer, and any of their connections carries the
others' frames. While traffic is light, each frame goes at once and by itself.
"""

import asyncio
import math
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from squadbus.base.errors import SquadbusError
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.nats.transport import Transport
from squadbus.identity.keys import random_token

_WORTH_A_BATCH = 6
_BATCH_FRAMES = 256
_BATCH_BYTES = 1024 * 1024
_BUSY_SECONDS = 0.2  # after a batch, for so long another is expected
_QUICK_SECONDS = 0.01  # where a batch can be stored so soon, CPU is the limit and not the disk:
_QUICK_BATCH_FRAMES = 24  # there, a smaller one lets its readers work while we make the next
_GATHERING_TURNS = 3  # of the event loop: from a socket to a frame that answers it takes several


class _Write(NamedTuple):
    connection: Connection
    transport: Transport | None  # a write does not outlive a break, as if it had been sent at once
    subject: str
    wire: bytes
    stored: "asyncio.Future[int]"


_Key = tuple[asyncio.AbstractEventLoop, str, str, str]
_writers: WeakValueDictionary[_Key, "_Writer"] = WeakValueDictionary()  # kept alive by their requests and timers


def store(
    connection: Connection, stream: str, subject: str, wire: bytes, *, urgent: bool = True
) -> "asyncio.Future[int]":
    """One try, as `streams.store`. In heavy traffic, a frame that is not urgent waits to go with one that is."""
    loop = asyncio.get_running_loop()
    key = (loop, connection.endpoint.address, connection.endpoint.login.jwt, stream)
    writer = _writers.get(key) or _writers.setdefault(key, _Writer(loop))
    stored: asyncio.Future[int] = loop.create_future()
    writer.add(_Write(connection, connection.transport, subject, wire, stored), urgent)
    return stored


class _Writer:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._queue: list[_Write] = []
        self._urgent = 0  # how many of those
        self._in_flight = 0
        self._quickest = math.inf  # the least time that a batch has taken
        self._gathering = False
        self._busy: asyncio.TimerHandle | None = None

    def add(self, write: _Write, urgent: bool) -> None:
        if not (self._busy or self._queue) and self._in_flight < _WORTH_A_BATCH:
            self._send([write])
            return
        self._queue.append(write)
        self._urgent += urgent
        if not self._in_flight and self._quickest < _QUICK_SECONDS and self._urgent >= _QUICK_BATCH_FRAMES:
            self._send_queued()
        self._send_soon()

    def _send_soon(self) -> None:
        if self._in_flight or self._gathering:
            return
        if self._urgent or (self._queue and not self._busy):
            self._gathering = True
            self._gather(0, 0)

    def _gather(self, seen: int, quiet_turns: int) -> None:
        """Waits for no timer, but only while the event loop is still turning out frames."""
        quiet_turns = quiet_turns + 1 if len(self._queue) == seen else 0
        if quiet_turns < _GATHERING_TURNS and len(self._queue) < _BATCH_FRAMES:
            self._loop.call_soon(self._gather, len(self._queue), quiet_turns)
            return
        self._gathering = False
        if not self._in_flight:
            self._send_queued()
        self._send_soon()

    def _send_queued(self) -> None:
        count = size = 0
        while count < min(len(self._queue), _BATCH_FRAMES) and size < _BATCH_BYTES:
            count, size = count + 1, size + len(self._queue[count].wire)
        writes, self._queue = self._queue[:count], self._queue[count:]
        self._urgent = len(self._queue)
        for group in [writes] if count >= _WORTH_A_BATCH else [[write] for write in writes]:
            self._send(group)

    def _send(self, writes: list[_Write]) -> None:
        for write in writes:
            if write.transport is not write.connection.transport:
                _settle(write, write.connection.unreachable())
        if not (writes := [write for write in writes if not write.stored.done()]):
            return
        *others, last = writes
        id = random_token() if others else ""
        ahead = [(write.subject, write.wire, _batch_headers(id, number)) for number, write in enumerate(others, 1)]
        headers = _batch_headers(id, len(writes)) | {"Nats-Batch-Commit": "1"} if others else None
        answer = last.connection.request(last.subject, last.wire, headers, ahead=ahead)
        answer.add_done_callback(partial(self._on_answer, writes, self._loop.time()))
        self._in_flight += 1
        if others:
            self._stay_busy()

    def _on_answer(self, writes: list[_Write], sent_at: float, answer: "asyncio.Future[Received]") -> None:
        self._in_flight -= 1
        if len(writes) > 1:
            self._quickest = min(self._quickest, self._loop.time() - sent_at)
        try:
            last = streams.sequence_in(writes[-1].connection, answer)
        except SquadbusError as error:
            for write in writes:
                if len(writes) > 1 and answer.exception() is None:
                    self._send([write])  # none was stored, and one frame's refusal is not another's
                else:
                    _settle(write, error)
        else:
            for sequence, write in enumerate(writes, last - len(writes) + 1):
                if not write.stored.done():
                    write.stored.set_result(sequence)
        self._send_soon()

    def _stay_busy(self) -> None:
        if self._busy is not None:
            self._busy.cancel()
        self._busy = self._loop.call_later(_BUSY_SECONDS, self._calm_down)

    def _calm_down(self) -> None:
        self._busy = None
        self._send_soon()


def _batch_headers(id: str, number: int) -> dict[str, str]:
    return {"Nats-Batch-Id": id, "Nats-Batch-Sequence": str(number)}


def _settle(write: _Write, error: SquadbusError) -> None:
    if not write.stored.done():
        write.stored.set_exception(error)
