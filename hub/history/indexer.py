"""Keeps the index up with the streams, a slice of time at once, so that its caller decides how hard it works."""

import time
from collections.abc import AsyncIterator

import msgspec

from squadbus.bus.connection import Connection
from squadbus.bus.frames import Trust
from squadbus.bus.history import Record, Search
from squadbus.control.rows import Member
from squadbus.hub.history.index import Index
from squadbus.hub.history.intake import Intake
from squadbus.hub.history.sources import Extent, Found, extents, read_merged


class Indexer:
    def __init__(self, connection: Connection, trust: Trust, index: Index) -> None:
        self.extents: dict[str, Extent] = {}
        self._connection, self._index = connection, index
        self._intake = Intake(index, trust)
        self._pass: AsyncIterator[Found] | None = None
        self._recall_names()

    @property
    def working(self) -> bool:
        return self._pass is not None

    @property
    def frames_behind(self) -> int:
        reached = self._index.progress.sequences
        return sum(max(0, end.last - max(end.first - 1, reached.get(name, 0))) for name, end in self.extents.items())

    async def look(self) -> None:
        self.extents = await extents(self._connection)

    async def begin(self) -> None:
        """Starts a pass that takes in everything stored before this call."""
        await self.look()
        if self.frames_behind:
            self._pass = self._read(self.extents)

    async def work(self, seconds: float) -> None:
        if self._pass is None:
            return
        deadline = time.monotonic() + seconds
        async for found in self._pass:
            self._intake.take(found)
            if time.monotonic() > deadline:
                break
        else:
            self._pass = None
        self._index.save()

    async def _read(self, due: dict[str, Extent]) -> AsyncIterator[Found]:
        # Streams are listed one by one, so a list can hold a reply and not its question. A second list has both.
        cutoff = max(extent.last_stored for extent in due.values())
        ends = {name: extent.last for name, extent in (await extents(self._connection)).items()}
        later: set[str] = set()
        async for found in read_merged(self._connection, dict(self._index.progress.sequences), ends):
            is_due = found.stream in due and found.stored.sequence <= due[found.stream].last
            if is_due or (found.microseconds <= cutoff and found.stream not in later):
                yield found
            else:
                later.add(found.stream)

    def _recall_names(self) -> None:
        search = Search(after=0, limit=1000, kind=Member.table)
        while (page := self._index.search(search, None)).records:
            for record in msgspec.json.decode(msgspec.json.encode(page.records), type=list[Record]):
                if "name" in (record.data or ()):
                    self._intake.names[record.about[0]] = record.data["name"]
            search = msgspec.structs.replace(search, after=page.position)
