"""The controller's memory: open rows, and indexes over them. Closed rows are in the archive."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Generic, Protocol, TypeVar

import msgspec
from sortedcontainers import SortedList

from squadbus.base.errors import SquadbusError
from squadbus.control.core.queues import ANY_BATCH, Queues
from squadbus.control.ledger import Event
from squadbus.control.rows import (
    TABLES,
    Agent,
    Approval,
    Departure,
    Handoff,
    Member,
    PauseRow,
    Reservation,
    Row,
    Standby,
)
from squadbus.control.storage_state import StorageState
from squadbus.control.upgrades import upgraded
from squadbus.identity.names import member_of

OPERATORS = "*"
_NEW_STORAGE = StorageState()
R = TypeVar("R", bound=Row)
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class IndexFailure(SquadbusError):
    """The archive is damaged or cannot be read, so nothing may be decided from it."""


class ClosedRows(Protocol):
    def row(self, kind: type[R], key: str) -> R | None: ...

    def counts(self, batch: str) -> Counter[str]: ...

    def batches(self, after: str, limit: int) -> list[str]: ...

    def handoffs(
        self, batch: str | None, states: Iterable[str], after: int, limit: int, newest_first: bool = False
    ) -> list[Handoff]: ...


class Groups(Generic[K, V]):
    """Sorted sets by key. An empty one takes no room, and their order does not depend on how they were filled."""

    def __init__(self) -> None:
        self._groups: dict[K, Any] = {}

    def __getitem__(self, key: K) -> "SortedList[Any]":
        group: SortedList[Any] = self._groups.get(key, ())
        return group

    def __contains__(self, key: object) -> bool:
        return key in self._groups

    def __bool__(self) -> bool:
        return bool(self._groups)

    def keys(self) -> list[K]:
        return list(self._groups)

    def set(self, key: K, value: V, present: bool) -> None:
        if present:
            if key not in self._groups:
                self._groups[key] = SortedList()
            self._groups[key].add(value)
        elif len(self._groups[key]) > 1:
            self._groups[key].remove(value)
        else:
            del self._groups[key]


class State:
    def __init__(
        self, squad: str, closed: ClosedRows, rows: Iterable[Row] = (), counters: tuple[int, int] = (0, 0)
    ) -> None:
        self.squad = squad
        self.last_number, self.last_fence = counters
        self.unsaved: dict[tuple[str, str], Any] = {}  # None for a row that was removed
        self.members: dict[str, Member] = {}  # those that are not revoked, by name
        self.holders: Groups[str, str] = Groups()  # an agent's name -> members
        self.capable: Groups[str, str] = Groups()  # capability -> addresses
        self.agent_counts: Counter[str] = Counter()  # by member
        self.pauses: Groups[str, str] = Groups()  # scope -> keys
        self.owned: Groups[str, str] = Groups()  # owner -> ids
        self.stuck: Groups[str, str] = Groups()  # offerer -> ids
        self.transfers: Groups[str, str] = Groups()  # who was asked to take over -> ids
        self.queues = Queues()
        self.open_counts: dict[str, Counter[str]] = {}  # batch -> state -> count
        self.claim_counts: Counter[str] = Counter()  # by member
        self.waiting: Groups[str, tuple[int, str]] = Groups()  # offerer -> numbers and ids
        self.dependents: Groups[str, str] = Groups()  # id -> the ids that wait for it
        self.checks: Groups[str, str] = Groups()  # checker -> ids
        self.requests: Groups[str, tuple[str, str]] = Groups()  # member -> its askers and their open approvals
        self.undecided: Groups[str, tuple[int, str]] = Groups()  # a person or OPERATORS -> pending approvals, by age
        self.reserved: Groups[str, str] = Groups()  # member -> its reservations
        self.timers: SortedList[tuple[int, str, str]] = SortedList()  # when, table, key
        self.standbys: Groups[str, str] = Groups()  # agent -> keys
        # Not from the ledger, so only questions may read it: (batch, audience) -> since when nobody takes its offers.
        self.untaken: dict[tuple[str, str], int] = {}
        self.record = 0  # the number of the ledger record that is being decided
        self.closed = closed
        self._tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for row in rows:
            self.write(row.table, row.key, row)
        self.unsaved.clear()

    def get(self, kind: type[R], key: str) -> R | None:
        row: R | None = self._tables[kind.table].get(key)
        if row is None:
            place = kind.table, key
            row = self.unsaved[place] if place in self.unsaved else self.closed.row(kind, key)
        return row

    def open(self, kind: type[R]) -> dict[str, R]:
        return self._tables[kind.table]

    @property
    def storage(self) -> StorageState:
        return self._tables[StorageState.table].get("squad") or _NEW_STORAGE

    @property
    def open_rows(self) -> int:
        return sum(map(len, self._tables.values()))

    def all_open(self) -> Iterator[Row]:
        return (row for rows in self._tables.values() for row in rows.values())

    @property
    def operators(self) -> list[str]:
        return sorted(name for name, member in self.members.items() if "operator" in member.roles)

    def pauses_in(self, scopes: Iterable[str]) -> list[PauseRow]:
        pauses = self.open(PauseRow)
        return [pauses[key] for scope in scopes for key in self.pauses[scope]] if pauses else []

    def is_due(self, now: int) -> bool:
        return bool(self.timers) and self.timers[0][0] <= now

    def write(self, table: str, key: str, row: Row | None) -> None:
        rows = self._tables[table]
        if (old := rows.pop(key, None)) is not None:
            self._index(old, present=False)
        if row is not None and row.is_open:
            rows[key] = row
            self._index(row, present=True)
        self.unsaved[table, key] = row

    def apply(self, event: Event) -> None:
        """Makes a change that the ledger has recorded."""
        kind, row = TABLES[event.table], None
        if event.fields is not None:
            old = self.get(kind, event.key)
            row = msgspec.convert((msgspec.to_builtins(old) if old else {}) | upgraded(event), kind)
        self.write(event.table, event.key, row)

    def _index(self, row: Row, present: bool) -> None:
        match row:
            case Handoff():
                self._index_handoff(row, present)
            case Member(revoked_at=None):
                if present:
                    self.members[row.name] = row
                else:
                    del self.members[row.name]
            case Agent():
                self.agent_counts[member_of(row.address)] += 1 if present else -1
                self.holders.set(row.address.partition("/")[2], member_of(row.address), present)
                for capability in row.capabilities:
                    self.capable.set(capability, row.address, present)
            case PauseRow():
                self.pauses.set(row.scope, row.key, present)
                if row.scope.startswith("batch:"):
                    self.queues.set_paused(row.scope.removeprefix("batch:"), row.scope in self.pauses)
            case Approval():
                _set(self.timers, (row.expires, row.table, row.id), present)
                if row.handoff is None:
                    self.requests.set(member_of(row.asker), (row.asker, row.id), present)
                if row.state == "pending":
                    decider = OPERATORS if row.kind == "action" else member_of(row.asker)
                    self.undecided.set(decider, (row.asked_at, row.id), present)
            case Reservation():
                self.last_fence = max(self.last_fence, row.fence)
                self.reserved.set(member_of(row.holder), row.id, present)
                _set(self.timers, (row.expires, row.table, row.id), present)
            case Standby():
                self.standbys.set(row.agent, row.key, present)
                _set(self.timers, (row.expires, row.table, row.key), present)
            case Departure():
                _set(self.timers, (0, row.table, row.key), present)
            case StorageState():
                self.last_number = max(self.last_number, row.numbers_used)

    def _index_handoff(self, handoff: Handoff, present: bool) -> None:
        for batch in (ANY_BATCH,) if handoff.batch is None else (ANY_BATCH, handoff.batch):
            counts = self.open_counts.get(batch) or self.open_counts.setdefault(batch, Counter())
            counts[handoff.state] += 1 if present else -1
            if not present and not any(counts.values()):
                del self.open_counts[batch]
        if present and not handoff.fence:  # a handoff is new only before its first claim
            self.last_number = max(self.last_number, handoff.number)
        if handoff.deadline is not None and _is_timed(handoff):
            _set(self.timers, (handoff.deadline, handoff.table, handoff.id), present)
        if handoff.state == "offered":
            self.queues.set(handoff, present)
        elif handoff.owner is not None:
            self.last_fence = max(self.last_fence, handoff.fence)
            self.owned.set(handoff.owner, handoff.id, present)
            self.claim_counts[member_of(handoff.owner)] += 1 if present else -1
            if handoff.transfer_to is not None:
                self.transfers.set(handoff.transfer_to, handoff.id, present)
        elif handoff.state in ("blocked", "orphaned"):
            self.stuck.set(handoff.offerer, handoff.id, present)
        elif handoff.state == "unproven":
            self.checks.set(handoff.checker or "", handoff.id, present)
        else:
            self.waiting.set(handoff.offerer, (handoff.number, handoff.id), present)
            for dependency in handoff.waits_for:
                self.dependents.set(dependency, handoff.id, present)


def _is_timed(handoff: Handoff) -> bool:
    return handoff.state in ("waiting", "offered") or (handoff.state == "claimed" and not handoff.overdue)


def _set(values: "SortedList[Any]", value: object, present: bool) -> None:
    (values.add if present else values.remove)(value)
