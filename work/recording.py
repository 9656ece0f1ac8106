"""Puts what becomes of a task on the record: in the ledger, in history, in its log and in the run's progress."""

from squadbus.base.errors import SquadbusError, best_effort
from squadbus.base.text import one_line, printable, shorten
from squadbus.changes.queue import Merged
from squadbus.control.handoff_actions import Complete
from squadbus.sdk.claims import Claim
from squadbus.work.acp.turns import Log
from squadbus.work.context import REST_SECONDS, Context, EventKind, RunEvent
from squadbus.work.participant import Participant
from squadbus.work.task import Task

RESULT_SCHEMA, ROUND_SCHEMA = "squadbus.work/1", "squadbus.round/1"
RESULT_CHARACTERS, REASON_CHARACTERS, MOST_PATHS = 8000, 2000, 500
FAILURES_BEFORE_REST = 2


class Recorder:
    def __init__(self, context: Context, who: Participant, claim: Claim, log: Log) -> None:
        self._context, self._who, self._claim, self._log = context, who, claim, log
        self._hold_ups: set[str] = set()

    def started(self, task: Task) -> None:
        self._say("started", self._claim.title + " (resumed)" * bool(task.session))

    async def sent_back(self, task: Task) -> None:
        setback = task.setbacks[-1]
        text = f"{setback.headline}. Round {task.round} of {task.last_round} begins."
        self._say("sent_back", text)
        await self._note(task, setback.cause, text)

    def held_up(self, error: SquadbusError) -> None:
        self._who.show("held up", "waiting")
        if error.code not in self._hold_ups:
            self._hold_ups.add(error.code)
            self._say("warning", f"It waits, and tries again. {error.message}")
            self._alert("run_held_up", f"{self._claim.id} cannot go on. {error.message}")

    def commit_message(self, task: Task) -> str:
        return f"{one_line(self._claim.title)}\n\n{printable(shorten(task.words, REASON_CHARACTERS))}"

    async def complete(
        self, task: Task, merged: Merged | None, model: str | None, reviewer: str | None, check_output: str
    ) -> None:
        claim, agent, branch = self._claim, self._who.agent, self._context.store.branch
        data = {
            "schema": RESULT_SCHEMA,
            "branch": branch,
            "commit": merged and merged.commit,
            "base": merged and merged.base,
            "paths": [printable(path) for path in merged.paths[:MOST_PATHS]] if merged else [],
            "rounds": task.round,
            "vendor": task.vendor,
            "model": model,
            "reviewer": reviewer,
        }
        logs = [await agent.attach(check_output.encode(), "check.log")] if "log" in claim.grant.evidence else []
        citations = (*(f"log:{log.sha256}" for log in logs), *([f"commit:{merged.commit}"] if merged else []))
        result = shorten(task.words, RESULT_CHARACTERS) or (f"Merged into {branch}." if merged else "")
        # Not `claim.complete`, which refuses a commit that is older than the claim, as this is after a crash.
        await claim.finish(Complete(claim.id, claim.fence, result, data, citations, branch), attachments=logs)
        self._context.failures.pop(task.vendor, None)
        if merged:
            self._say("merged", f"{claim.title} ({merged.commit[:8]})")
        else:
            self._say("done", f"{claim.title} (nothing to merge)")

    async def end_unfinished(self, task: Task) -> None:
        reason = shorten(task.words, REASON_CHARACTERS)
        if task.stage == "handed_on":
            self._rest(task.vendor, task.words)
            text = shorten(f"It is on offer again, with its work so far. {reason}", REASON_CHARACTERS)
            await self._note(task, "out_of_quota", text)
            await self._claim.release(text)
            return self._say("handed_on", text)
        if len(task.words) > REASON_CHARACTERS:  # A question comes last.
            reason = f"{task.words[:300]} … {task.words[303 - REASON_CHARACTERS :]}"
        if task.setbacks and task.setbacks[-1].cause == "agent_failed":
            failures = self._context.failures
            failures[task.vendor] = failures.get(task.vendor, 0) + 1
            if failures[task.vendor] >= FAILURES_BEFORE_REST:  # Or an outage would block the whole backlog.
                self._rest(task.vendor, task.setbacks[-1].detail)
        await self._claim.block(reason, resume=True)
        return self._say("stuck", reason)

    def _rest(self, vendor: str, cause: str) -> None:
        if not self._context.rest_of(vendor):
            self._alert(
                "out_of_quota", f"The {vendor} workers rest for {REST_SECONDS // 60} minutes. {shorten(cause, 500)}"
            )
        self._context.rest(vendor, cause)

    def _alert(self, kind: str, text: str) -> None:
        async def send() -> None:
            await self._who.agent.alert(kind, text, about=self._context.store.batch)

        self._context.background.start(send())

    async def _note(self, task: Task, cause: str, text: str) -> None:
        data = {"schema": ROUND_SCHEMA, "task": task.id, "round": task.round, "cause": cause}
        with best_effort():
            await self._who.agent.note(
                "round", f"{task.id}: {text}", about=[task.id, self._context.store.batch], data=data
            )

    def _say(self, kind: EventKind, text: str) -> None:
        self._log("event", f"{kind.replace('_', ' ')}: {text}")
        self._context.emit(RunEvent(kind, text, self._claim.id, self._who.label))
