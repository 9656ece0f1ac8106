"""What a machine keeps of its runs, so that one that was killed can carry on. There is one folder for each batch."""

import os
from functools import reduce
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from squadbus.base.files import read_json, try_lock, write_json
from squadbus.base.process import ProcessId
from squadbus.supervisor.usage import Usage


class RunRecord(msgspec.Struct, kw_only=True):
    """The latest run. One that has no `ending` and no process was killed, and the next start continues it."""

    version: Literal[1] = 1
    repository: str
    remote: str | None
    budget: float
    started: float
    runner: ProcessId | None = None
    workers: list[str] = []
    spent: dict[str, Usage] = {}  # by task
    merged: dict[str, str] = {}  # all that was ever seen on the branch, which a person may since have deleted
    uncounted_seconds: float = 0
    ending: str | None = None
    ended: float | None = None

    @property
    def usage(self) -> Usage:
        return reduce(Usage.plus, self.spent.values(), Usage())


class Store:
    def __init__(self, home: Path, batch: str) -> None:
        self.home, self.batch = home, batch
        self.path = home / "work" / "batches" / batch
        self.tasks, self.output = self.path / "tasks", self.path / "output.log"
        # Beside the home, not in it, so that no agent works a few folders away from the keys.
        self.worktrees = home.with_name(f"{home.name}-worktrees") / batch
        self.merging = self.worktrees / "merging"  # The merge queue checks one commit at a time, here.
        self.branch = f"squadbus/{batch.partition('@')[0]}"
        self._record = self.path / "run.json"

    def task_file(self, name: str) -> Path:
        return self.tasks / f"{name}.json"

    def lock(self) -> int | None:
        """None if a runner of this batch is at work."""
        return try_lock(self.path / "lock")

    def read(self) -> RunRecord | None:
        return read_json(self._record, RunRecord) if self._record.exists() else None

    def write(self, record: RunRecord) -> None:
        write_json(self._record, record)

    def runners(self) -> list[psutil.Process]:
        """The latest run's process, if it is still there."""
        record = self.read()
        return [process] if record and record.runner and (process := record.runner.find()) else []


def stores(home: Path) -> list[Store]:
    return [Store(home, path.parent.name) for path in sorted(home.glob("work/batches/*/run.json"))]


def repository_of(home: Path, batch: str) -> Path | None:
    """The checkout from which this machine worked on a batch."""
    record = None if os.sep in batch else Store(home, batch).read()
    return Path(record.repository) if record else None
