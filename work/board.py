"""Follows a batch in the ledger, and its branch in git."""

import time
from contextlib import suppress

from msgspec.structs import replace

from squadbus.base.errors import SquadbusError
from squadbus.changes.queue import MergeQueue
from squadbus.control.governance_actions import BatchReport, GetBatch
from squadbus.sdk.agent import Agent
from squadbus.sdk.paging import ask_each
from squadbus.work.progress import Progress, Question, WorkerRow, count, task_rows
from squadbus.work.store import RunRecord, Store

ROWS_A_SECOND = 100  # on average, so that a large batch is read less often
STALE_SECONDS = 10
MOST_REASONS = 50


class Board:
    def __init__(self, agent: Agent, store: Store, record: RunRecord, queue: MergeQueue) -> None:
        self.report = BatchReport(store.batch, "running", {})
        self.approvals: list[Question] = []
        self._agent, self._store, self._record, self._queue = agent, store, record, queue
        self._read_at = 0.0

    @property
    def is_linked(self) -> bool:
        return "@" in self._store.batch

    async def poll(self) -> BatchReport:
        """The batch's state and counts at this moment. The rows follow when they are due."""
        now = await self._agent.do(GetBatch(self._store.batch, limit=0))
        age, has_changed = time.monotonic() - self._read_at, now.counts != self.report.counts
        if age > STALE_SECONDS or (has_changed and age > len(self.report.rows) / ROWS_A_SECOND):
            await self.read()
        await self._read_approvals()
        return now

    async def read(self) -> None:
        batch, done_before = self._store.batch, self.report.counts.get("done")
        report = await (self._agent.do(GetBatch(batch, limit=0)) if self.is_linked else self._agent.batch(batch))
        if report.counts.get("done") != done_before:
            with suppress(SquadbusError):  # The remote may be out of reach.
                self._record.merged = self._record.merged | await self._queue.landed()
        self.report, self._read_at = report, time.monotonic()

    async def read_in_full(self) -> None:
        """A row holds only the start of a reason, and a question comes at its end."""
        await self.read()
        await self._read_approvals()
        report = self.report
        blocked = [row.id for row in report.rows if row.state == "blocked"][:MOST_REASONS]
        reasons = {one.id: one.result for one in await ask_each(self._agent.handoff, blocked)}
        rows = (replace(row, result=reasons[row.id]) if row.id in reasons else row for row in report.rows)
        self.report = replace(report, rows=tuple(rows))

    def progress(self, workers: list[WorkerRow], *, is_running: bool) -> Progress:
        record = self._record
        tasks = task_rows(self.report.rows, record.merged, record.spent)
        return Progress(
            batch=self._store.batch,
            branch=self._store.branch,
            member=self._agent.session.me.member,
            is_running=is_running,
            ending=record.ending,
            seconds=(record.ended or time.time()) - record.started,
            usage=record.usage,
            budget=record.budget,
            counts=count(tasks, self.report.counts, len(record.merged)),
            tasks=tasks,
            workers=workers,
            approvals=self.approvals,
        )

    async def _read_approvals(self) -> None:
        tasks = {row.id for row in self.report.rows}
        self.approvals = [
            Question(approval.id, approval.asker, approval.deed)
            for approval in await self._agent.approvals()
            if approval.state == "pending"
            and (approval.asker in self._record.workers or approval.handoff in tasks or approval.kind == "sender")
        ]
