"""What takes the place of a frame that was erased because it held a secret.

A signature cannot outlive the bytes that it covers. So the hub checks the frame one last time, masks the secret, and
vouches for the result under its own signature: once as a stand-in for history, and again as mail if any was unread.
"""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec
from msgspec import Raw

from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import stream_state
from squadbus.bus.nats.streams import Stored
from squadbus.bus.wire.frames import Count, Frame, Model, Trust
from squadbus.bus.wire.mail import Mail
from squadbus.identity.certificates import Signer
from squadbus.identity.names import HUB

STREAM = "REDACTIONS"
SUBJECTS = "redaction.>"
MASK = "*"
_UNSIGNED = b'["redacted-'  # the original's hash follows, where its signature was


class StandIn(Model, frozen=True):
    stream: str
    sequence: Count
    subject: str
    microseconds: Count  # when the original was stored
    frame: Raw = Raw(b"null")  # null if the original did not verify either

    def as_stored(self) -> Stored:
        headers = f"NATS/1.0\r\nNats-Time-Stamp: {streams.timestamp(self.microseconds)}\r\n\r\n".encode()
        return Stored(self.sequence, self.subject, bytes(self.frame), headers, vouched=True)


class Reissue(Model, frozen=True):
    """Unread mail of an erased frame. It rides in the `ext` of a hub's message whose text is the masked frame."""

    subject: str
    unread: list[tuple[Count, tuple[str, ...]]]  # an item's index, and who has yet to be shown it


class Found(NamedTuple):
    microseconds: int
    stream: str
    stored: Stored
    stand_in: bytes | None = None  # the hub's frame that vouches for `stored`, if that was redacted

    @property
    def redacted(self) -> bool:
        return self.stand_in is not None


STAND_IN_FRAME = msgspec.json.Decoder(Frame[StandIn])


def stand_in_subject(stream: str, sequence: int | str) -> str:
    return f"redaction.{stream}.{sequence}.{HUB}"


def is_masked(wire: bytes) -> bool:
    return wire.startswith(_UNSIGNED)


def original_hash(wire: bytes) -> str:
    """The SHA-256 of a frame as it was signed, which is what keeps the ledger's chain whole."""
    return wire[len(_UNSIGNED) :][:64].decode() if is_masked(wire) else hashlib.sha256(wire).hexdigest()


def unsigned(body: bytes, original: bytes) -> bytes:
    """The signature goes too: with it, a guess at the secret could be checked."""
    return b'%s%s%s",%s]' % (_UNSIGNED, original_hash(original).encode(), b"A" * 13, body)


def open_stand_in(trust: Trust, wire: bytes, stream: str, sequence: int) -> StandIn:
    return trust.open(wire, stand_in_subject(stream, sequence), STAND_IN_FRAME)[0].items[0].body


async def fetch_stand_in(connection: Connection, stream: str, sequence: int) -> Stored | None:
    return await streams.last(connection, STREAM, stand_in_subject(stream, sequence))


async def read_stream(connection: Connection, trust: Trust, stream: str, after: int, last: int) -> AsyncIterator[Found]:
    """The frames after one sequence and up to another. One that was redacted comes as its stand-in."""
    redacted: list[int] | None = None
    frames = streams.read_range(connection, stream, ">", after, last)
    while after < last:
        stored = await anext(frames, None)
        sequence = stored.sequence if stored else last + 1
        if sequence > after + 1:
            redacted = await _redacted_in(connection, stream) if redacted is None else redacted
            for erased in redacted[bisect_right(redacted, after) : bisect_left(redacted, sequence)]:
                if vouching := await fetch_stand_in(connection, stream, erased):
                    stand_in = open_stand_in(trust, vouching.data, stream, erased)
                    yield Found(stand_in.microseconds, stream, stand_in.as_stored(), vouching.data)
        if stored:
            yield Found(stored.microseconds, stream, stored)
        after = sequence


async def _redacted_in(connection: Connection, stream: str) -> list[int]:
    state = await stream_state(connection, STREAM, stand_in_subject(stream, "*"))
    return sorted(int(subject.split(".")[2]) for subject in state.get("subjects", ()))


def reissue_in(frame: Frame[Mail], signer: Signer, trust: Trust) -> tuple[Reissue, bytes] | None:
    """If this frame carries another: what is unread of that, and its masked bytes."""
    if signer.role != "hub" or signer.squad != trust.squad or not frame.items:
        return None
    item = frame.items[0]
    if item.ext is None or "reissue" not in item.ext:
        return None
    return msgspec.convert(item.ext["reissue"], Reissue), item.body.text.encode()
