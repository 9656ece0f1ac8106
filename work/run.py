"""One run: this machine's workers on one batch, until they are stopped or there is nothing more for them to do."""

import asyncio
import itertools
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from squadbus.base.daemons import start_notifier
from squadbus.base.errors import Refused, Unreachable, best_effort
from squadbus.base.files import private_folder
from squadbus.base.interruption import Interrupted, unless
from squadbus.base.process import ProcessId
from squadbus.base.resource import Resource
from squadbus.base.tasks import stop
from squadbus.control.governance_actions import BatchReport
from squadbus.sdk.agent import Agent, connect
from squadbus.work.acp.kinds import AgentKind
from squadbus.work.board import Board
from squadbus.work.context import Context, RunEvent
from squadbus.work.names import name_stem, work_name
from squadbus.work.participant import Participant
from squadbus.work.progress import Progress, WorkerRow
from squadbus.work.review import Reviewer
from squadbus.work.settings import Settings
from squadbus.work.store import RunRecord, Store
from squadbus.work.tools import WorkerTools
from squadbus.work.worker import Worker

PATIENCE_SECONDS = 60
LOOK_SECONDS = 0.5
UNTAKEN_SECONDS = 12  # Work on offer that no worker has taken in this time is not for this machine.
LEAVING_SECONDS = 15
STOPPED, FINISHED = "It was stopped.", "Nothing is left that workers can do."


