"""Keeps the index up with the streams, a slice of time at once, so that its caller decides how hard it works.

It asks for frames and subscribes to none, so it costs the bus nothing while it rests.
"""

import heapq
import time
from collections.abc import AsyncIterator, Mapping

from squadbus.bus.directory import Directory
from squadbus.bus.nats.connection import Connection
from squadbus.bus.redaction import Found, read_stream
from squadbus.bus.wire.export import REFUSALS_SUBJECT
from squadbus.bus.wire.frames import Trust
from squadbus.bus.wire.notes import Note
from squadbus.hub.alerts import Announcer
from squadbus.hub.extents import BEYOND_HISTORY, Extent, extents
from squadbus.hub.history.index import Index
from squadbus.hub.history.intake import Intake

_REFUSALS_PER_NOTE = 2000
_SLICE_BYTES = 1024 * 1024  # saving takes far longer than reading, and the disk can fill up meanwhile


class Indexer:
    def __init__(
        self, connection: Connection, announcer: Announcer, trust: Trust, directory: Directory, index: Index
    ) -> None:
        self.extents: dict[str, Extent] = {}
        self.bytes_taken = 0
        self._connection, self._trust, self._index = connection, trust, index
        self._announcer, self._directory = announcer, directory
        self._intake = Intake(index, trust)
        self._pass: AsyncIterator[Found] | None = None
        self._looked_at = self._pass_began = self._whole_until = float("-inf")
        self._reached = 0  # when the last frame taken in was stored, in microseconds

    @property
    def working(self) -> bool:
        return self._pass is not None

    @property
    def frames_behind(self) -> int:
        reached = self._index.progress.sequences
        return sum(max(0, end.last - reached.get(name, 0)) for name, end in self.extents.items())

    @property
    def seconds_behind(self) -> float:
        latest = max((extent.last_stored for extent in self.extents.values()), default=0)
        return (latest - self._reached) / 1_000_000 if self.working else 0

    def has_all_from(self, moment: float) -> bool:
        """Whether the index holds everything stored before this reading of the monotonic clock."""
        return moment <= self._whole_until

    async def look(self) -> dict[str, Extent]:
        """Returns the extents of the streams that history is not made of, too."""
        began, present = time.monotonic(), await extents(self._connection, also=BEYOND_HISTORY)
        self.extents = {name: end for name, end in present.items() if name not in BEYOND_HISTORY}
        self._looked_at = began
        return present

    async def begin(self) -> None:
        """Starts a pass that takes in everything stored before the latest look."""
        self._pass_began = self._looked_at
        if self.frames_behind:
            due = self.extents
            await self._directory.refresh()  # it now has every link and revocation that those frames need
            self._pass = self._read(due)
        else:
            self._whole_until = self._pass_began

    async def work(self, seconds: float, most_bytes: float) -> None:
        if self._pass is None:
            return
        deadline, enough = time.monotonic() + seconds, self.bytes_taken + min(most_bytes, _SLICE_BYTES)
        async for found in self._pass:
            self._intake.take(found)
            self._reached = found.microseconds
            self.bytes_taken += len(found.stored.data)
            if time.monotonic() > deadline or self.bytes_taken > enough:
                break
        else:
            self._pass = None
        await self._record_refusals()
        self._index.save()
        if self._pass is None:
            self._whole_until = self._pass_began

    async def _record_refusals(self) -> None:
        """Otherwise one member's junk would make every later `verify` report tampering."""
        refusals, self._intake.refusals = self._intake.refusals, []
        for start in range(0, len(refusals), _REFUSALS_PER_NOTE):
            marks = refusals[start : start + _REFUSALS_PER_NOTE]
            note = Note(f"Readers drop {len(marks):,} of the frames that members have just stored", data=marks)
            await self._announcer.store(REFUSALS_SUBJECT, note)

    async def _read(self, due: dict[str, Extent]) -> AsyncIterator[Found]:
        # Streams are listed one by one, so a list can hold a reply and not its question. A second list has both.
        cutoff = max(extent.last_stored for extent in due.values())
        ends = {name: extent.last for name, extent in (await extents(self._connection)).items()}
        reached = self._index.progress.sequences
        later: set[str] = set()
        async for found in _read_merged(self._connection, self._trust, dict(reached), ends):
            is_due = found.stream in due and found.stored.sequence <= due[found.stream].last
            if is_due or (found.microseconds <= cutoff and found.stream not in later):
                yield found
            else:
                later.add(found.stream)
        for name, extent in due.items():  # a stream's last frames may have expired
            reached[name] = max(reached.get(name, 0), extent.last)


async def _read_merged(
    connection: Connection, trust: Trust, after: Mapping[str, int], last: Mapping[str, int]
) -> AsyncIterator[Found]:
    """The streams as one, in the order in which the server stored their frames."""
    readers = {name: read_stream(connection, trust, name, after.get(name, 0), end) for name, end in last.items()}
    heads = [found for reader in readers.values() if (found := await anext(reader, None))]
    heapq.heapify(heads)
    while heads:
        yield heads[0]
        if following := await anext(readers[heads[0].stream], None):
            heapq.heapreplace(heads, following)
        else:
            heapq.heappop(heads)
