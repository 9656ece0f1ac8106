"""The ledger's records: numbered, signed by the hub, and chained by hash. They are the only authority."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.bus.redaction import original_hash
from squadbus.bus.wire.frames import Frame, Model

RULES_VERSION = 2
REPAIRED = 0  # the version of a record that `squadbus repair` wrote in place of a lost one
NO_PREVIOUS = "0" * 64


class Event(Model, frozen=True):
    """One change to one row. Applying events needs no rules, so a record outlives the rules that wrote it."""

    kind: str
    table: str
    key: str
    fields: dict[str, Any] | None = None  # those that change; None removes the row
    tell: tuple[str, ...] = ()  # who gets a notice: addresses, or "capability:NAME"
    text: str = ""
    readers: tuple[str, ...] = ()  # the ids of the members that history shows it to; with none, the whole squad


class Receipt(Model, frozen=True):
    digest: str  # of the command's content, without its time or expiry
    result: Raw = Raw(b"null")
    code: str | None = None
    message: str = ""


class Entry(Model, frozen=True):
    """One command or outside input, and what was decided."""

    by: str
    receipt: Receipt
    events: tuple[Event, ...] = ()
    key: str | None = None  # the sender and its request id
    call: tuple[int, int] | None = None  # which of the record's frames holds the command, and which item
    input: Raw = Raw(b"null")
    cause: str | None = None


class LedgerRecord(Model, frozen=True):
    number: int
    previous: str  # the hash of the record before
    time: int
    rules: int
    locks_up: bool
    told: int  # every notice up to this record has been stored in its inbox
    frames: list[Raw]
    entries: list[Entry]


class Position(msgspec.Struct):
    """How far into the ledger a reader has come."""

    number: int = 0
    hash: str = NO_PREVIOUS
    sequence: int = 0
    time: int = 0
    told: int = 0
    told_sequence: int = 0
    counters: tuple[int, int] = (0, 0)
    open_rows: int = 0
    last_event: str = ""  # its id in history
    bytes_read: int = 0
    next_checkpoint: int = 0  # when `bytes_read` has come this far
    clock: tuple[str, int] | None = None  # the boot in which we wrote the last record, and its `WallClock.offset`


class _Rules(msgspec.Struct):
    rules: int


class _Item(msgspec.Struct):
    body: _Rules


class _Envelope(msgspec.Struct):
    """The one path into a record that every version keeps."""

    items: tuple[_Item]


def check_version(wire: bytes) -> None:
    """For a record that cannot be read: it may be too new, and not damaged."""
    with suppress(ValueError):
        require_known_rules(msgspec.json.decode(wire, type=tuple[str, _Envelope])[1].items[0].body.rules)


def require_known_rules(version: int) -> None:
    if version > RULES_VERSION:
        message = f"The ledger has version {version} of the rules, and this squadbus knows {RULES_VERSION}."
        raise Refused("ledger_too_new", f"{message} Upgrade squadbus here.")


RECORD_FRAME = msgspec.json.Decoder(Frame[LedgerRecord])


def record_hash(wire: bytes) -> str:
    return original_hash(wire)


def check_follows(record: LedgerRecord, number: int, previous: str) -> None:
    require_known_rules(record.rules)
    if record.number != number + 1 or record.previous != previous:
        raise Refused(
            "ledger_damaged",
            f"Ledger record {record.number} does not follow {number}. Run `squadbus repair`, or restore a backup.",
        )
