"""What is on offer, in the order in which it is claimed. Work that an agent may not take is never in its way."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sortedcontainers import SortedList

from squadbus.control.former_names import name_before_leaving
from squadbus.control.rows import Handoff
from squadbus.identity.names import member_of

ANY_BATCH = "*"
NO_BATCH = ""
ANYONE = "*"
_NO_DEADLINE = 2**53

Rank = tuple[bool, int, int, int, str]  # sorts best first, and ends with the handoff's id
Parties = tuple[str | None, tuple[str, ...]]  # a handoff's checker and its authors


class Seeker(NamedTuple):
    """An agent that looks for work, and the work that it would take."""

    address: str
    audiences: list[str]
    batch: str | None = None
    only_from: frozenset[str] | None = None
    not_from: frozenset[str] = frozenset()

    def hears(self, authors: Iterable[str]) -> bool:
        if self.only_from is None and not self.not_from:
            return True
        members = set(map(member_of, authors))
        if not self.not_from.isdisjoint(map(name_before_leaving, members)):
            return False
        return self.only_from is None or members <= self.only_from


def audience_of(handoff: Handoff) -> str:
    if named := handoff.dispatched_to or handoff.to:
        return named
    return f"capability:{handoff.capability}" if handoff.capability else ANYONE


class Queues:
    """A handoff is in its batch's queue and, unless that batch is paused, in the queue of `ANY_BATCH`."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], dict[Parties, SortedList[Rank]]] = {}  # by batch and audience
        self._paused: set[str] = set()

    def set(self, handoff: Handoff, present: bool) -> None:
        rank = (
            not handoff.dispatched_to,
            -handoff.priority,
            handoff.deadline or _NO_DEADLINE,
            handoff.number,
            handoff.id,
        )
        parties = handoff.checker, tuple(map(member_of, handoff.authors))
        audience, change = audience_of(handoff), self._add if present else self._remove
        change((handoff.batch or NO_BATCH, audience), parties, rank)
        if handoff.batch not in self._paused:
            change((ANY_BATCH, audience), parties, rank)

    def set_paused(self, batch: str, paused: bool) -> None:
        if paused == (batch in self._paused):
            return
        self._paused ^= {batch}
        change = self._remove if paused else self._add
        for audience in [audience for name, audience in self._queues if name == batch]:
            for parties, ranks in self._queues[batch, audience].items():
                for rank in ranks:
                    change((ANY_BATCH, audience), parties, rank)

    def ids(self, seeker: Seeker) -> Iterator[str]:
        """Best first."""
        queues = self._open_to(seeker)
        return (rank[-1] for rank in (queues[0] if len(queues) == 1 else heapq.merge(*queues)))

    def heads(self) -> dict[tuple[str, str], str]:
        """The best handoff for each batch and audience, leaving out paused batches."""
        return {
            key: min(ranks[0] for ranks in by_parties.values())[-1]
            for key, by_parties in self._queues.items()
            if key[0] != ANY_BATCH and key[0] not in self._paused
        }

    def ids_in(self, key: tuple[str, str]) -> Iterator[str]:
        return (rank[-1] for ranks in self._queues.get(key, {}).values() for rank in ranks)

    def count(self, seeker: Seeker) -> int:
        return sum(map(len, self._open_to(seeker)))

    def _open_to(self, seeker: Seeker) -> "list[SortedList[Rank]]":
        if seeker.batch in self._paused:
            return []
        return [
            ranks
            for audience in seeker.audiences
            if (by_parties := self._queues.get((seeker.batch or ANY_BATCH, audience)))
            for (checker, authors), ranks in by_parties.items()
            if checker != seeker.address and seeker.hears(authors)
        ]

    def _add(self, key: tuple[str, str], parties: Parties, rank: Rank) -> None:
        by_parties = self._queues.setdefault(key, {})
        if parties not in by_parties:
            by_parties[parties] = SortedList()
        by_parties[parties].add(rank)

    def _remove(self, key: tuple[str, str], parties: Parties, rank: Rank) -> None:
        by_parties = self._queues[key]
        if len(by_parties[parties]) > 1:
            by_parties[parties].remove(rank)
        elif len(by_parties) > 1:
            del by_parties[parties]
        else:
            del self._queues[key]
