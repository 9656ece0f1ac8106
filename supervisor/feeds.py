"""Following the vendors' records as they grow."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol

import msgspec

from squadbus.supervisor.transcripts import Reader, Reading, read_command, read_opencode

# The formats are the vendors' to change. A row that no longer fits is passed over, and the rest are still read.
MISFIT = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class Feed(Protocol):
    reading: Reading

    def poll(self) -> None: ...


class Tail:
    """The whole lines that have been added to a file."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self.unfinished = b""  # What follows the last line break.

    def new_lines(self) -> Iterator[bytes]:
        with suppress(OSError):
            size = self._path.stat().st_size
            if size < self._offset:
                self._offset = 0
            if size == self._offset:
                return
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    self.unfinished = b"" if line.endswith(b"\n") else line
                    if self.unfinished:
                        return
                    self._offset += len(line)
                    yield line


class LineFeed:
    def __init__(self, path: Path, reader: Reader) -> None:
        self.reading = Reading()
        self._tail, self._reader = Tail(path), reader

    def poll(self) -> None:
        for line in self._tail.new_lines():
            with suppress(*MISFIT):
                self._reader(self.reading, msgspec.json.decode(line))


class CommandFeed:
    """Any other program's own report of its usage. When each line was first seen is kept, for after a restart."""

    def __init__(self, path: Path) -> None:
        self.reading = Reading()
        self._tail, self._times_file = Tail(path), path.with_suffix(".times")
        self._times = [float(at) for at in re.findall(rb"\d+\.\d+", b"".join(Tail(self._times_file).new_lines()))]
        self._lines = 0
        self._complaint = ""

    def poll(self) -> None:
        for line in self._tail.new_lines():
            self._lines += 1
            self._complaint = self._count(self._lines, line) or self._complaint
        # A last line with no line break counts as it stands, and is read again in case it is still being written.
        last = self._tail.unfinished
        self.reading.complaint = (self._count(self._lines + 1, last) if last else "") or self._complaint

    def _count(self, number: int, line: bytes) -> str:
        """Returns why the line does not count, if it does not."""
        if number > len(self._times):
            self._times.append(time.time())
            with suppress(OSError), self._times_file.open("a") as file:  # A full disk must not hide what is spent.
                print(self._times[-1], file=file)
        try:
            if text := line.decode("utf-8-sig").strip():
                self.reading.spends[str(number)] = read_command(text, self._times[number - 1])
        except (ValueError, RecursionError) as error:
            return f"Line {number} of its usage file is not counted: {error}"
        return ""


def query(database: Path, statement: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True, timeout=0.2)) as connection:
        return connection.execute(statement, values).fetchall()


class OpencodeFeed:
    def __init__(self, database: Path, session: str) -> None:
        self.reading = Reading()
        self._database, self._session = database, session
        self._files = database, database.with_name(f"{database.name}-wal")
        self._stamp: list[int] = []
        self._from = 0  # When the oldest message that may still change was created.

    def poll(self) -> None:
        with suppress(OSError, sqlite3.Error):
            stamp = [file.stat().st_mtime_ns for file in self._files if file.exists()]
            if stamp != self._stamp:
                self._read()
                # A write within the same tick of the file system's clock would leave the stamp as it is.
                self._stamp = stamp if time.time_ns() - max(stamp) > 1e9 else []

    def _read(self) -> None:
        messages = """
            SELECT m.id, m.time_created, m.data, coalesce(max(p.time_updated), 0),
                json_group_array(json_object('tool', json_extract(p.data, '$.tool'), 'callID', p.id,
                    'created', p.time_created,
                    'state', json_object('status', json_extract(p.data, '$.state.status'))))
            FROM message m LEFT JOIN part p ON p.message_id = m.id
            WHERE m.session_id = ? AND m.time_created >= ? GROUP BY m.id ORDER BY m.time_created, m.id"""
        for message, created, data, updated, parts in query(self._database, messages, self._session, self._from):
            with suppress(*MISFIT):
                row = msgspec.json.decode(data)
                row |= {"id": message, "parts": msgspec.json.decode(parts), "parts_updated": updated}
                read_opencode(self.reading, row)
                if row["role"] == "assistant":
                    self._from = created
