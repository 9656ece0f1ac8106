"""Storing and fetching messages in JetStream."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.bus.nats import replica_reads
from squadbus.bus.nats.connection import NO_REPLY, REQUEST_SECONDS, Connection, Received
from squadbus.bus.nats.leader_reads import ask_leader
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Body, Frame, Trust
from squadbus.bus.wire.limits import MAX_INTEGER, disk_full
from squadbus.identity.certificates import Signer

STALLED = "stream_stalled"
_CONFLICTS = (10071, 10164)
_PATIENCE_SECONDS = 10.0
_BATCH_MESSAGES = 4096
_FRESH_SECONDS = 60  # what was stored so lately is read from memory, where no disk can have damaged it
_SMALLEST_BATCH_BYTES = 128 * 1024
_LARGEST_BATCH_BYTES = 4 * 1024 * 1024
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class Stored(NamedTuple):
    sequence: int
    subject: str
    data: bytes
    headers: bytes
    vouched: bool = False  # it stands in for a frame that was redacted

    @classmethod
    def parse(cls, received: Received) -> "Stored | None":
        """None for a bare status, such as "not found"."""
        sequence = _header(received.headers, b"\nNats-Sequence: ")
        if not sequence:
            return None
        subject = _header(received.headers, b"\nNats-Subject: ").decode(errors="replace")
        return cls(int(sequence), subject, received.data, received.headers)

    @property
    def previous(self) -> int:
        """The sequence of the message before this one on its subject. Only live and batched messages carry it."""
        return int(_header(self.headers, b"\nNats-Last-Sequence: "))

    @property
    def pending(self) -> int:
        """How many more the query matched. Only batched messages carry it."""
        return int(_header(self.headers, b"\nNats-Num-Pending: "))

    @property
    def time(self) -> int:
        """When the server stored it, in milliseconds. Unlike a signed time, it cannot be backdated."""
        return self.microseconds // 1000

    @property
    def microseconds(self) -> int:
        return (datetime.fromisoformat(_header(self.headers, b"\nNats-Time-Stamp: ").decode()) - _EPOCH) // _MICROSECOND

    def header(self, name: str) -> str:
        return _header(self.headers, f"\n{name}: ".encode()).decode(errors="replace")

    def open(self, trust: Trust, decoder: "msgspec.json.Decoder[Frame[Body]]") -> tuple[Frame[Body], Signer] | None:
        """The frame and its signer; or None, with the refusal counted."""
        try:
            frame, signer = trust.open(self.data, self.subject, decoder, self.vouched)
        except Refused as refusal:
            trust.refused[refusal.code] += 1
            return None
        revoked_at = trust.revoked_at(signer)
        if revoked_at is not None and self.time > revoked_at:
            trust.refused["revoked"] += 1
            return None
        return frame, signer


def timestamp(microseconds: int) -> str:
    """As the server writes and reads a time."""
    return (_EPOCH + microseconds * _MICROSECOND).isoformat()


def _header(headers: bytes, name: bytes) -> bytes:
    # The server adds its headers after the sender's, so the last one of a name is the true one.
    start = headers.rfind(name)
    return b"" if start < 0 else headers[start + len(name) : headers.index(b"\r", start)]


class _Error(msgspec.Struct):
    code: int
    description: str = ""
    err_code: int = 0


class _Answer(msgspec.Struct):
    seq: int = 0
    error: _Error | None = None


_decode_answer = msgspec.json.Decoder(_Answer).decode


async def store(
    connection: Connection,
    subject: str,
    wire: bytes,
    *,
    after: int | None = None,
    headers: dict[str, str] | None = None,
) -> int:
    """One try; the sequence is returned once it is on disk. With `after`, only if that is still the stream's last."""
    headers = headers if after is None else {"Nats-Expected-Last-Sequence": str(after)}
    request = connection.request(subject, wire, headers)
    with suppress(Unreachable):
        await request
    return sequence_in(connection, request)


def sequence_in(connection: Connection, request: "asyncio.Future[Received]") -> int:
    """What the server's answer to a write says."""
    try:
        answer = _decode_answer(request.result().data)
    except Unreachable as error:
        if error.code != NO_REPLY or connection.clustered:  # there, an election is the likelier cause
            raise
        raise Unreachable(
            STALLED,
            "The hub is running, but has not confirmed this write: its disk may be full, failing or very slow. "
            "An operator should run `squadbus doctor` there.",
        ) from None
    if answer.error is None:
        return answer.seq
    if answer.error.err_code in _CONFLICTS:
        raise Refused("conflict", "Another writer got there first.")
    if answer.error.code == 429:
        raise connection.unreachable()
    if any(cause in answer.error.description for cause in ("no space left", "quota exceeded")):
        raise disk_full()
    raise Refused(
        "not_stored",
        f"The hub could not store this: {answer.error.description}. An operator should run `squadbus doctor` there.",
    )


async def fetch(connection: Connection, stream: str, query: dict[str, Any]) -> Stored | None:
    if connection.clustered:
        received = await ask_leader(connection, stream, query)
    else:
        received = await connection.request(subjects.fetch(stream), msgspec.json.encode(query))
    stored = Stored.parse(received)
    if stored is None and received.status != b"404":
        raise connection.unreachable()
    return stored


