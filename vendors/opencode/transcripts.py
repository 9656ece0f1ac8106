"""opencode's records: one SQLite database for all sessions. A subagent's session names its parent."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from squadbus.vendors.catalog import Folder
from squadbus.vendors.opencode.launch import session_title
from squadbus.vendors.transcripts import (
    MISFIT,
    Feed,
    Output,
    Row,
    Search,
    Source,
    Spend,
    Transcripts,
    Utterance,
    call_text,
)

_MESSAGES = """
    SELECT m.id, m.time_created, m.data, coalesce(max(p.time_updated), 0),
        json_group_array(json_object('tool', json_extract(p.data, '$.tool'), 'callID', p.id,
            'created', p.time_created, 'state', json_object('status', json_extract(p.data, '$.state.status'))))
    FROM message m LEFT JOIN part p ON p.message_id = m.id
    WHERE m.session_id = ? AND m.time_created >= ? GROUP BY m.id ORDER BY m.time_created, m.id"""
_FAMILY = """
    WITH RECURSIVE family(id) AS (
        SELECT id FROM session
        WHERE id IN (SELECT value FROM json_each(?)) OR title IN (SELECT value FROM json_each(?))
        UNION SELECT session.id FROM session JOIN family ON session.parent_id = family.id)
    SELECT id FROM family"""
_RECENT = """
    SELECT id FROM session WHERE directory = ? AND time_updated >= ? AND parent_id IS NULL AND title NOT LIKE ?
    ORDER BY time_created"""
_PARTS = """
    SELECT p.time_created, json_extract(m.data, '$.role'), p.data FROM part p JOIN message m ON p.message_id = m.id
    WHERE m.session_id = ? ORDER BY p.time_created, p.id"""


def _query(database: Path, statement: str, *values: object) -> list[Any]:
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True, timeout=0.2)) as connection:
            return connection.execute(statement, values).fetchall()
    except sqlite3.Error as error:
        raise OSError(f"{database} cannot be read: {error}") from None


def _spend(row: Row) -> Spend:
    tokens = row["tokens"]
    read, written = tokens["cache"]["read"], tokens["cache"]["write"]
    sent, received = tokens["input"] + read + written, tokens["output"] + tokens["reasoning"]
    usd = row.get("cost") or None  # It writes zero when it knows no price.
    return Spend(row["modelID"], row["time"]["created"] / 1000, sent, received, read, written, usd=usd)


class OpencodeFeed(Feed):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._files = Path(source.path), Path(f"{source.path}-wal")
        self._stamp: list[int] = []
        self._from = 0  # When the oldest message that may still change was created.

    def poll(self) -> None:
        with suppress(OSError):
            stamp = [file.stat().st_mtime_ns for file in self._files if file.exists()]
            if stamp != self._stamp:
                self._read_messages()
                # A write within the same tick of the file system's clock would leave the stamp as it is.
                self._stamp = stamp if time.time_ns() - max(stamp) > 1e9 else []

    def _read_messages(self) -> None:
        for message, created, data, updated, parts in _query(
            self._files[0], _MESSAGES, self.source.session, self._from
        ):
            with suppress(*MISFIT):
                row = msgspec.json.decode(data)
                self.read(row | {"id": message, "parts": msgspec.json.decode(parts), "parts_updated": updated})
                if row["role"] == "assistant":
                    self._from = created

    def read(self, row: Row) -> None:
        """A row of its `message` table, with `id` and the `parts` of that message added."""
        times, error = row["time"], row.get("error")
        if row.get("finish"):  # Until then its tokens are zero.
            self.count(row["id"], times["created"] / 1000, lambda: _spend(row))
        at = max(times.get("completed", times["created"]), row["parts_updated"]) / 1000
        running = [part for part in row["parts"] if part.get("state", {}).get("status") in ("pending", "running")]
        self.tools = {part["callID"]: part["tool"] for part in running}
        self.advance("idle" if error or row.get("finish") not in (None, "tool-calls") else "model", at)
        if self.tools:  # A call's part is rewritten as it prints, long after its process started.
            self.tools_since = min(part["created"] for part in running) / 1000
        if error and error["name"] != "MessageAbortedError":
            self.error = error.get("data", {}).get("message", error["name"])


class OpencodeOutput(Output):
    def read(self, row: Row) -> None:
        self.session = self.session or row["sessionID"]
        self.has_replied |= row["type"] == "step_finish"


class OpencodeTranscripts(Transcripts):
    folder = Folder("XDG_DATA_HOME", ".local/share", "opencode")
    feed, output = OpencodeFeed, OpencodeOutput
    prompt_tools = frozenset({"bash", "edit", "write", "apply_patch"})

    def certain(self, search: Search) -> Iterator[Source]:
        ids = [*search.sessions, *(source.session for source in search.known)]
        titles = [session_title(session) for session in search.sessions]
        lists = (msgspec.json.encode(each).decode() for each in (ids, titles))
        for (session,) in _query(self._database(search), _FAMILY, *lists) if ids else ():
            yield Source(str(self._database(search)), session)

    def likely(self, search: Search) -> list[Source]:
        found = _query(self._database(search), _RECENT, search.cwd, search.started * 1000, session_title("%"))
        return [Source(str(self._database(search)), session) for (session,) in found]

    def _database(self, search: Search) -> Path:
        return search.folder / f"{self.folder.below}.db"

    def utterances(self, source: Source) -> Iterator[Utterance]:
        for created, role, data in _query(Path(source.path), _PARTS, source.session):
            with suppress(*MISFIT):
                part, at = msgspec.json.decode(data), created / 1000
                if part["type"] == "text" and not part.get("synthetic"):
                    yield Utterance(at, "prompt" if role == "user" else "said", part["text"])
                elif part["type"] == "tool":
                    call = part["state"]
                    yield Utterance(at, "tool", call_text(part["tool"], call["input"]))
                    yield Utterance(call["time"]["end"] / 1000, "output", call.get("output") or call.get("error", ""))


TRANSCRIPTS = OpencodeTranscripts()
