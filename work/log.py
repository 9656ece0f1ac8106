"""What workers were told, said and did. It stays on this machine, in one file of JSON lines for each task."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.files import private_folder

Kind = Literal["prompt", "said", "tool", "permission", "output", "event"]


class Entry(msgspec.Struct, frozen=True):
    at: float
    agent: str
    task: str
    kind: Kind
    text: str
    version: Literal[1] = 1


def log_folder(home: Path) -> Path:
    return home / "work" / "logs"


class TaskLog:
    """Call it to add an entry by one agent to one task's file."""

    def __init__(self, home: Path, agent: str, task: str) -> None:
        self._path = private_folder(log_folder(home)) / f"{task}.jsonl"
        self._agent, self._task = agent, task

    def __call__(self, kind: Kind, text: str) -> None:
        line = msgspec.json.encode(Entry(time.time(), self._agent, self._task, kind, text)) + b"\n"
        with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
            file.write(line)


def read_log(home: Path, task: str | None = None, agent: str | None = None) -> list[Entry]:
    """Oldest first. `agent` is an agent's own name, without its member's."""
    paths = (path for path in log_folder(home).glob("*.jsonl") if task in (None, path.stem))
    entries = (entry for path in paths for entry in _entries(path) if agent in (None, entry.agent))
    return sorted(entries, key=lambda entry: entry.at)


def _entries(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        for line in file:
            with suppress(msgspec.DecodeError):  # A crash may have cut a line short.
                yield msgspec.json.decode(line, type=Entry)
