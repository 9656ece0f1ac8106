"""How far each stream reached when the hub last looked. A stream that now ends earlier has lost its newest frames."""

import asyncio
from contextlib import suppress

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.bus import redaction
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import stream_names, stream_state
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, now_ms
from squadbus.control.audit.gaps import Missing
from squadbus.hub.extents import BEYOND_HISTORY, Extent, extents
from squadbus.hub.folder import HubFolder
from squadbus.hub.history.erasure import delete_database
from squadbus.hub.setup.stream_layout import ensure_streams, inbox_stream, shared_streams
from squadbus.identity.names import HUB

_FILLERS_AT_ONCE = 100
_ELECTION_SECONDS = 10


class KnownEnds(msgspec.Struct):
    restored: int = 0  # the streams begin anew with each restore
    ends: dict[str, Extent] = {}

    @classmethod
    def load(cls, folder: HubFolder) -> "KnownEnds":
        """One that is missing or damaged knows nothing, and so claims no loss."""
        try:
            return read_json(folder.known_streams, cls) if folder.known_streams.exists() else cls()
        except Refused as refusal:
            if refusal.code != "damaged_file":
                raise
            return cls()

    def save(self, folder: HubFolder) -> None:
        with suppress(OSError):  # on a full disk, what was known before is still true
            write_json(folder.known_streams, self)

    def learn(self, present: dict[str, Extent]) -> bool:
        newer = {name: end for name, end in present.items() if name not in self.ends or end.last > self.ends[name].last}
        self.ends |= newer
        return bool(newer)

    def is_ahead_of(self, present: dict[str, Extent]) -> bool:
        ends = ((end, present.get(name)) for name, end in self.ends.items() if name != subjects.DIRECTORY)
        return any(now is None or now.last < end.last for end, now in ends)

    async def losses(self, connection: Connection) -> list[Missing]:
        present = await all_extents(connection)
        if connection.clustered:  # a stream with no leader is not listed, and one node's loss is not the stream's
            if self.is_ahead_of(present):
                await asyncio.sleep(_ELECTION_SECONDS)
                present = await all_extents(connection)
            names = await stream_names(connection)
            present |= {name: self.ends[name] for name in names if name in self.ends and name not in present}
        losses = []
        for name, end in self.ends.items():
            kept = min(end.last, present[name].last if name in present else 0)
            if not connection.clustered:
                kept = await _before_reuse(connection, name, kept, end)
            if kept < end.last and name != subjects.DIRECTORY:
                losses.append(Missing(name, [(kept + 1, end.last)]))
        return losses


async def all_extents(connection: Connection) -> dict[str, Extent]:
    return await extents(connection, also=BEYOND_HISTORY)


async def _before_reuse(connection: Connection, stream: str, sequence: int, known: Extent) -> int:
    """Members may have written to a stream that was cut short before anybody noticed."""
    while sequence and known.last_stored and (stored := await streams.fetch(connection, stream, {"seq": sequence})):
        if stored.microseconds <= known.last_stored + 1:
            break
        sequence -= 1
    return sequence


async def move_end_past(connection: Connection, author: Author, stream: str, last: int) -> None:
    """Readers have stored positions up to there, and would pass over new frames that took those sequences."""
    member_id = stream.removeprefix(subjects.inbox_stream(""))
    await ensure_streams(connection, shared_streams() if member_id == stream else [inbox_stream(member_id)])
    state = await stream_state(connection, stream)
    if state["last_seq"] < last and not state["messages"]:
        await streams.manage(connection, f"STREAM.PURGE.{stream}", {"seq": last + 1})
        return
    subject = {
        subjects.CHANNELS: subjects.channel("lost", HUB),
        subjects.NOTES: subjects.note("lost", HUB),
        subjects.LINKS: subjects.across("lost", subjects.mail(HUB, "lost", HUB)),
        subjects.FILES: subjects.chunk("lost", 0, HUB),
    }.get(stream, subjects.mail(member_id, "lost", HUB))
    empty, reached = author.seal(subject, []), state["last_seq"]
    while reached < last:
        count = min(last - reached, _FILLERS_AT_ONCE)
        reached = max(await asyncio.gather(*(streams.store(connection, subject, empty) for _ in range(count))))


async def check_before_serving(folder: HubFolder, connection: Connection) -> None:
    """For a controller. The ledger must be as long as it was; a damaged directory is built again from it."""
    # What a standby knows may be older than a restore.
    known = KnownEnds() if folder.settings.standby else KnownEnds.load(folder)
    await require_ledgers_end(connection, known.ends[subjects.LEDGER].last if subjects.LEDGER in known.ends else 0)
    if (directory := known.ends.get(subjects.DIRECTORY)) and not connection.clustered:
        entries = streams.read_range(connection, subjects.DIRECTORY, ">")
        if len({stored.subject async for stored in entries}) < directory.frames:
            delete_database(folder.indexes / "control.sqlite")  # so that the replay writes every name again
            await empty_directory(connection)


async def require_ledgers_end(connection: Connection, once_had: int = 0) -> None:
    """Carrying on from an earlier record would quietly undo acknowledged work, so a person must decide."""
    last = max(once_had, (await stream_state(connection, subjects.LEDGER))["last_seq"])
    if last and not await is_held(connection, subjects.LEDGER, last):
        message = f"The ledger has lost its newest record, number {last:,}."
        raise Refused("ledger_damaged", f"{message} Run `squadbus repair`, or restore a backup.")


async def is_held(connection: Connection, stream: str, sequence: int) -> bool:
    """Or stood in for."""
    held = await streams.fetch_expected(connection, stream, {"seq": sequence})
    return bool(held or await redaction.fetch_stand_in(connection, stream, sequence))


async def empty_directory(connection: Connection) -> None:
    """A running client ignores an entry that is not later than its last, so the new ones are numbered by the clock."""
    await streams.manage(connection, f"STREAM.PURGE.{subjects.DIRECTORY}", {"seq": now_ms() * 1000})
