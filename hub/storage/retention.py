"""Deletes what has outlived the retention that an operator set. Without one, nothing is ever deleted."""

import logging
import time

from squadbus.base.errors import SquadbusError
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import stream_state
from squadbus.bus.wire import subjects
from squadbus.bus.wire.export import EXPIRED_SUBJECT
from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.notes import Note
from squadbus.bus.wire.subjects import ANY
from squadbus.control.storage_state import Retention
from squadbus.hub.alerts import Announcer

log = logging.getLogger(__name__)

_DAY_MS = 86_400_000
_SWEEP_SECONDS = 3600
_RETRY_SECONDS = 30
_PURGE_SECONDS = 120


class Schedule:
    """A sweep is due at a start, every hour, and as soon as the setting changes.

    A clock that is suddenly more than a day ahead may be wrong, so it gets an hour in which to be corrected.
    """

    def __init__(self, retention: Retention, last_seen: int) -> None:
        self._retention, self._last_seen, self._due = retention, last_seen, 0.0

    def is_due(self, retention: Retention, now: int, monotonic: float) -> bool:
        if now - self._last_seen > _DAY_MS:
            self._due = monotonic + _SWEEP_SECONDS
        self._last_seen = now
        if retention == self._retention and monotonic < self._due:
            return False
        self._retention, self._due = retention, monotonic + _SWEEP_SECONDS
        return retention != Retention()

    async def sweep(self, connection: Connection, announcer: Announcer, member_ids: list[str]) -> None:
        try:
            await sweep(connection, announcer, member_ids, self._retention, now_ms())
        except SquadbusError as error:
            log.warning("Old mail and files could not be deleted this time: %s", error)
            self._due = time.monotonic() + _RETRY_SECONDS


async def sweep(
    connection: Connection, announcer: Announcer, member_ids: list[str], retention: Retention, now: int
) -> None:
    if retention.file_days is not None:
        kept = await _first_kept(connection, subjects.FILES, ">", now - retention.file_days * _DAY_MS)
        await _purge(connection, subjects.FILES, ">", kept)
    if retention.mail_days is None:
        return
    cutoff = round(now - retention.mail_days * _DAY_MS)
    places = [(subjects.CHANNELS, ">"), (subjects.LINKS, ">")]
    places += [(subjects.inbox_stream(id), subjects.mail(id, ANY, ANY)) for id in member_ids]
    expired = [(*place, kept) for place in places if (kept := await _first_kept(connection, *place, cutoff))]
    if expired:  # by this note, history knows to clear that mail from its index
        await announcer.store(EXPIRED_SUBJECT, Note("Old mail has expired", data={"before": cutoff}))
    for stream, subject, kept in expired:
        await _purge(connection, stream, subject, kept)
    for member_id in member_ids:
        await _expire_cursors(connection, member_id, cutoff)


async def _expire_cursors(connection: Connection, member_id: str, cutoff: float) -> None:
    """A stream's own age limit would also take each agent's last cursor, and its channels with it."""
    stream, cursors = subjects.inbox_stream(member_id), subjects.seen(member_id, ANY, "cursor")
    if kept := await _first_kept(connection, stream, cursors, cutoff):
        for subject, count in (await stream_state(connection, stream, cursors)).get("subjects", {}).items():
            if count > 1:
                latest = await streams.last_sequence(connection, stream, subject)
                await _purge(connection, stream, subject, min(kept, latest))


async def _first_kept(connection: Connection, stream: str, subject: str, cutoff: float) -> int:
    """0 if nothing has expired. It reads in order: a clock that was once wrong would mislead a binary search."""
    kept = 0
    async for stored in streams.read_range(connection, stream, subject):
        if stored.time < cutoff:
            kept = stored.sequence + 1
        elif stored.time <= now_ms():
            break
    return kept


async def _purge(connection: Connection, stream: str, subject: str, before: int) -> None:
    if before > 1:  # the server takes 0 or 1 to mean everything
        request = {"filter": subject, "seq": before}
        await streams.manage(connection, f"STREAM.PURGE.{stream}", request, timeout=_PURGE_SECONDS)
