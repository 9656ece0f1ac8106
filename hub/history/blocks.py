"""History's records, packed many to a row. Neighbours repeat each other, so a block is a fraction of their size.

Every block carries a checksum, and one that fails it raises `sqlite3.DatabaseError`, as other damage does.
"""

import sqlite3
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter

import msgspec
from cachetools import LRUCache
from msgspec import Raw

from squadbus.bus.wire.history import Record

SCHEMA = "CREATE TABLE IF NOT EXISTS blocks (first INTEGER PRIMARY KEY, packed BLOB);"
_BLOCK_BYTES = 48 * 1024
_GZIP = 31
_decode_record = msgspec.json.Decoder(Record).decode
_position = attrgetter("position")


class Entry(msgspec.Struct, array_like=True, gc=False):
    position: int
    time: int
    lane: str | None  # of mail, with its place there
    place: int
    readers: tuple[str, ...]  # members' ids; with none, the whole squad
    json: Raw

    @property
    def record(self) -> Record:
        return _decode_record(self.json)


_decode_block = msgspec.json.Decoder(list[Entry]).decode


def pack(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value), 4, _GZIP)


def unpack(packed: bytes) -> bytes:
    try:
        return zlib.decompress(packed, _GZIP)
    except (zlib.error, TypeError) as error:
        raise sqlite3.DatabaseError(f"a row fails its checksum: {error}") from None


class Blocks:
    """The caller holds the transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._recent: LRUCache[int, list[Entry]] = LRUCache(8)
        self._current: list[Entry] = []

    def get(self, position: int) -> Entry:
        entries = self._current
        if not (entries and entries[0].position <= position <= entries[-1].position):
            entries = self._current = self._read(self._first_by(position))
        found = bisect_left(entries, position, key=_position)
        if found == len(entries) or entries[found].position != position:
            raise sqlite3.DatabaseError("a word leads to no record")
        return entries[found]

    def since(self, position: int) -> Iterator[tuple[int, list[Entry]]]:
        """Each block and its key, from the one that holds this position."""
        first: int | None = self._first_by(position) or self._next_after(0)
        while first is not None:
            yield first, self._read(first)
            first = self._next_after(first)

    def append(self, entries: list[Entry]) -> None:
        if not entries:
            return
        first = self._first_by(entries[0].position)
        block = list(self._read(first))
        size = sum(len(entry.json) for entry in block)
        for entry in entries:
            if not block or size + len(entry.json) > _BLOCK_BYTES:
                if block and block[-1].position >= entries[0].position:
                    self.replace(first, block)
                first, block, size = entry.position, [], 0
            block.append(entry)
            size += len(entry.json)
        self.replace(first, block)

    def replace(self, first: int, entries: list[Entry]) -> None:
        self._current = []
        self._recent.pop(first, None)
        if entries:
            self._db.execute("REPLACE INTO blocks VALUES (?, ?)", (first, pack(entries)))
        else:
            self._db.execute("DELETE FROM blocks WHERE first = ?", (first,))

    def _read(self, first: int) -> list[Entry]:
        if first not in self._recent:
            row = self._db.execute("SELECT packed FROM blocks WHERE first = ?", (first,)).fetchone()
            self._recent[first] = _decode_block(unpack(row[0])) if row else []
        return self._recent[first]

    def _first_by(self, position: int) -> int:
        return self._db.execute("SELECT max(first) FROM blocks WHERE first <= ?", (position,)).fetchone()[0] or 0

    def _next_after(self, first: int) -> int | None:
        return self._db.execute("SELECT min(first) FROM blocks WHERE first > ?", (first,)).fetchone()[0] or None
