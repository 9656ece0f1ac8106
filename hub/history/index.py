"""History in SQLite. It can be deleted, and is then rebuilt from the streams.

A record's position is the microsecond at which it was stored, or the next one free. So a span of time is a span of
positions, and a follower's place still holds after a rebuild.
"""

import itertools
import sqlite3
import zlib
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
from squadbus.hub.history import blocks, terms
from squadbus.hub.history.blocks import Blocks, Entry

VERSION = 5
PAGE_BYTES = 900_000
_SEARCH_SECONDS = 5
_MOST_KINDS = 1000
_MERGE_PAGES = 500
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -16000;
PRAGMA wal_autocheckpoint = 250;
PRAGMA journal_size_limit = 1048576;
{blocks.SCHEMA}
CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, json BLOB);
CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value INTEGER, checksum INTEGER) WITHOUT ROWID;
-- Each entry outside the first column takes two more bytes, and most entries are of the text.
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (text, terms, content = '', columnsize = 0);
CREATE TABLE IF NOT EXISTS shown (
    lane TEXT, stop INTEGER, start INTEGER, reader TEXT, time INTEGER, checksum INTEGER,
    PRIMARY KEY (lane, stop, start, reader)
) WITHOUT ROWID;
"""
_MATCHES = "SELECT rowid FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid {order}"
_FIRST_MATCH = _MATCHES.format(order="ASC LIMIT 1")
_SHOWN = "SELECT * FROM shown WHERE lane = ?1 AND stop > ?2 AND start <= ?2"


class Progress(msgspec.Struct):
    version: int = VERSION
    sequences: dict[str, int] = {}  # how far into each stream the index reaches
    position: int = 0
    lateness: int = 0  # the most by which any record's position is past its time
    records: int = 0
    refused: dict[str, int] = {}
    names: dict[str, str] = {}  # member id -> name, for revoked members and those of linked squads too
    link_ids: dict[str, str] = {}  # by the linked squad's name
    last_record: int = 0  # the sequence of the last ledger record that was read
    records_skipped: list[tuple[int, int]] = []
    kinds: set[str] = set()
    expire_before: int = 0  # retention has deleted the mail before this position from the streams
    expired_to: int = 0
    merging: int = 0  # while the words of expired mail are being cleared out: how much to merge next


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
    records: list[Entry] = field(default_factory=list)
    words: list[tuple[int, str, str]] = field(default_factory=list)
    shown: list[Span] = field(default_factory=list)
    marks: dict[str, int] = field(default_factory=dict)
    refused: Counter[str] = field(default_factory=Counter)


class Index:
    """What is added can be found after `save`. If that fails, open the index again."""

    def __init__(self, path: Path | str = ":memory:") -> None:
        self._db = sqlite3.connect(path)
        try:
            self._db.executescript(_SCHEMA)
            saved = self._value("SELECT json FROM progress")
            self.progress = msgspec.json.decode(blocks.unpack(saved), type=Progress) if saved else Progress()
            if self.progress.version != VERSION:
                raise sqlite3.DatabaseError("another version wrote it")
        except (sqlite3.Error, ValueError) as error:
            self._db.close()
            raise (error if isinstance(error, sqlite3.Error) else sqlite3.DatabaseError(error)) from None
        self.batch = Batch()
        self._blocks = Blocks(self._db)
        self._changes_when_shrunk = 0

    def close(self) -> None:
        self._db.close()

    def shrink(self) -> None:
        """For a hub at rest: gives back the write-ahead log's space, and the cache's memory."""
        if self._db.total_changes > self._changes_when_shrunk:
            self._changes_when_shrunk = self._db.total_changes
            self._db.executescript("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA shrink_memory")

    @property
    def size(self) -> int:
        return int(self._value("PRAGMA page_count") * self._value("PRAGMA page_size"))

    def mark(self, name: str) -> int | None:
        """A number kept by name, such as the last item of a session. Set it in `batch.marks`."""
        known = self.batch.marks.get(name)
        return self._last_checked("SELECT * FROM marks WHERE name = ?", name) if known is None else known

    def next_position(self, microseconds: int) -> int:
        progress = self.progress
        position = progress.position = max(progress.position + 1, microseconds)
        if position - microseconds > progress.lateness:
            progress.lateness = position - microseconds
        return position

    def add(
        self, record: Record, shared: str, text: str, readers: tuple[str, ...], lane: str | None = None, place: int = 0
    ) -> None:
        json = Raw(msgspec.json.encode(record))
        self.batch.records.append(Entry(record.position, record.time, lane, place, readers, json))
        self.batch.words.append((record.position, terms.terms_of(record, shared), text))
        if len(self.progress.kinds) < _MOST_KINDS:
            self.progress.kinds.add(record.kind)

    def save(self) -> None:
        batch, self.batch = self.batch, Batch()
        self.progress.records += len(batch.records)
        self.progress.refused = dict(batch.refused + Counter(self.progress.refused))
        with self._db as db:
            self._blocks.append(batch.records)
            db.executemany("INSERT INTO words (rowid, terms, text) VALUES (?, ?, ?)", batch.words)
            db.executemany("INSERT OR IGNORE INTO shown VALUES (?, ?, ?, ?, ?, ?)", map(_with_checksum, batch.shown))
            db.executemany("REPLACE INTO marks VALUES (?, ?, ?)", map(_with_checksum, batch.marks.items()))
            self._save_progress()

    def search(self, search: Search, reader: str | None) -> Page:
        """The page's records are left as JSON."""
        forward, head = search.after is not None, self.progress.position
        since, until = search.since or 0, MAX_INTEGER if search.until is None else search.until
        first = max((search.after or 0) + 1, min(since * 1000, MAX_INTEGER))
        last = min(
            head, (until + 1) * 1000 + self.progress.lateness, head if search.before is None else search.before - 1
        )
        query = _MATCHES.format(order="ASC" if forward else "DESC")
        records: list[Any] = []
        size, reached, more = 0, 0, False
        with closing(self._within_time(query, (terms.query(search, reader), first, last))) as rows:
            for entry in (self._blocks.get(position) for (position,) in rows):
                if reader is not None and entry.readers and reader not in entry.readers:
                    raise sqlite3.DatabaseError("a word leads to another member's record")
                if since <= entry.time <= until:
                    size += len(entry.json)
                    if more := len(records) == search.limit or (size > PAGE_BYTES and bool(records)):
                        break
                    records.append(entry.json)
                    reached = entry.position
        if forward:
            return Page(records, reached if more else max(head, search.after or 0), more)
        return Page(records[::-1], head, more)

    def matching(self, query: str) -> Iterator[Located]:
        after = 0
        while after := self._value(_FIRST_MATCH, query, after + 1, MAX_INTEGER):
            entry = self._blocks.get(after)
            yield Located(entry.record, entry.lane or "", entry.place)

    def entries(self) -> Iterator[Entry]:
        """Every record, found without the words."""
        return (entry for _, block in self._blocks.since(0) for entry in block)

    def has_read_record(self, sequence: int) -> bool:
        """Of the ledger. An index that was built after a record was lost has passed over it."""
        skipped = any(first <= sequence <= last for first, last in self.progress.records_skipped)
        return sequence <= self.progress.last_record and not skipped

    def ledger_events(self, number: int) -> Iterator[Entry]:
        for count in itertools.count():
            query = terms.match(None, terms.term(terms.ID, f"ledger.{number}.{count}"))
            if not (position := self._value(_FIRST_MATCH, query, 0, MAX_INTEGER)):
                return
            yield self._blocks.get(position)

    def marks_from(self, prefix: str) -> list[tuple[str, int]]:
        """The rest of each name that starts so, and its number."""
        rows = self._db.execute("SELECT * FROM marks WHERE name BETWEEN ?1 AND ?1 || '~'", (prefix,))
        return [(name.removeprefix(prefix), value) for name, value in map(_checked, rows)]

    def first_shown(self, lane: str, place: int, other_than: str = "") -> int | None:
        return self._last_checked(f"{_SHOWN} AND reader != ?3 ORDER BY stop LIMIT 1", lane, place, other_than)

    def was_taken(self, lane: str, place: int, reader: str) -> bool:
        return self._last_checked(f"{_SHOWN} AND reader = ?3 LIMIT 1", lane, place, reader) is not None

    @property
    def is_expiring(self) -> bool:
        return self.progress.expired_to < self.progress.expire_before or self.progress.merging != 0

    def expire(self, seconds: float) -> None:
        """Does some of the work of deleting expired mail, clearing its words out, and giving its space back."""
        progress, deadline = self.progress, monotonic() + seconds
        with self._db:
            if progress.expired_to < progress.expire_before:
                self._delete_mail(deadline)  # a merge sees only the deletions that have been committed
            else:
                self._merge(deadline)
            self._save_progress()
        if not self.is_expiring:
            self._db.executescript("PRAGMA incremental_vacuum")
            self.shrink()

    def _merge(self, deadline: float) -> None:
        while self.progress.merging and monotonic() < deadline:
            changes = self._db.total_changes
            self._db.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", (self.progress.merging,))
            self.progress.merging = _MERGE_PAGES if self._db.total_changes - changes > 1 else 0

    def _delete_mail(self, deadline: float) -> None:
        progress = self.progress
        for first, block in self._blocks.since(progress.expired_to):
            if first >= progress.expire_before:
                break
            if monotonic() > deadline and first > progress.expired_to:
                progress.expired_to = first
                return
            gone = {one.position: one for one in block if one.lane and one.position < progress.expire_before}
            for entry in gone.values():
                shared, text = terms.of_mail(record := entry.record, entry.readers)
                words = entry.position, terms.terms_of(record, shared), text
                self._db.execute("INSERT INTO words (words, rowid, terms, text) VALUES ('delete', ?, ?, ?)", words)
            if gone:
                self._blocks.replace(first, [entry for entry in block if entry.position not in gone])
                progress.records -= len(gone)
                progress.merging = -_MERGE_PAGES  # a negative count starts a merge of everything
        progress.expired_to = progress.expire_before

    def _save_progress(self) -> None:
        self._db.execute("REPLACE INTO progress VALUES (1, ?)", (blocks.pack(self.progress),))

    def _last_checked(self, query: str, *values: object) -> int | None:
        row = self._db.execute(query, values).fetchone()
        return _checked(row)[-1] if row else None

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


def _with_checksum(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return *row, zlib.crc32(repr([*row]).encode())


def _checked(row: tuple[Any, ...]) -> tuple[Any, ...]:
    if _with_checksum(row[:-1]) != row:
        raise sqlite3.DatabaseError("a row fails its checksum")
    return row[:-1]
