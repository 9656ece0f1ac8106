"""Deletes what has outlived the retention that an operator set. Without one, nothing is ever deleted."""

import asyncio
import logging
import time

from squadbus.base.errors import SquadbusError
from squadbus.bus.files import FILES, chunk_subject
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.subjects import ANY
from squadbus.control.core.state import State
from squadbus.control.rows import Member
from squadbus.control.storage_state import Retention, upkeep_of

log = logging.getLogger(__name__)

_DAY_MS = 86_400_000
_SWEEP_SECONDS = 600
_LOOK_SECONDS = 0.5
_PURGE_SECONDS = 120


async def keep_retention(connection: Connection, state: State) -> None:
    """Sweeps now and then, and as soon as the setting changes."""
    swept, due = Retention(), 0.0
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        retention = upkeep_of(state).retention
        if retention != swept or time.monotonic() > due:
            swept, due = retention, time.monotonic() + _SWEEP_SECONDS
            try:
                await sweep(connection, list(state.open(Member)), retention, now_ms())
            except SquadbusError as error:
                log.warning("Old mail and files could not be deleted this time: %s", error)


async def sweep(connection: Connection, member_ids: list[str], retention: Retention, now: int) -> None:
    if retention.file_days is not None:
        await _expire(connection, FILES, chunk_subject(ANY, ANY, ANY), now - retention.file_days * _DAY_MS)
    if retention.mail_days is not None:
        cutoff = now - retention.mail_days * _DAY_MS
        await _expire(connection, subjects.CHANNELS, subjects.channel(ANY, ANY), cutoff)
        for member_id in member_ids:
            await _expire_inbox(connection, member_id, cutoff)


async def _expire_inbox(connection: Connection, member_id: str, cutoff: float) -> None:
    """A stream's own age limit would also take each agent's last cursor, and its channels with it."""
    stream = subjects.inbox_stream(member_id)
    first_kept = await _expire(connection, stream, subjects.mail(member_id, ANY, ANY), cutoff)
    cursors = {"subjects_filter": subjects.seen(member_id, ANY, "cursor")}
    info = await streams.manage(connection, f"STREAM.INFO.{stream}", cursors)
    for subject, count in info["state"].get("subjects", {}).items():
        if count > 1:
            latest = await streams.last_sequence(connection, stream, subject)
            await _purge(connection, stream, subject, min(first_kept, latest))


async def _expire(connection: Connection, stream: str, subject: str, cutoff: float) -> int:
    first_kept = await _first_since(connection, stream, cutoff)
    await _purge(connection, stream, subject, first_kept)
    return first_kept


async def _first_since(connection: Connection, stream: str, cutoff: float) -> int:
    state = (await streams.manage(connection, f"STREAM.INFO.{stream}"))["state"]
    low: int = max(state["first_seq"], 1)
    high: int = state["last_seq"] + 1
    while low < high:
        middle = (low + high) // 2
        stored = await streams.fetch(connection, stream, {"seq": middle, "next_by_subj": ">"})
        if stored is not None and stored.time < cutoff:
            low = middle + 1
        else:
            high = middle
    return low


async def _purge(connection: Connection, stream: str, subject: str, before: int) -> None:
    if before > 1:  # the server takes 0 or 1 to mean everything
        request = {"filter": subject, "seq": before}
        await streams.manage(connection, f"STREAM.PURGE.{stream}", request, timeout=_PURGE_SECONDS)
