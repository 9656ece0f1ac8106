"""What the workers of one run share."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.tasks import Background, Coalescer
from squadbus.changes.queue import MergeQueue
from squadbus.work.settings import Settings
from squadbus.work.spending import Spending
from squadbus.work.store import RunRecord, Store
from squadbus.work.worktree import Repository, Worktree

REST_SECONDS = 30 * 60

EventKind = Literal["started", "sent_back", "asking", "merged", "done", "stuck", "handed_on", "lost", "warning"]


class RunEvent(msgspec.Struct, frozen=True):
    """One line of a run's progress."""

    event: EventKind
    text: str
    task: str | None = None
    worker: str | None = None
    at: float = msgspec.field(default_factory=time.time)


class Rest(msgspec.Struct, frozen=True):
    until: float
    reason: str


class Context:
    def __init__(self, settings: Settings, store: Store, record: RunRecord, emit: Callable[[RunEvent], None]) -> None:
        self.settings, self.store, self.record, self.emit = settings, store, record, emit
        self.repository = Repository(Path(record.repository), settings.remote)
        self.queue = MergeQueue(self.repository.checkout, store.branch, settings.remote, review=bool(settings.review))
        self.spending = Spending(settings, record)
        self.granted: set[str] = set()  # what the person has allowed for this run
        self.failures: dict[str, int] = {}  # by vendor: tasks in a row on which its turns failed
        self.reclaiming: set[str] = set()  # workers that have yet to take back their unfinished tasks
        self.background = Background()
        self.saver = Coalescer(lambda: asyncio.to_thread(store.write, self._copy_of_record()), delay=0, interval=1)
        self._rests: dict[str, Rest] = {}
        self._rest_begun = asyncio.Event()

    def worktree(self, name: str, author: str) -> Worktree:
        return Worktree(self.repository, self.store.worktrees / name, f"{self.store.branch}.{name}", author)

    def rest(self, vendor: str, reason: str) -> None:
        """Its workers claim nothing for a while."""
        self._rests[vendor] = Rest(time.time() + REST_SECONDS, reason)
        self._rest_begun.set()
        self._rest_begun = asyncio.Event()

    def rest_of(self, vendor: str) -> Rest | None:
        rest = self._rests.get(vendor)
        return rest if rest and rest.until > time.time() else None

    async def until_resting(self, vendor: str) -> None:
        while not self.rest_of(vendor):
            await self._rest_begun.wait()

    def _copy_of_record(self) -> RunRecord:
        return msgspec.structs.replace(self.record, spent=dict(self.record.spent))
