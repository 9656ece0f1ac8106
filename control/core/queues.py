"""What is on offer, in the order in which it is claimed. Work that an agent may not take is never in its way."""

import heapq
from collections.abc import Iterable, Iterator

from sortedcontainers import SortedList

from squadbus.control.rows import Handoff

ANY_BATCH = "*"
ANYONE = "*"
_NO_DEADLINE = 2**53

Rank = tuple[bool, int, int, int, str]  # sorts best first, and ends with the handoff's id


def audience_of(handoff: Handoff) -> str:
    if named := handoff.dispatched_to or handoff.to:
        return named
    return f"capability:{handoff.capability}" if handoff.capability else ANYONE


class Queues:
    """A handoff is in its batch's queue and, unless that batch is paused, in the queue of `ANY_BATCH`."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], dict[str | None, SortedList[Rank]]] = {}  # (batch, audience) -> checker
        self._paused: set[str] = set()

    def set(self, handoff: Handoff, present: bool) -> None:
        rank = (
            not handoff.dispatched_to,
            -handoff.priority,
            handoff.deadline or _NO_DEADLINE,
            handoff.number,
            handoff.id,
        )
        audience, change = audience_of(handoff), self._add if present else self._remove
        if handoff.batch is not None:
            change((handoff.batch, audience), handoff.checker, rank)
        if handoff.batch not in self._paused:
            change((ANY_BATCH, audience), handoff.checker, rank)

    def set_paused(self, batch: str, paused: bool) -> None:
        if paused == (batch in self._paused):
            return
        self._paused ^= {batch}
        change = self._remove if paused else self._add
        for audience in [audience for name, audience in self._queues if name == batch]:
            for checker, ranks in self._queues[batch, audience].items():
                for rank in ranks:
                    change((ANY_BATCH, audience), checker, rank)

    def ids(self, claimer: str, audiences: Iterable[str], batch: str | None) -> Iterator[str]:
        """Best first."""
        queues = self._open_to(claimer, audiences, batch)
        return (rank[-1] for rank in (queues[0] if len(queues) == 1 else heapq.merge(*queues)))

    def count(self, claimer: str, audiences: Iterable[str], batch: str | None) -> int:
        return sum(map(len, self._open_to(claimer, audiences, batch)))

    def _open_to(self, claimer: str, audiences: Iterable[str], batch: str | None) -> "list[SortedList[Rank]]":
        if batch in self._paused:
            return []
        return [
            ranks
            for audience in audiences
            if (by_checker := self._queues.get((batch or ANY_BATCH, audience)))
            for checker, ranks in by_checker.items()
            if checker != claimer
        ]

    def _add(self, key: tuple[str, str], checker: str | None, rank: Rank) -> None:
        by_checker = self._queues.setdefault(key, {})
        if checker not in by_checker:
            by_checker[checker] = SortedList()
        by_checker[checker].add(rank)

    def _remove(self, key: tuple[str, str], checker: str | None, rank: Rank) -> None:
        by_checker = self._queues[key]
        if len(by_checker[checker]) > 1:
            by_checker[checker].remove(rank)
        elif len(by_checker) > 1:
            del by_checker[checker]
        else:
            del self._queues[key]