class Run(Resource):
    """Use it in `async with`, while holding the store's lock."""

    board: Board

    def __init__(self, settings: Settings, store: Store, record: RunRecord, emit: Callable[[RunEvent], None]) -> None:
        super().__init__()
        self._context = Context(settings, store, record, emit)
        self._workers: list[Worker] = []
        self._participants: list[Participant] = []
        self._stopping = asyncio.Event()
        self._idle_since: float | None = None
        self._told: dict[str, int] | None = None  # how the batch stood when the person was last told that it was over
        self._freed: set[tuple[str, int]] = set()

    def stop(self) -> None:
        self._stopping.set()

    def progress(self) -> Progress:
        away = None if self._agent.connected else "waiting for the hub"
        workers = [WorkerRow(who.label, away or who.activity, who.task, who.since) for who in self._participants]
        return self.board.progress(workers, is_running=self._context.record.ending is None)

    async def work(self, *, until_done: bool) -> None:
        """Afterwards, the record says why it ended."""
        context = self._context
        working = [asyncio.create_task(worker.run()) for worker in self._workers]
        try:
            ending = await unless(self._watch(working, until_done), self._stopping.wait())
        except Interrupted:
            ending = STOPPED
        finally:
            await stop(*working)
            await context.background.settle(LEAVING_SECONDS)
            await context.saver.cancel()
        context.record.ending, context.record.ended = ending, time.time()
        context.store.write(context.record)
        await context.repository.remove_worktree(context.store.merging)
        with best_effort():
            async with asyncio.timeout(LEAVING_SECONDS if self._agent.connected else 0):
                await self.board.read_in_full()
                context.store.write(context.record)  # with the last merges
                if ending != STOPPED:
                    await self._tell("budget_spent" if context.spending.excess == ending else "run_finished", ending)

    @property
    def _agent(self) -> Agent:
        """The run has no name of its own on the roster, and speaks through its first worker."""
        return self._participants[0].agent

    async def _open(self) -> None:
        context = self._context
        settings, store, record = context.settings, context.store, context.record
        workers = [await self._add_participant(kind, kind.vendor) for kind in settings.workers]
        _require_shared(workers, store.batch)
        reviewer = None
        if kind := settings.reviewer:
            reviewer = Reviewer(context, await self._add_participant(kind, "reviewer"))
            reviewer.who.show("idle", "idle")
        for who in workers:
            tools = await self._cleanup.enter_async_context(
                WorkerTools(who.agent, private_folder(store.path) / f"{who.label}.sock")
            )
            who.agent.heartbeat.describe(extra=tools.toolbox.sender_filter.presence_fields())
            self._workers.append(Worker(context, who, tools, reviewer))
        self._cleanup.push_async_callback(context.background.close)
        self.board = Board(self._agent, store, record, context.queue)
        await self.board.read()
        record.runner, record.workers = ProcessId.of(psutil.Process()), [who.agent.name for who in self._participants]
        store.write(record)
        start_notifier(store.home)

    async def _add_participant(self, kind: AgentKind, role: str) -> Participant:
        """Under the same name as in the last run, unless the person's other machine is using that."""
        store, mine = self._context.store, {who.name for who in self._participants}
        names = (f"{name_stem(store.batch)}-{role}-{number}" for number in itertools.count(1))
        for name in (name for name in names if name not in mine):
            async with connect(name, home=store.home, presence=False) as probe:
                others = [one for one in await probe.who(name=probe.name) if one.state not in ("offline", "unknown")]
            if all(one.host == socket.gethostname() for one in others):
                break
        who = Participant(connect(name, home=store.home, patience=PATIENCE_SECONDS), kind, store.batch)
        who.agent.heartbeat.folder = self._context.repository.checkout
        await self._cleanup.enter_async_context(who.agent)
        self._participants.append(who)
        return who

    async def _watch(self, working: list["asyncio.Task[None]"], until_done: bool) -> str:
        """Returns why the run ends."""
        while not (ending := self._workers_ending(working)):
            with suppress(Unreachable):
                batch = await self.board.poll()
                await self._free_tasks_of_former_workers()
                if reason := await self._why_finished(batch):
                    if until_done:
                        return reason
                    await self._tell_once(batch, reason)
            await asyncio.sleep(LOOK_SECONDS)
        return ending

    def _workers_ending(self, working: list["asyncio.Task[None]"]) -> str | None:
        """With the budget spent, work that needs no more turns is still merged."""
        errors = [error for task in working if task.done() and (error := task.exception())]
        for error in errors:
            if not isinstance(error, Refused):
                raise error
        busy = [
            worker for worker, task in zip(self._workers, working, strict=True) if not task.done() and worker.who.task
        ]
        if self._context.spending.excess and not busy:
            return self._context.spending.excess
        return str(errors[0]) if len(errors) == len(working) else None

    async def _why_finished(self, batch: BatchReport) -> str | None:
        """Why nothing more will happen here, if that is so. A pause or an approval is waited for."""
        if not all(worker.is_idle for worker in self._workers):
            self._idle_since = self._told = None
            return None
        if batch.state != "running":
            # A worker may have been between its last claim and its next when the batch was read.
            return FINISHED if (await self.board.poll()).state != "running" else None
        if all(rests := [self._context.rest_of(worker.who.kind.vendor) for worker in self._workers]):
            return f"No vendor can be used. {rests[0] and rests[0].reason}"
        is_held = self.board.approvals or any(worker.who.is_paused for worker in self._workers)
        if is_held or batch.counts.get("claimed") or not batch.counts.get("offered"):
            self._idle_since = None
            return None
        self._idle_since = self._idle_since or time.monotonic()
        if time.monotonic() - self._idle_since < UNTAKEN_SECONDS:
            return None
        return "What is still on offer is for other agents, or from members that `squadbus senders` does not allow."

    async def _tell_once(self, batch: BatchReport, reason: str) -> None:
        if batch.counts != self._told and self._context.record.spent:
            self._told = batch.counts
            await self.board.read_in_full()
            await self._tell("run_finished", reason)

    async def _tell(self, kind: str, reason: str) -> None:
        progress, batch = self.progress(), self._context.store.batch
        text = f"{progress.branch}: {progress.summary}. It cost {progress.usage.cost}."
        await self._agent.alert(kind, text if reason == FINISHED else f"{text} {reason}", about=batch)

    async def _free_tasks_of_former_workers(self) -> None:
        """An answer goes to the worker that asked, which this run may not have. So it gives the task back for it."""
        store = self._context.store
        stem = f"{self._agent.session.me.member}/{name_stem(store.batch)}-"
        for row in self.board.report.rows:
            is_former = row.by and row.by.startswith(stem) and row.by not in self._context.record.workers
            if is_former and row.state in ("offered", "claimed") and (row.id, row.fence) not in self._freed:
                self._freed.add((row.id, row.fence))
                handoff = await self._agent.handoff(row.id)
                if (holder := handoff.owner or handoff.dispatched_to) and store.task_file(work_name(handoff)).exists():
                    async with connect(holder.partition("/")[2], home=store.home, presence=False) as former:
                        with suppress(Refused):
                            held = [claim for claim in await former.claims() if claim.id == row.id]
                            claim = held[0] if held else await former.claim(row.id)
                            await claim.release("Its worker no longer runs.")


def _require_shared(workers: list[Participant], batch: str) -> None:
    """For a linked squad's batch. Names all that are missing, where a claim would name one at a time."""
    squad = batch.partition("@")[2]
    link = workers[0].agent.squad.links.get(squad)
    if link and (missing := [who.agent.name for who in workers if who.agent.name not in link.ours]):
        commands = "".join(f"\n  squadbus link share {squad} {name}" for name in missing)
        raise Refused("not_shared", f"Your workers must be shared with {squad} first. An operator can run:{commands}")
