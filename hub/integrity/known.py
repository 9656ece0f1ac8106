"""How far each stream reached when the hub last looked. A stream that now ends earlier has lost its newest frames."""

import asyncio
from contextlib import suppress

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.bus import redaction
from squadbus.bus.files import FILES
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, now_ms
from squadbus.control.audit.gaps import Missing
from squadbus.hub.folder import HubFolder
from squadbus.hub.history.erasure import delete_database
from squadbus.hub.history.sources import Extent, extents
from squadbus.hub.setup.stream_layout import ensure_streams, inbox_stream, shared_streams
from squadbus.identity.names import HUB

_FILLERS_AT_ONCE = 100
_ELECTION_SECONDS = 10


class Known(msgspec.Struct):
    restored: int = 0  # the streams begin anew with each restore
    ends: dict[str, Extent] = {}

    @classmethod
    def load(cls, folder: HubFolder) -> "Known":
        """One that is missing or damaged knows nothing, and so claims no loss."""
        try:
            return read_json(folder.known_streams, cls)
        except (FileNotFoundError, Refused) as error:
            if isinstance(error, Refused) and error.code != "damaged_file":
                raise
            return cls()

    def save(self, folder: HubFolder) -> None:
        with suppress(OSError):  # on a full disk, what was known before is still true
            write_json(folder.known_streams, self)

    def learn(self, present: dict[str, Extent]) -> bool:
        newer = {name: end for name, end in present.items() if end.last > self._last(name)}
        self.ends |= newer
        return bool(newer)

    def is_ahead_of(self, present: dict[str, Extent]) -> bool:
        ends = ((end, present.get(name)) for name, end in self.ends.items() if name != subjects.DIRECTORY)
        return any(now is None or now.last < end.last for end, now in ends)

    async def losses(self, connection: Connection) -> list[Missing]:
        present = await look(connection)
        if connection.clustered:  # a stream with no leader is not listed, and one node's loss is not the stream's
            if self.is_ahead_of(present):
                await asyncio.sleep(_ELECTION_SECONDS)
                present = await look(connection)
            names = (await streams.manage(connection, "STREAM.NAMES"))["streams"] or ()
            present |= {name: self.ends[name] for name in names if name in self.ends and name not in present}
        losses = []
        for name, end in self.ends.items():
            kept = min(end.last, present[name].last if name in present else 0)
            if not connection.clustered:
                kept = await _before_reuse(connection, name, kept, end)
            if kept < end.last and name != subjects.DIRECTORY:
                losses.append(Missing(name, [(kept + 1, end.last)]))
        return losses

    def _last(self, stream: str) -> int:
        return self.ends[stream].last if stream in self.ends else 0


async def look(connection: Connection) -> dict[str, Extent]:
    return await extents(connection, also=(FILES, subjects.DIRECTORY))


async def _before_reuse(connection: Connection, stream: str, sequence: int, known: Extent) -> int:
    """Members may have written to a stream that was cut short before anybody noticed."""
    while sequence and known.last_stored and (stored := await streams.fetch(connection, stream, {"seq": sequence})):
        if stored.microseconds <= known.last_stored + 1 or (sequence := sequence - 1) == 0:
            break
    return sequence


async def move_end_past(connection: Connection, author: Author, stream: str, last: int) -> None:
    """Readers have stored positions up to there, and would pass over new frames that took those sequences."""
    member_id = stream.removeprefix(subjects.inbox_stream(""))
    await ensure_streams(connection, shared_streams() if member_id == stream else [inbox_stream(member_id)])
    state = (await streams.manage(connection, f"STREAM.INFO.{stream}"))["state"]
    if state["last_seq"] < last and not state["messages"]:
        await streams.manage(connection, f"STREAM.PURGE.{stream}", {"seq": last + 1})
        return
    subject = {
        subjects.CHANNELS: subjects.channel("lost", HUB),
        subjects.NOTES: subjects.note("lost", HUB),
        subjects.LINKS: subjects.across("lost", subjects.mail(HUB, "lost", HUB)),
        FILES: f"file.lost.0.{HUB}",
    }.get(stream, subjects.mail(member_id, "lost", HUB))
    empty, reached = author.seal(subject, []), state["last_seq"]
    while reached < last:
        count = min(last - reached, _FILLERS_AT_ONCE)
        reached = max(await asyncio.gather(*(streams.store(connection, subject, empty) for _ in range(count))))


async def check_before_serving(folder: HubFolder, connection: Connection) -> None:
    """For a controller. The ledger must be as long as it was; a damaged directory is built again from it."""
    known = Known() if folder.settings.standby else Known.load(folder)  # a standby's may be older than a restore
    await require_ledgers_end(connection, known.ends[subjects.LEDGER].last if subjects.LEDGER in known.ends else 0)
    if (directory := known.ends.get(subjects.DIRECTORY)) and not connection.clustered:
        entries = streams.read_range(connection, subjects.DIRECTORY, ">")
        if len({stored.subject async for stored in entries}) < directory.frames:
            delete_database(folder.indexes / "control.sqlite")  # so that the replay writes every name again
            await empty_directory(connection)


async def require_ledgers_end(connection: Connection, once_had: int = 0) -> None:
    """Carrying on from an earlier record would quietly undo acknowledged work, so a person must decide."""
    last = max(once_had, (await streams.manage(connection, f"STREAM.INFO.{subjects.LEDGER}"))["state"]["last_seq"])
    if last and not await is_held(connection, subjects.LEDGER, last):
        message = f"The ledger has lost its newest record, number {last:,}."
        raise Refused("ledger_damaged", f"{message} Run `squadbus repair`, or restore a backup.")


async def is_held(connection: Connection, stream: str, sequence: int) -> bool:
    """Or stood in for."""
    held = await streams.fetch(connection, stream, {"seq": sequence})
    return bool(held or await redaction.fetch_stand_in(connection, stream, sequence))


async def empty_directory(connection: Connection) -> None:
    """A running client ignores an entry that is not later than its last, so the new ones are numbered by the clock."""
    await streams.manage(connection, f"STREAM.PURGE.{subjects.DIRECTORY}", {"seq": now_ms() * 1000})
