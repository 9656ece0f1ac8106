"""Storing and fetching single messages in JetStream."""

import time
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.bus.nats.connection import REQUEST_SECONDS, Connection, Received
from squadbus.bus.nats.leader_reads import ask_leader
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Body, Frame, Trust
from squadbus.bus.wire.limits import disk_full
from squadbus.identity.certificates import Signer

_CONFLICTS = (10071, 10164)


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
        """The sequence of the message before this one on its subject. Only live messages carry it."""
        return int(_header(self.headers, b"\nNats-Last-Sequence: "))

    @property
    def time(self) -> int:
        """When the server stored it, in milliseconds. Unlike a signed time, it cannot be backdated."""
        return int(datetime.fromisoformat(_header(self.headers, b"\nNats-Time-Stamp: ").decode()).timestamp() * 1000)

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
    answer = _decode_answer((await connection.request(subject, wire, headers)).data)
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
    if stored is None and not received.headers.startswith(b"NATS/1.0 404"):
        raise connection.unreachable()
    return stored


async def last(connection: Connection, stream: str, subject: str, patience: float = 10.0) -> Stored | None:
    deadline = time.monotonic() + patience
    while True:
        try:
            return await fetch(connection, stream, {"last_by_subj": subject})
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            await connection.before_retry()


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
