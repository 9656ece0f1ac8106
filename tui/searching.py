"""The feed's rows: the latest records, or what a search of all history finds."""

import asyncio
from collections.abc import Callable

from squadbus.base.errors import SquadbusError
from squadbus.bus.wire.history import Record
from squadbus.views.query import Query
from squadbus.views.source import Source
from squadbus.views.state import trimmed

_PAGE = 300
_SETTLE_SECONDS = 0.15  # a person who is still typing asks the hub nothing
_REPEAT_SECONDS = 1.0


class FeedSearch:
    def __init__(self, source: Source) -> None:
        self.handoffs = frozenset[str]()  # that the found records are about
        self.status: str | None = None  # why nothing is listed, if it is not that nothing matches
        self._source = source
        self._typed = ""
        self._found: list[Record] | None = None

    @property
    def records(self) -> list[Record]:
        return list(self._source.state.feed) if self._found is None else self._found

    def reset(self, typed: str) -> None:
        self._typed, self.handoffs = typed, frozenset()
        self._found, self.status = ([], "Searching…") if Query(typed) else (None, None)

    async def keep_current(self, found_first: Callable[[], None]) -> None:
        """Searches, and again whenever there are new records."""
        state, searched = self._source.state, None
        await asyncio.sleep(_SETTLE_SECONDS)
        while self._found is not None:
            if searched != (seen := state.records_seen):
                try:
                    found = await self._source.search(self._typed, _PAGE)
                except SquadbusError as error:
                    self.status = f"History was not searched. {error.message}"
                else:
                    self._found, self.handoffs, self.status = list(map(trimmed, found.records)), found.handoffs, None
                    if searched is None:
                        found_first()
                    searched = seen
            await asyncio.sleep(_REPEAT_SECONDS)

    async def earlier_than(self, record: Record) -> list[Record]:
        before: int | None = record.position
        while before is not None:
            records, before = await self._source.search(self._typed, _PAGE, before)
            if records:
                return list(map(trimmed, records))
        return []
