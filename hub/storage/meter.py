"""Counts who stores how much, by reading the streams. It keeps nothing on disk.

Reading costs, so the caller has it count only when what is not yet counted could take somebody near a budget.
"""

from collections import Counter
from dataclasses import dataclass, field

from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire.frames import Trust
from squadbus.control.budgets import member_account
from squadbus.hub.extents import Extent
from squadbus.hub.storage.charges import charges


@dataclass
class _Tally:
    removed: int  # how many frames the stream lacked when this began. With more gone, it is too high
    sequence: int = 0
    size: int = 0
    by_account: Counter[str] = field(default_factory=Counter)


class Meter:
    def __init__(self, connection: Connection, trust: Trust) -> None:
        self._connection, self._trust = connection, trust
        self._tallies: dict[str, _Tally] = {}
        self._extents: dict[str, Extent] = {}
        self._totals: Counter[str] | None = None

    @property
    def stored(self) -> int:
        return sum(extent.size for extent in self._extents.values())

    @property
    def uncounted(self) -> int:
        pairs = ((end, self._tallies[name]) for name, end in self._extents.items())
        return sum(max(1, end.size - tally.size) for end, tally in pairs if tally.sequence < end.last)

    @property
    def totals(self) -> Counter[str]:
        """A member's total takes in its agents'."""
        if self._totals is None:
            self._totals = sum(map(self.totals_in, self._tallies), Counter())
        return self._totals

    def totals_in(self, stream: str) -> Counter[str]:
        totals = Counter(by_account := self._tallies[stream].by_account)
        for account, size in by_account.items():
            if "/" in account:
                totals[member_account(account)] += size
        return totals

    @property
    def streams(self) -> list[str]:
        return list(self._tallies)

    def observe(self, extents: dict[str, Extent]) -> bool:
        """Whether anything has changed."""
        before, self._extents = self._extents, extents
        for name, extent in extents.items():
            if name not in self._tallies or self._tallies[name].removed != extent.last - extent.frames:
                self._tallies[name], self._totals = _Tally(extent.last - extent.frames), None
        return before != extents

    async def count(self) -> None:
        for name, extent in self._extents.items():
            tally = self._tallies[name]
            async for stored in streams.read_range(self._connection, name, ">", tally.sequence, extent.last):
                for account, size in charges(stored, self._trust):
                    tally.by_account[account] += size
                    tally.size += size
                tally.sequence, self._totals = stored.sequence, None
            tally.sequence, tally.size = extent.last, extent.size
