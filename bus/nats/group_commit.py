"""Sharing one sync among the frames that a process writes to a stream at about the same time.

The server syncs each message by itself, but an atomic batch only once. A batch must travel on one connection, so the
sessions of one device in one event loop share a writer, and any of their connections carries the others' frames.
"""

import asyncio
from functools import partial
from typing import NamedTuple

from squadbus.base.errors import SquadbusError
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.nats.transport import Transport
from squadbus.identity.keys import random_token

_WORTH_A_BATCH = 6  # a batch costs the server as much CPU as about this many single messages
_BATCHES_IN_FLIGHT = 1
_BATCH_FRAMES = 256
_BATCH_BYTES = 1024 * 1024


class _Write(NamedTuple):
    connection: Connection
    transport: Transport | None  # a write does not outlive a break, as if it had been sent at once
    subject: str
    wire: bytes
    stored: "asyncio.Future[int]"


_Key = tuple[asyncio.AbstractEventLoop, str, str, str]
_writers: dict[_Key, "_Writer"] = {}  # only those that are busy


def store(connection: Connection, stream: str, subject: str, wire: bytes) -> "asyncio.Future[int]":
    """One try, as `streams.store`."""
    loop = asyncio.get_running_loop()
    key = (loop, connection.endpoint.address, connection.endpoint.login.jwt, stream)
    writer = _writers.get(key) or _writers.setdefault(key, _Writer(key))
    stored: asyncio.Future[int] = loop.create_future()
    writer.add(_Write(connection, connection.transport, subject, wire, stored))
    return stored


class _Writer:
    def __init__(self, key: _Key) -> None:
        self._key = key
        self._queue: list[_Write] = []
        self._frames = self._requests = 0  # in flight
        self._due = False

    def add(self, write: _Write) -> None:
        if not self._queue and not self._frames:
            self._send([write])
            return
        self._queue.append(write)
        if not self._due:
            self._due = True
            self._key[0].call_soon(self._send_queued)

    def _send_queued(self) -> None:
        self._due = False
        while self._queue:
            if self._frames + len(self._queue) < _WORTH_A_BATCH:
                self._send([self._queue.pop(0)])
            elif self._requests < _BATCHES_IN_FLIGHT:
                self._send(self._take_batch())
            else:
                return
        if not self._requests and _writers.get(self._key) is self:
            del _writers[self._key]

    def _take_batch(self) -> list[_Write]:
        count = size = 0
        while count < min(len(self._queue), _BATCH_FRAMES) and size < _BATCH_BYTES:
            count, size = count + 1, size + len(self._queue[count].wire)
        batch, self._queue = self._queue[:count], self._queue[count:]
        return batch

    def _send(self, writes: list[_Write]) -> None:
        for write in writes:
            if write.transport is not write.connection.transport:
                _settle(write, write.connection.unreachable())
        if not (writes := [write for write in writes if not write.stored.done()]):
            return
        *others, last = writes
        headers, id = None, random_token() if others else ""
        for number, write in enumerate(others, 1):
            last.connection.publish(write.subject, write.wire, headers=_batch_headers(id, number))
        if others:
            headers = _batch_headers(id, len(writes)) | {"Nats-Batch-Commit": "1"}
        answer = last.connection.request(last.subject, last.wire, headers, behind=sum(len(one.wire) for one in others))
        self._frames, self._requests = self._frames + len(writes), self._requests + 1
        answer.add_done_callback(partial(self._on_answer, writes))

    def _on_answer(self, writes: list[_Write], answer: "asyncio.Future[Received]") -> None:
        self._frames, self._requests = self._frames - len(writes), self._requests - 1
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
        self._send_queued()


def _batch_headers(id: str, number: int) -> dict[str, str]:
    return {"Nats-Batch-Id": id, "Nats-Batch-Sequence": str(number)}


def _settle(write: _Write, error: SquadbusError) -> None:
    if not write.stored.done():
        write.stored.set_exception(error)
