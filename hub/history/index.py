"""History in SQLite. It can be deleted, and is then rebuilt from the streams.

A record's position is the microsecond at which it was stored, or the next one free. So a span of time is a span of
positions, and a follower's place still holds after a rebuild.
"""

import sqlite3
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.bus.wire.history import Page, Record, Search
from squadbus.bus.wire.limits import MAX_INTEGER
from squadbus.hub.history import terms

VERSION = 3
PAGE_BYTES = 900_000
_SEARCH_SECONDS = 5
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -32000;
PRAGMA wal_autocheckpoint = 8000;
CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, json BLOB);
CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS records (position INTEGER PRIMARY KEY, time INTEGER, lane TEXT, place INTEGER, json BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (terms, text, content = '', columnsize = 0);
CREATE TABLE IF NOT EXISTS shown (
    lane TEXT, stop INTEGER, start INTEGER, reader TEXT, time INTEGER, PRIMARY KEY (lane, stop, start, reader)
) WITHOUT ROWID;
"""
_MATCHES = """
SELECT json, lane, place, position FROM words CROSS JOIN records ON position = words.rowid
WHERE words MATCH ? AND words.rowid BETWEEN ? AND ? AND time BETWEEN ? AND ? ORDER BY words.rowid {order} LIMIT ?
"""
_FIRST_MATCH = _MATCHES.format(order="ASC")
_SHOWN = "SELECT time FROM shown WHERE lane = ?1 AND stop > ?2 AND start <= ?2"
_decode_record = msgspec.json.Decoder(Record).decode


class Progress(msgspec.Struct):
    version: int = VERSION
    sequences: dict[str, int] = {}  # how far into each stream the index reaches
    position: int = 0
    lateness: int = 0  # the most by which any record's position is past its time
    records: int = 0
    refused: dict[str, int] = {}
    names: dict[str, str] = {}  # member id -> name, for revoked members and those of linked squads too
    link_ids: dict[str, str] = {}  # by the linked squad's name
    mail_days: float | None = None  # the squad's retention
    expired: int = 0
    expired_to: int = 0


class Located(NamedTuple):
    record: Record
    lane: str
    place: int


class Span(NamedTuple):
    """Places in a lane, from `start` up to `stop`, that were shown to a reader."""

    lane: str
    stop: int
    start: int
    reader: str
    time: int


@dataclass
class Batch:
    records: list[tuple[int, int, str | None, int | None, bytes]] = field(default_factory=list)
    words: list[tuple[int, str, str]] = field(default_factory=list)
    shown: list[Span] = field(default_factory=list)
    marks: dict[str, int] = field(default_factory=dict)
    refused: Counter[str] = field(default_factory=Counter)


class Index:
    """What is added can be found after `save`. If that fails, open the index again."""

    def __init__(self, path: Path | str = ":memory:") -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)
        saved = self._value("SELECT json FROM progress")
        self.progress = msgspec.json.decode(saved, type=Progress) if saved else Progress()
        self.batch = Batch()

    def close(self) -> None:
        self._db.close()

    @property
    def size(self) -> int:
        return int(self._value("PRAGMA page_count") * self._value("PRAGMA page_size"))

    def mark(self, name: str) -> int | None:
        """A number kept by name, such as the last item of a session. Set it in `batch.marks`."""
        known = self.batch.marks.get(name)
        return self._value("SELECT value FROM marks WHERE name = ?", name) if known is None else known

    def next_position(self, microseconds: int) -> int:
        progress = self.progress
        position = progress.position = max(progress.position + 1, microseconds)
        if position - microseconds > progress.lateness:
            progress.lateness = position - microseconds
        return position

    def add(self, record: Record, shared: str, text: str, lane: str | None = None, place: int | None = None) -> None:
        self.batch.records.append((record.position, record.time, lane, place, msgspec.json.encode(record)))
        self.batch.words.append((record.position, terms.terms_of(record, shared), text))

    def save(self) -> None:
        batch, self.batch = self.batch, Batch()
        self.progress.records += len(batch.records)
        self.progress.refused = dict(batch.refused + Counter(self.progress.refused))
        with self._db as db:
            db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", batch.records)
            db.executemany("INSERT INTO words (rowid, terms, text) VALUES (?, ?, ?)", batch.words)
            db.executemany("INSERT OR IGNORE INTO shown VALUES (?, ?, ?, ?, ?)", batch.shown)
            db.executemany("REPLACE INTO marks VALUES (?, ?)", batch.marks.items())
            db.execute("REPLACE INTO progress VALUES (1, ?)", (msgspec.json.encode(self.progress),))

    def search(self, search: Search, reader: str | None) -> Page:
        """The page's records are left as JSON."""
        forward, head = search.after is not None, self.progress.position
        since, until = search.since or 0, MAX_INTEGER if search.until is None else search.until
        first = max((search.after or 0) + 1, min(since * 1000, MAX_INTEGER))
        last = min(
            head, (until + 1) * 1000 + self.progress.lateness, head if search.before is None else search.before - 1
        )
        rows = self._within_time(
            _MATCHES.format(order="ASC" if forward else "DESC"),
            (terms.query(search, reader), first, last, since, until, search.limit + 1),
        )
        records: list[Any] = []
        size, reached, more = 0, 0, False
        for json, _, _, position in rows:
            size += len(json)
            if more := len(records) == search.limit or (size > PAGE_BYTES and bool(records)):
                break
            records.append(Raw(json))
            reached = position
        rows.close()
        if forward:
            return Page(records, reached if more else max(head, search.after or 0), more)
        return Page(records[::-1], head, more)

    def matching(self, query: str) -> Iterator[Located]:
        after = 0
        while row := self._db.execute(_FIRST_MATCH, (query, after + 1, MAX_INTEGER, 0, MAX_INTEGER, 1)).fetchone():
            json, lane, place, after = row
            yield Located(_decode_record(json), lane, place)

    def marks_from(self, prefix: str) -> list[tuple[str, int]]:
        """The rest of each name that starts so, and its number."""
        rows = self._db.execute("SELECT name, value FROM marks WHERE name BETWEEN ?1 AND ?1 || '~'", (prefix,))
        return [(name.removeprefix(prefix), value) for name, value in rows]

    def first_shown(self, lane: str, place: int, other_than: str = "") -> int | None:
        time: int | None = self._value(f"{_SHOWN} AND reader != ?3 ORDER BY stop LIMIT 1", lane, place, other_than)
        return time

    def was_taken(self, lane: str, place: int, reader: str) -> bool:
        return self._value(f"{_SHOWN} AND reader = ?3 LIMIT 1", lane, place, reader) is not None

    def expire_mail(self, before: int) -> None:
        """Its words stay in the full-text table, where they lead nowhere, until the index is rebuilt."""
        with self._db as db:
            gone = db.execute(
                "DELETE FROM records WHERE position BETWEEN ? AND ? AND lane IS NOT NULL",
                (self.progress.expired_to, before * 1000),
            ).rowcount
        self.progress.expired_to = min(before * 1000, self.progress.position)
        self.progress.records -= gone
        self.progress.expired += gone

    def _within_time(self, query: str, values: tuple[object, ...]) -> Generator[Any, None, None]:
        """One process answers everybody, so no search may hold it for long."""
        deadline = monotonic() + _SEARCH_SECONDS
        self._db.set_progress_handler(lambda: monotonic() > deadline, 1000)
        try:
            with closing(self._db.execute(query, values)) as rows:
                yield from rows
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname not in ("SQLITE_INTERRUPT", "SQLITE_ERROR"):
                raise
            raise Refused("too_broad", "That search is too much work. Use fewer words, or a longer prefix.") from None
        finally:
            self._db.set_progress_handler(None, 0)

    def _value(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None
