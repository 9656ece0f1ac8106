"""When each agent was last heard from, so that those which have gone cost nothing."""

import heapq
from collections.abc import Callable, Collection, Iterable

_DAY_MS = 86_400_000
_HOUR_MS = 3_600_000
_MOST_OFFLINE = 10
_COARSE_MS = 60_000

Seen = dict[str, tuple[int, bool]]  # address -> when, and whether it may still be running


class Sightings:
    def __init__(self, seen: Seen, clock: Callable[[], int]) -> None:
        self.seen, self.changed = seen, False
        self.is_connected: Callable[[str], bool] = lambda address: False
        self._clock = clock

    def saw(self, address: str, now: int, running: bool | None = None) -> None:
        """Only a heartbeat says whether it is `running`. A command may come from a process that ends with it."""
        then, was_running = self.seen.get(address, (0, False))
        if abs(now - then) > _COARSE_MS or running not in (None, was_running):
            self.seen[address], self.changed = (now, was_running if running is None else running), True

    def present(self, addresses: Collection[str]) -> set[str]:
        """Those that may be running, since they fell silent today without saying goodbye, or that were just here."""
        now = self._clock()
        silent = {one for one in addresses if (seen := self.seen.get(one)) and seen[1] and now - seen[0] < _DAY_MS}
        return silent.union(self._here_lately([one for one in addresses if one in self.seen], _HOUR_MS))

    def worth_telling(self, addresses: Collection[str]) -> Iterable[str]:
        """Of an offer to their capability. Whoever else comes back finds the work with `status` or a claim."""
        return self._here_lately(addresses, 7 * _DAY_MS)

    def _here_lately(self, addresses: Collection[str], within: int) -> list[str]:
        """Those that are connected, and the few that were here last."""
        now, connected = self._clock(), {address for address in addresses if self.is_connected(address)}
        away = ((self.seen.get(address, (0,))[0], address) for address in addresses if address not in connected)
        latest = heapq.nlargest(_MOST_OFFLINE, away)
        return [*sorted(connected), *(address for then, address in latest if not then or now - then < within)]
