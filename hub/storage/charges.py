"""Whose account a stored frame is charged to."""

from collections.abc import Iterator

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.files import SENDER_HEADER
from squadbus.bus.nats.streams import Stored
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust
from squadbus.control.budgets import account_of
from squadbus.control.ledger import RECORD_FRAME
from squadbus.identity.names import HUB

_RECORD_BYTES = 30  # what nats-server stores beside a message and its subject


class _Envelope(msgspec.Struct):
    sender: str


_read_envelope = msgspec.json.Decoder(tuple[str, _Envelope]).decode


def size_of(stored: Stored) -> int:
    return len(stored.data) + len(stored.subject) + _RECORD_BYTES


def sender_of(stored: Stored) -> str:
    """The server vouches for the member. The agent is by that member's word, which moves costs only within it."""
    is_chunk = stored.subject.startswith("file.")
    try:
        address = stored.header(SENDER_HEADER) if is_chunk else _read_envelope(stored.data)[1].sender
    except (ValueError, RecursionError):
        address = ""
    return account_of(stored.subject.rpartition(".")[2], address.partition("/")[2][:48])


def charges(stored: Stored, trust: Trust) -> Iterator[tuple[str, int]]:
    """A ledger record is shared among those whose commands it holds, by the size of what each changed."""
    if stored.subject != subjects.LEDGER_RECORD:
        yield sender_of(stored), size_of(stored)
        return
    try:  # the controller checks the signature
        entries = trust.open(stored.data, stored.subject, RECORD_FRAME, vouched=True)[0].items[0].body.entries
    except Refused:
        return
    weights = [len(msgspec.json.encode(entry)) for entry in entries] if len(entries) > 1 else [1] * len(entries)
    scale = size_of(stored) / (sum(weights) or 1)
    for entry, weight in zip(entries, weights, strict=True):
        member_id, _, agent = (entry.key or HUB).partition(" ")[0].partition("/")
        yield account_of(member_id, agent), round(weight * scale)
