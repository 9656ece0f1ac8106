"""The ledger's effect so far, in SQLite: every row and receipt. It can be deleted, and is then rebuilt.

It is the controller's snapshot too. A restart loads the open rows, and replays the records that came after.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from squadbus.control.core.queues import ANY_BATCH
from squadbus.control.core.state import R
from squadbus.control.ledger import NO_PREVIOUS, Receipt
from squadbus.control.rows import TABLES, Handoff, Row

_VERSION = 1
_SCHEMA = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 8000;
PRAGMA cache_size = -32000;
PRAGMA user_version = {_VERSION};
CREATE TABLE IF NOT EXISTS place (id INTEGER PRIMARY KEY, json BLOB);
CREATE TABLE IF NOT EXISTS rows (kind TEXT, key TEXT, open INTEGER, json BLOB, PRIMARY KEY (kind, key));
CREATE INDEX IF NOT EXISTS open_rows ON rows (kind) WHERE open;
CREATE TABLE IF NOT EXISTS handoffs (number INTEGER PRIMARY KEY, batch TEXT, state TEXT, open INTEGER, json BLOB);
CREATE INDEX IF NOT EXISTS open_handoffs ON handoffs (number) WHERE open;
CREATE INDEX IF NOT EXISTS by_batch ON handoffs (batch) WHERE batch IS NOT NULL;
CREATE TABLE IF NOT EXISTS counts (batch TEXT, state TEXT, count INTEGER, PRIMARY KEY (batch, state)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS receipts (key TEXT PRIMARY KEY, record INTEGER, json BLOB) WITHOUT ROWID;
"""
_encode = msgspec.json.encode
_decode_handoff = msgspec.json.Decoder(Handoff).decode
_decode_receipt = msgspec.json.Decoder(Receipt).decode


class Position(msgspec.Struct):
    """How far into the ledger the archive reaches."""

    number: int = 0
    hash: str = NO_PREVIOUS
    sequence: int = 0
    time: int = 0
    told: int = 0
    told_sequence: int = 0
    counters: tuple[int, int] = (0, 0)


class Archive:
    def __init__(self, path: Path | str = ":memory:") -> None:
        self._db = sqlite3.connect(path)
        if self._db.execute("PRAGMA user_version").fetchone()[0] not in (0, _VERSION):
            self._db.close()
            raise sqlite3.DatabaseError("another version wrote it")
        self._db.executescript(_SCHEMA)
        self._look_up = self._db.cursor().execute  # every command asks for its receipt

    def close(self) -> None:
        self._db.close()

    def place(self) -> Position:
        found = self._db.execute("SELECT json FROM place").fetchone()
        return msgspec.json.decode(found[0], type=Position) if found else Position()

    def open_rows(self) -> Iterator[Row]:
        for kind, json in self._db.execute("SELECT kind, json FROM rows WHERE open"):
            yield msgspec.json.decode(json, type=TABLES[kind])
        for (json,) in self._db.execute("SELECT json FROM handoffs WHERE open"):
            yield _decode_handoff(json)

    def row(self, kind: type[R], key: str) -> R | None:
        if kind.table == Handoff.table:
            number = key.rpartition("-")[2]
            found = self._db.execute("SELECT json FROM handoffs WHERE number = ?", (number,)).fetchone()
        else:
            found = self._db.execute("SELECT json FROM rows WHERE kind = ? AND key = ?", (kind.table, key)).fetchone()
        row = msgspec.json.decode(found[0], type=kind) if found else None
        return row if row is not None and row.key == key else None

    def counts(self, batch: str) -> Counter[str]:
        """Of closed handoffs, by state."""
        return Counter(dict(self._db.execute("SELECT state, count FROM counts WHERE batch = ?", (batch,))))

    def handoffs(self, batch: str | None, states: Iterable[str], after: int, limit: int) -> list[Handoff]:
        wanted = list(states)
        conditions = ["number > :after", "state IN (SELECT value FROM json_each(:states))"]
        if not {"done", "cancelled"} & set(wanted):
            conditions.append("open")
        if batch is not None:
            conditions.append("batch = :batch")
        query = f"SELECT json FROM handoffs WHERE {' AND '.join(conditions)} ORDER BY number LIMIT :limit"
        values = {"after": after, "states": _encode(wanted).decode(), "batch": batch, "limit": limit}
        return [_decode_handoff(json) for (json,) in self._db.execute(query, values)]

    def receipt(self, key: str) -> tuple[Receipt, int] | None:
        found = self._look_up("SELECT json, record FROM receipts WHERE key = ?", (key,)).fetchone()
        return (_decode_receipt(found[0]), found[1]) if found else None

    def save(
        self, place: Position, rows: dict[tuple[str, str], Row | None], receipts: dict[str, tuple[Receipt, int]]
    ) -> None:
        handoffs = [row for row in rows.values() if isinstance(row, Handoff)]
        others = {key: row for key, row in rows.items() if key[0] != Handoff.table}
        closed = Counter(
            (batch, handoff.state)
            for handoff in handoffs
            if not handoff.is_open
            for batch in (ANY_BATCH, handoff.batch)
            if batch
        )
        with self._db as db:
            db.execute("REPLACE INTO place VALUES (1, ?)", (_encode(place),))
            db.executemany(
                "REPLACE INTO handoffs VALUES (?, ?, ?, ?, ?)",
                [(row.number, row.batch, row.state, row.is_open, _encode(row)) for row in handoffs],
            )
            db.executemany("DELETE FROM rows WHERE kind = ? AND key = ?", [key for key in others if not others[key]])
            db.executemany(
                "REPLACE INTO rows VALUES (?, ?, ?, ?)",
                [(*key, row.is_open, _encode(row)) for key, row in others.items() if row],
            )
            db.executemany(
                "INSERT INTO counts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count",
                [(*key, count) for key, count in closed.items()],
            )
            db.executemany(
                "INSERT INTO receipts VALUES (?, ?, ?)",
                [(key, record, _encode(receipt)) for key, (receipt, record) in receipts.items()],
            )
