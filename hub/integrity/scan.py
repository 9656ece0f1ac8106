"""Reads every stream, to find frames that are gone. nats-server withholds any frame that fails its checksum."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from squadbus.base.errors import Refused
from squadbus.bus.directory import Member
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import Stored
from squadbus.bus.redaction import read_stream
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust, now_ms
from squadbus.bus.wire.notes import NOTE_FRAME
from squadbus.control.audit.gaps import SUBJECTS, Gaps, Missing, without
from squadbus.control.ledger import RECORD_FRAME
from squadbus.hub.extents import extents
from squadbus.hub.integrity.known import is_held

_ACCOUNTS = subjects.NOTES, subjects.LEDGER  # read last, since they explain what went while the others were read
_SLICE_SECONDS = 0.05
_NAMES = {
    subjects.LEDGER: ("ledger record", ""),
    subjects.CHANNELS: ("frame", " of channel mail"),
    subjects.NOTES: ("frame", " of notes"),
    subjects.LINKS: ("frame", " of mail to linked squads"),
    subjects.FILES: ("piece", " of attached files"),
}


class Losses(NamedTuple):
    losses: list[Missing]  # that have not been repaired
    unnoticed: list[Missing]  # the part of them that nobody has been told of


async def find_losses(connection: Connection, trust: Trust, rest: float = 0) -> Losses:
    """`rest` is how many times as long as it works it pauses."""
    gaps, due = Gaps(), time.monotonic() + _SLICE_SECONDS
    stored = await extents(connection, also=[subjects.FILES])
    for stream in (*(name for name in stored if name not in _ACCOUNTS), *_ACCOUNTS):
        if stream in _ACCOUNTS:
            stored = await extents(connection)
        last = stored[stream].last if stream in stored else 0
        async for found in read_stream(connection, trust, stream, 0, last):
            gaps.frame(stream, found.stored.sequence, found.microseconds // 1000)
            with suppress(Refused):  # readers drop what the hub did not sign
                _take_account(gaps, trust, found.stored)
            if rest and time.monotonic() > due:
                await asyncio.sleep(rest * _SLICE_SECONDS)
                due = time.monotonic() + _SLICE_SECONDS
        gaps.end(stream, last)
    losses = [
        loss for suspect in gaps.account(now_ms())[0] if (loss := await _confirm(connection, gaps, suspect)).spans
    ]
    return Losses(losses, [part for part in map(gaps.unnoticed, losses) if part.spans])


def _take_account(gaps: Gaps, trust: Trust, stored: Stored) -> None:
    if stored.subject in SUBJECTS:
        for item in trust.open(stored.data, stored.subject, NOTE_FRAME, stored.vouched)[0].items:
            gaps.note(stored.subject, item.body.data)
    elif stored.subject == subjects.LEDGER_RECORD and b'"retention"' in stored.data:
        gaps.record(trust.open(stored.data, stored.subject, RECORD_FRAME, stored.vouched)[0].items[0].body, stored.time)


async def _confirm(connection: Connection, gaps: Gaps, suspect: Missing) -> Missing:
    """A frame may have been redacted meanwhile, or be missing only from the replica that answered."""
    found = []
    for first, last in gaps.unnoticed(suspect).spans:
        for sequence in range(first, last + 1):
            if not await is_held(connection, suspect.stream, sequence):
                break
            found.append((sequence, sequence))
    return Missing(suspect.stream, without(suspect.spans, found))


def describe(loss: Missing, members: Mapping[str, Member]) -> str:
    """Such as "2 frames of bob's inbox (7 to 8)"."""
    owners = (name for name, member in members.items() if subjects.inbox_stream(member.id) == loss.stream)
    unit, of = _NAMES.get(loss.stream) or ("frame", f" of {next(owners, 'a former member')}'s inbox")
    spans = [str(first) if first == last else f"{first} to {last}" for first, last in loss.spans[:5]]
    return f"{loss.frames:,} {unit}{'s' * (loss.frames > 1)}{of} ({', '.join(spans + ['...'] * (len(loss.spans) > 5))})"
