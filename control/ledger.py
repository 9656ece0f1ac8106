"""The ledger's records: numbered, signed by the hub, and chained by hash. They are the only authority."""

from typing import Any

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.bus.redaction import original_hash
from squadbus.bus.wire.frames import Frame, Model

RULES_VERSION = 2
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


RECORD_FRAME = msgspec.json.Decoder(Frame[LedgerRecord])


def record_hash(wire: bytes) -> str:
    return original_hash(wire)


def check_follows(record: LedgerRecord, number: int, previous: str) -> None:
    if record.number != number + 1 or record.previous != previous:
        raise Refused(
            "ledger_damaged",
            f"Ledger record {record.number} does not follow record {number}. Restore the squad from a backup.",
        )
