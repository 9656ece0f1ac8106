"""Accounting for the frames that a stream no longer holds. Pure: `verify` and the hub's own check both use it.

A missing frame has expired, was deleted by an operator, or is lost. The hub keeps signed notes of the last two.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Model
from squadbus.control.ledger import LedgerRecord
from squadbus.control.storage_state import StorageState
from squadbus.identity.names import HUB

Span = tuple[int, int]  # the first and last sequence
Kind = Literal["deleted", "lost", "repaired"]  # a loss is a problem from when it is noticed until it is repaired
SUBJECTS: dict[str, Kind] = {subjects.note(kind, HUB): kind for kind in ("deleted", "lost", "repaired")}

_DAY_MS = 86_400_000


class Missing(Model, frozen=True):
    """The data of such a note."""

    stream: str
    spans: list[Span]

    @property
    def frames(self) -> int:
        return _count(self.spans)


class Gaps:
    """It takes frames, ledger records and notes in any order of streams."""

    def __init__(self) -> None:
        self._gaps: defaultdict[str, list[tuple[Span, int]]] = defaultdict(list)  # each with the time before it
        self._latest: dict[str, tuple[int, int]] = {}
        self._noted: defaultdict[tuple[Kind, str], list[Span]] = defaultdict(list)
        self._retention: dict[str, Any] = {}
        self._expired_by: dict[str, float] = {}
        self._founded = 0

    def latest(self, stream: str) -> int:
        return self._latest.get(stream, (0, 0))[0]

    def frame(self, stream: str, sequence: int, time: int) -> bool:
        """False if frames are missing just before this one."""
        (previous, previous_time), self._latest[stream] = self._latest.get(stream, (0, 0)), (sequence, time)
        if stream == subjects.LEDGER and not self._founded:
            self._founded = time
        if sequence > previous + 1:
            self._gaps[stream].append(((previous + 1, sequence - 1), previous_time))
        return sequence <= previous + 1

    def end(self, stream: str, last: int) -> bool:
        return self.frame(stream, last + 1, self._latest.get(stream, (0, 0))[1])

    def record(self, record: LedgerRecord, time: int) -> None:
        for event in (event for entry in record.entries for event in entry.events):
            if event.table == StorageState.table and "retention" in (event.fields or {}):
                self._expire(time)
                self._retention = (event.fields or {})["retention"]

    def note(self, subject: str, data: Any) -> None:
        missing = msgspec.convert(data, Missing)
        self._noted[SUBJECTS[subject], missing.stream] += missing.spans

    def account(self, now: int) -> tuple[list[Missing], Counter[str]]:
        """What is lost and not yet repaired; and how many frames have "expired", or were "deleted" or "repaired"."""
        self._expire(now)
        losses, counts = [], Counter[str]()
        for stream in sorted({*self._gaps, *(stream for _, stream in self._noted)}):
            deleted, repaired = self._noted["deleted", stream], self._noted["repaired", stream]
            expired_by = self._expired_by.get(_retention_of(stream), -1)
            old, recent = list[Span](), list[Span]()
            for span, before in self._gaps[stream]:
                (old if max(before, self._founded) <= expired_by else recent).append(span)
            counts["expired"] += _count(without(old, deleted + repaired))
            counts["deleted"] += _count(without(deleted, []))
            counts["repaired"] += _count(without(repaired, []))
            if lost := without(without(recent, deleted) + self._noted["lost", stream], repaired):
                losses.append(Missing(stream, lost))
        return losses, counts

    def unnoticed(self, loss: Missing) -> Missing:
        return Missing(loss.stream, without(loss.spans, self._noted["lost", loss.stream]))

    def _expire(self, time: int) -> None:
        for name, days in self._retention.items():
            if days:
                self._expired_by[name] = max(self._expired_by.get(name, 0), time - days * _DAY_MS)


def without(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    """In order, and joined where they touch."""
    left: list[Span] = []
    cuts = sorted(others, reverse=True)
    for first, last in sorted(spans):
        first = max(first, left[-1][1] + 1) if left else first
        while first <= last:
            while cuts and cuts[-1][1] < first:
                cuts.pop()
            if cuts and cuts[-1][0] <= first:
                first = cuts[-1][1] + 1
                continue
            end = min(last, cuts[-1][0] - 1) if cuts else last
            left.append((left.pop()[0] if left and left[-1][1] == first - 1 else first, end))
            first = end + 1
    return left


def _count(spans: Iterable[Span]) -> int:
    return sum(last - first + 1 for first, last in spans)


def _retention_of(stream: str) -> str:
    return {subjects.FILES: "file_days", subjects.LEDGER: "", subjects.NOTES: ""}.get(stream, "mail_days")