async def fetch_expected(connection: Connection, stream: str, query: dict[str, Any]) -> Stored | None:
    """For a message that should be there. If a cluster's leader lacks it, its copy may only be damaged."""
    stored = await fetch(connection, stream, query)
    if stored is not None or not connection.clustered:
        return stored
    if stored := next(filter(None, await fetch_from_replicas(connection, stream, query)), None):
        connection.passed_over[stream] = stored.sequence
    return stored


async def fetch_from_replicas(
    connection: Connection, stream: str, query: dict[str, Any], times: int = replica_reads.ASKINGS
) -> list[Stored | None]:
    """Each answer, from whichever replica gave it."""
    ask = partial(connection.request, subjects.fetch(stream), msgspec.json.encode(query))
    return [Stored.parse(received) for received in await replica_reads.ask_often(ask, times)]


class Batches:
    """Fetches a subject's messages many to a round trip, in batches that take about a second to arrive."""

    def __init__(self, connection: Connection, stream: str, subject: str) -> None:
        self._connection, self._stream, self._subject = connection, stream, subject
        self._bytes = 2 * _SMALLEST_BATCH_BYTES
        self._ended_at = -math.inf

    async def after(self, position: int, most: int = _BATCH_MESSAGES) -> tuple[list[Stored], bool]:
        """The next messages, and whether they are known to be the last."""
        if not self._connection.clustered:
            return await self._from_any_replica(position, most)
        batch = await self._from_the_leader_on(position, most)
        is_fresh = time.monotonic() < self._ended_at + _FRESH_SECONDS
        if not (is_fresh or await replica_reads.is_whole(self._read, position, batch)):
            merged, disputed = await replica_reads.read_from_all(self._read, position, most)
            batch = merged or batch
            if disputed:
                self._connection.passed_over[self._stream] = disputed
        if not batch:
            self._ended_at = time.monotonic()
        return batch, not batch

    async def _from_the_leader_on(self, position: int, most: int) -> list[Stored]:
        """A replica may lag, so only the leader is believed about the end."""
        first = await fetch(self._connection, self._stream, {"seq": position + 1, "next_by_subj": self._subject})
        if first is None or most == 1:
            return [first] if first else []
        try:
            return [first, *await self._read(first.sequence, most - 1)]
        except Unreachable:
            return [first]

    async def _read(self, position: int, most: int) -> list[Stored]:
        return (await self._from_any_replica(position, most))[0]

    async def _from_any_replica(self, position: int, most: int) -> tuple[list[Stored], bool]:
        count, size = min(most, _BATCH_MESSAGES), self._bytes  # several reads may be under way at once
        query = {"seq": position + 1, "next_by_subj": self._subject, "batch": count, "max_bytes": size}
        parts: list[Received] = []
        started, ended = time.monotonic(), False
        try:
            end = await self._connection.request(subjects.fetch(self._stream), msgspec.json.encode(query), parts=parts)
            ended = end.status == b"404" or _header(end.headers, b"\nNats-Num-Pending: ") == b"0"
        except Unreachable:
            if not parts:
                raise
        if not parts and not ended:
            raise self._connection.unreachable()
        if not ended and most > 1:
            scale = 2 if time.monotonic() - started < 1 else 0.5
            self._bytes = min(max(int(size * scale), _SMALLEST_BATCH_BYTES), _LARGEST_BATCH_BYTES)
        batch: list[Stored] = []
        for stored in filter(None, map(Stored.parse, parts)):
            # Between a cluster's nodes a part can be lost while our own connection holds.
            if self._connection.clustered and stored.previous != (batch[-1].sequence if batch else 0):
                return batch, False
            batch.append(stored)
        return batch, ended


async def read_range(
    connection: Connection, stream: str, subject: str, after: int = 0, last: int = MAX_INTEGER
) -> AsyncIterator[Stored]:
    """The subject's messages after one sequence and up to another, or to the end. It subscribes to nothing."""
    batches, ended = Batches(connection, stream, subject), False
    while not ended and after < last:
        batch, ended = await batches.after(after, last - after)
        for stored in batch:
            if (after := stored.sequence) <= last:
                yield stored


async def last(connection: Connection, stream: str, subject: str, patience: float = _PATIENCE_SECONDS) -> Stored | None:
    return await connection.patiently(partial(fetch, connection, stream, {"last_by_subj": subject}), patience)


async def last_sequence(connection: Connection, stream: str, subject: str) -> int:
    stored = await last(connection, stream, subject)
    return stored.sequence if stored else 0


async def manage(connection: Connection, action: str, request: object = None, timeout: float = REQUEST_SECONDS) -> Any:
    """A call to the JetStream API, which only the hub's own account can reach."""
    payload = b"" if request is None else msgspec.json.encode(request)
    answer = msgspec.json.decode((await connection.request(f"$JS.API.{action}", payload, timeout=timeout)).data)
    if error := answer.get("error"):
        kind = Unreachable if error["code"] == 503 else Refused
        raise kind("not_found" if error["code"] == 404 else "jetstream", f"{action}: {error.get('description')}")
    return answer
