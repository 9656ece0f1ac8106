"""The ledger's effect so far, in SQLite: every row and receipt. It can be deleted, and is then rebuilt.

It is the controller's snapshot too. A restart loads the open rows, and replays the records that came after.

Nothing in it is believed unchecked. Each value carries a checksum over its key too. Opening the file proves that no
key has changed or gone, since a missing pause or receipt would pass for one that never was. A damaged file is deleted.
"""

import hashlib
import os
import re
import sqlite3
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from squadbus.control.core.queues import ANY_BATCH
from squadbus.control.core.state import IndexFailure, R
from squadbus.control.ledger import RULES_VERSION, Position, Receipt
from squadbus.control.lifecycle import OPEN_STATES
from squadbus.control.rows import TABLES, Handoff, Row

T = TypeVar("T")

_VERSION = 100 * RULES_VERSION + 4  # rows are kept in the shape that their rules gave them
_SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 500;
PRAGMA journal_size_limit = 2000000;
PRAGMA cache_size = -8000;
"""
_SCHEMA = f"""
BEGIN;
PRAGMA user_version = {_VERSION};
CREATE TABLE rows (kind TEXT, key TEXT, open INTEGER, value BLOB, PRIMARY KEY (kind, key));
CREATE INDEX open_rows ON rows (kind) WHERE open;
CREATE TABLE handoffs (number INTEGER PRIMARY KEY, batch TEXT, state TEXT, open INTEGER, value BLOB);
CREATE INDEX open_handoffs ON handoffs (number) WHERE open;
CREATE INDEX by_batch ON handoffs (batch, number, state) WHERE batch IS NOT NULL;
CREATE TABLE receipts (series INTEGER, n INTEGER, value BLOB, PRIMARY KEY (series, n)) WITHOUT ROWID;
"""
_NOT_DAMAGE = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_NOMEM,
)
_MODULUS = 2**31 - 1  # a prime, so that any changed bit of a key changes its remainder
# Values are too short to compress alone. This is what most of them have in common; changing it needs a new version.
_COMMON = (
    b'"to":"capability":"priority":"attempts":"after":["evidence":["commit"],"proof":[{"kind":"commit","digest":"'
    b'"checker":"job":"branch":"result_data":{"data":{"text":"batch":"{"id":"-1","fence":1,"title":"'
    b'","state":"offered"}{"id":"-","state":"done","title":"","offerer":"/planner","lease":60.0,"offered_at":1'
    b',"fence":1000,"last_owner":"/worker","result":"","changed_at":1,"record":,"claimed_at":1'
)
_HEX = re.compile("[0-9a-f]{32}")
_encode = msgspec.json.encode
_pack_receipt = msgspec.msgpack.Encoder().encode
_unpack_receipt = msgspec.msgpack.Decoder(tuple[int, Any, bytes, str | None]).decode


class _Header(msgspec.Struct):
    salt: bytes  # so that nobody can choose request ids whose keys collide
    position: Position
    closed_handoffs: int = 0  # the sum of their numbers
    receipts: int = 0  # the sum of their keys' remainders


class Archive:
    _header: _Header

    def __init__(self, path: Path | str = ":memory:") -> None:
        """Raises IndexFailure if it is damaged or of another version. It is then gone, so that a second try works."""
        self._path, self._is_damaged = path, False
        self._db = sqlite3.connect(path)
        self._cursor = self._db.cursor()
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()
        if self._is_damaged and isinstance(self._path, Path):
            for suffix in ("-wal", ""):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    def position(self) -> Position:
        return msgspec.structs.replace(self._header.position)

    def open_rows(self) -> Iterator[Row]:
        for kind, key, value in self._query("SELECT kind, key, value FROM rows WHERE open"):
            json = self._unpack(value, kind, key)
            yield msgspec.json.decode(json, type=TABLES[kind])
        yield from self._handoffs("open")

    def row(self, kind: type[R], key: str) -> R | None:
        if kind.table != Handoff.table:
            return self.value(kind.table, key, kind)
        found: list[Any] = self._handoffs("number = ?", (key.rpartition("-")[2],))
        return found[0] if found and found[0].key == key else None

    def value(self, kind: str, key: str, type: type[T]) -> T | None:
        found = self._query("SELECT value FROM rows WHERE kind = ? AND key = ?", (kind, key))
        return msgspec.json.decode(self._unpack(found[0][0], kind, key), type=type) if found else None

    def keep(self, kind: str, key: str, value: object) -> None:
        """For what is worth knowing after a restart, and is not in the ledger."""
        try:
            with self._db:
                self._put(kind, key, value)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def latest_key(self, kind: str, at_most: str) -> str | None:
        key: str | None = self._query("SELECT max(key) FROM rows WHERE kind = ? AND key <= ?", (kind, at_most))[0][0]
        return key

    def all_counts(self) -> dict[str, dict[str, int]]:
        found = self._query("SELECT key, value FROM rows WHERE kind = 'counts'")
        return {batch: msgspec.json.decode(self._unpack(value, "counts", batch)) for batch, value in found}

    def counts(self, batch: str) -> Counter[str]:
        """Of closed handoffs, by state."""
        return Counter(self.value("counts", batch, dict[str, int]))

    def batches(self, after: str, limit: int) -> list[str]:
        """Those with closed handoffs, by name."""
        query = "SELECT key FROM rows WHERE kind = 'counts' AND key > ? ORDER BY key LIMIT ?"
        return [name for (name,) in self._query(query, (max(after, ANY_BATCH), limit))]

    def handoffs(
        self, batch: str | None, states: Iterable[str], after: int, limit: int, newest_first: bool = False
    ) -> list[Handoff]:
        wanted = list(states)
        conditions = ["state IN (SELECT value FROM json_each(:states))"]
        if after:
            conditions.append("number < :after" if newest_first else "number > :after")
        if set(wanted) <= set(OPEN_STATES):
            conditions.append("open")
        if batch is not None:
            conditions.append("batch = :batch")
        values = {"after": after, "states": _encode(wanted).decode(), "batch": batch, "limit": limit}
        order = "DESC" if newest_first else "ASC"
        return self._handoffs(f"{' AND '.join(conditions)} ORDER BY number {order} LIMIT :limit", values)

    def receipt(self, key: str) -> tuple[Receipt, int] | None:
        found = self._query("SELECT value FROM receipts WHERE series = ? AND n = ?", self._receipt_key(key))
        if not found:
            return None
        record, digest, packed, code = _unpack_receipt(self._checked(found[0][0], key))
        digest = digest.hex() if isinstance(digest, bytes) else digest
        if code is None:
            return Receipt(digest, Raw(_expand(packed))), record
        return Receipt(digest, code=code, message=_expand(packed).decode()), record

    def save(
        self, position: Position, rows: dict[tuple[str, str], Row | None], receipts: dict[str, tuple[Receipt, int]]
    ) -> None:
        header = msgspec.structs.replace(self._header, position=msgspec.structs.replace(position))
        handoffs = [row for row in rows.values() if isinstance(row, Handoff)]
        closed: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for handoff in (handoff for handoff in handoffs if not handoff.is_open):
            header.closed_handoffs += handoff.number
            for batch in filter(None, (ANY_BATCH, handoff.batch)):
                closed[batch][handoff.state] += 1
        packed = [(*self._receipt_key(key), _receipt_value(key, *kept)) for key, kept in receipts.items()]
        header.receipts += sum(series % _MODULUS + n % _MODULUS for series, n, _ in packed)
        try:
            with self._db as db:
                db.executemany("REPLACE INTO handoffs VALUES (?, ?, ?, ?, ?)", map(_handoff_columns, handoffs))
                db.executemany("INSERT INTO receipts VALUES (?, ?, ?)", packed)
                for (kind, key), row in rows.items():
                    if row is None:
                        db.execute("DELETE FROM rows WHERE kind = ? AND key = ?", (kind, key))
                    elif kind != Handoff.table:
                        self._put(kind, key, row, row.is_open)
                for batch, counts in closed.items():
                    self._put("counts", batch, dict(counts + self.counts(batch)))
                self._put("header", "", header)
        except sqlite3.Error as error:
            raise self._failure(error) from error
        self._header = header

    def _open(self) -> None:
        try:
            self._db.executescript(_SETTINGS)
            if not self._query("SELECT 1 FROM sqlite_master"):
                self._db.executescript(_SCHEMA)
                self.keep("header", "", _Header(os.urandom(16), Position()))
            if self._query("PRAGMA user_version") != [(_VERSION,)]:
                raise self._damaged("another version wrote it")
            if (header := self.value("header", "", _Header)) is None:
                raise self._damaged("it has no header")
            self._header = header
            self._check_keys()
        except (sqlite3.Error, UnicodeError) as error:
            raise self._failure(error) from error

    def _check_keys(self) -> None:
        if self._query("PRAGMA integrity_check(1)") != [("ok",)]:
            raise self._damaged("its pages disagree")
        [found] = self._query(
            "SELECT (SELECT count(*) FROM rows WHERE open) + (SELECT count(*) FROM handoffs WHERE open),"
            " (SELECT coalesce(sum(number), 0) FROM handoffs WHERE state IN ('done', 'cancelled')),"
            f" (SELECT coalesce(sum(series % {_MODULUS} + n % {_MODULUS}), 0) FROM receipts)"
        )
        if found != (self._header.position.open_rows, self._header.closed_handoffs, self._header.receipts):
            raise self._damaged("rows are missing")
        self._db.execute("PRAGMA shrink_memory")

    def _handoffs(self, condition: str, values: Any = ()) -> list[Handoff]:
        found = self._query(f"SELECT value, number, batch, state FROM handoffs WHERE {condition}", values)
        return [msgspec.json.decode(self._unpack(*columns), type=Handoff) for columns in found]

    def _put(self, kind: str, key: str, value: object, is_open: bool = False) -> None:
        self._db.execute("REPLACE INTO rows VALUES (?, ?, ?, ?)", (kind, key, is_open, _pack(value, kind, key)))

    def _receipt_key(self, key: str) -> tuple[int, int]:
        """The ids that one session numbers stay side by side, so that saving them changes few pages."""
        series, _, n = key.rpartition("-")
        is_numbered = n.isascii() and n.isdigit() and n[0] != "0" and len(n) < 16
        hashed = hashlib.blake2b(
            (series if is_numbered else key).encode(), digest_size=16, salt=self._header.salt
        ).digest()
        return int.from_bytes(hashed[:8]) >> 1, int(n) if is_numbered else int.from_bytes(hashed[8:]) >> 1

    def _query(self, sql: str, values: Any = ()) -> list[Any]:
        try:
            return self._cursor.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _unpack(self, value: object, *key: object) -> bytes:
        return _expand(self._checked(value, *key))

    def _checked(self, value: object, *key: object) -> bytes:
        if not isinstance(value, bytes) or value != _with_checksum(value[4:], *key):
            raise self._damaged("a value does not match its checksum")
        return value[4:]

    def _damaged(self, why: str) -> IndexFailure:
        self._is_damaged = True
        return IndexFailure("index_damaged", f"The controller's index is rebuilt from the ledger, because {why}.")

    def _failure(self, error: Exception) -> IndexFailure:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
            return IndexFailure("index_unusable", f"The controller's index cannot be used: {error}.")
        return self._damaged(f"SQLite says: {error}")


def _handoff_columns(handoff: Handoff) -> tuple[object, ...]:
    key = handoff.number, handoff.batch, handoff.state
    return *key, handoff.is_open, _pack(handoff, *key)


def _receipt_value(key: str, receipt: Receipt, record: int) -> bytes:
    words = receipt.result if receipt.code is None else receipt.message.encode()
    digest = bytes.fromhex(receipt.digest) if _HEX.fullmatch(receipt.digest) else receipt.digest  # as when redacted
    return _with_checksum(_pack_receipt((record, digest, _compress(words), receipt.code)), key)


def _pack(value: object, *key: object) -> bytes:
    return _with_checksum(_compress(_encode(value)), *key)


def _with_checksum(data: bytes, *key: object) -> bytes:
    return zlib.crc32(data, zlib.crc32(ascii(key).encode())).to_bytes(4) + data


def _compress(data: bytes | Raw) -> bytes:
    # A small window and hash table, since setting them up costs more than compressing a short value.
    compressor = zlib.compressobj(3, wbits=-12, memLevel=3, zdict=_COMMON)
    return compressor.compress(data) + compressor.flush()


def _expand(data: bytes) -> bytes:
    return zlib.decompressobj(-12, zdict=_COMMON).decompress(data)
