"""History as JSON lines that verify offline: each stored frame, and before each page of them the hub's seal.

A frame's own signature does not cover its place or the time at which it was stored. The seal does.
"""

import hashlib

import msgspec
from msgspec import Raw

from squadbus.bus.wire.frames import Count, Frame, Label, Model
from squadbus.bus.wire.history import HistoryAction
from squadbus.identity.names import HUB

VERSION = 1
SEAL_SUBJECT = f"export.{HUB}"
REFUSALS_SUBJECT = f"note.refused.{HUB}"
EXPIRED_SUBJECT = f"note.expired.{HUB}"

Place = tuple[str, Count]  # a stream, and a sequence in it
BEGINNING: Place = ("", 0)


class Kept(Model, frozen=True, tag="frame", tag_field="line"):
    stream: str
    sequence: Count
    time: Count
    subject: str
    frame: Raw = Raw(b"null")  # for a frame that was redacted, the hub's stand-in
    junk: bytes | None = None  # what was stored, if it is not a line of JSON
    redacted: bool = False


class Sealed(Model, frozen=True, tag="seal", tag_field="line"):
    frame: Raw


class Seal(Model, frozen=True):
    version: int
    until: Count  # the export holds what was stored up to this microsecond
    after: Place
    through: Place
    lines: list[tuple[str, Count, str]]  # each one's place and digest
    ends: dict[str, Count]  # the streams that this page finishes, and the last sequence that each should have
    last: bool


class ExportPage(Model, frozen=True):
    lines: list[Raw]
    until: Count
    through: Place | None  # None on the last page
    frames_left: Count


class Export(HistoryAction[ExportPage], frozen=True, tag="export"):
    """The next page of everything stored. For operators and auditors, in person."""

    after: tuple[Label, Count] | None = None
    until: Count | None = None


LINE = msgspec.json.Decoder(Kept | Sealed)
SEAL_FRAME = msgspec.json.Decoder(Frame[Seal])


def refusal_mark(stream: str, sequence: int, wire: bytes) -> str:
    """How the hub's note names a frame that was already invalid when it came, and so was not altered later."""
    return f"{stream} {sequence} {digest(wire)}"


def digest(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()[:32]
