"""Which vendor sessions each of a home's agents has had, so that its transcripts can be found after it has ended."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.files import private_folder
from squadbus.base.growing_file import GrowingFile
from squadbus.vendors.records import FOLDER


class IndexedSession(msgspec.Struct, frozen=True):
    vendor: str
    session: str
    transcript: str | None
    at: float  # When it became this agent's.
    version: Literal[1] = 1


def _file(home: Path, agent: str) -> Path:
    return home / FOLDER / "sessions" / f"{agent}.jsonl"


def note_session(home: Path, agent: str, vendor: str, session: str, transcript: str | None) -> None:
    """For each time that an agent's session or transcript changes. A full disk must not hold a hook up."""
    with suppress(OSError):
        private_folder(_file(home, agent).parent)
        with _file(home, agent).open("ab") as file:
            file.write(msgspec.json.encode(IndexedSession(vendor, session, transcript, time.time())) + b"\n")


def sessions_of(home: Path, agent: str) -> Iterator[IndexedSession]:
    for line in GrowingFile(_file(home, agent)).new_lines():
        with suppress(msgspec.DecodeError):  # The machine lost power in mid-line.
            yield msgspec.json.decode(line, type=IndexedSession)
