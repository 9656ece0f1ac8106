"""One worker: it claims a task, sees it through, and claims the next. Between tasks it runs no vendor process."""

import asyncio
import time
from contextlib import suppress

from squadbus.base.errors import Refused, Unreachable, best_effort
from squadbus.base.files import read_json
from squadbus.base.interruption import Interrupted, unless
from squadbus.control.core.rules.claims import WORTH_WAITING
from squadbus.sdk.claims import Claim
from squadbus.work.attempt import Attempt
from squadbus.work.context import Context, RunEvent
from squadbus.work.conversation import BudgetSpent
from squadbus.work.names import work_name
from squadbus.work.participant import Participant
from squadbus.work.review import Reviewer
from squadbus.work.task import ENDS, Task
from squadbus.work.tools import WorkerTools

CLAIM_SECONDS = 5  # An offer ends the wait at once. After this long, the choice of senders is read again.
RELEASE_SECONDS = 10


class Worker:
    def __init__(self, context: Context, who: Participant, tools: WorkerTools, reviewer: Reviewer | None) -> None:
        self.who, self.tools = who, tools
        self.is_idle = False  # it has asked, and there is nothing for it
        self._context, self._reviewer = context, reviewer
        self._has_read_claims = False
        stored = (read_json(path, Task) for path in context.store.tasks.glob("*.json"))
        self._unfinished = {task.id for task in stored if task.worker == who.name and task.stage not in ENDS}
        if self._unfinished:
            context.reclaiming.add(who.name)

    async def run(self) -> None:
        """Until the budget is spent, or the hub refuses it work for good."""
        context, vendor = self._context, self.who.kind.vendor
        while not context.spending.excess:
            if rest := context.rest_of(vendor):
                self.is_idle = True
                self.who.show(f"resting until {time.strftime('%H:%M', time.localtime(rest.until))}", "idle")
                await asyncio.sleep(rest.until - time.time())
            elif claim := await self._claim():
                await self._work_on(claim)

    async def _claim(self) -> Claim | None:
        try:
            return await unless(self._own_or_next(), self._context.until_resting(self.who.kind.vendor))
        except Unreachable:
            await asyncio.sleep(1)
        except Refused as refusal:
            if refusal.code not in (*WORTH_WAITING, "rate_limit"):
                self.is_idle = True
                self.who.show("refused work", "idle")
                self._context.emit(RunEvent("warning", f"{self.who.label} takes no more work. {refusal.message}"))
                raise
            await asyncio.sleep(0 if refusal.code in WORTH_WAITING else 1)
        except Interrupted:
            pass
        finally:
            self._context.reclaiming.discard(self.who.name)
        return None

    async def _own_or_next(self) -> Claim:
        agent, toolbox, batch = self.who.agent, self.tools.toolbox, self._context.store.batch
        if not self._has_read_claims:
            self._unfinished |= {claim.id for claim in await agent.claims() if claim.batch == batch}
            self._has_read_claims = True
        for task in sorted(self._unfinished):
            if claim := await self._claim_again(task):
                return claim
        self._context.reclaiming.discard(self.who.name)
        while self._context.reclaiming:  # They have those tasks' sessions, so they choose first.
            await asyncio.sleep(0.05)
        if not self.is_idle:
            with suppress(Refused):
                return await agent.claim(batch=batch, **toolbox.sender_filter.claim_filter())
            self.who.show("idle", "idle")
        self.is_idle = not self._unfinished
        await toolbox.unread_mail.first_contact.ask_about_offers(batch)
        return await agent.claim(batch=batch, wait=CLAIM_SECONDS, **toolbox.sender_filter.claim_filter())

    async def _claim_again(self, task: str) -> Claim | None:
        """Work that a crash, a stop or an outage took from it."""
        agent, store = self.who.agent, self._context.store
        try:
            handoff = await agent.handoff(task)
            if handoff.owner == agent.name and handoff.state == "claimed":
                # A linked squad does not list claims, so there it waits for the lease to run out.
                return next((claim for claim in await agent.claims() if claim.id == task), None)
            if handoff.state == "done" and handoff.last_owner == agent.name:
                await self._context.worktree(work_name(handoff), agent.name).remove()
                store.task_file(work_name(handoff)).unlink(missing_ok=True)
            return await agent.claim(task, **self.tools.toolbox.sender_filter.claim_filter())
        except Refused as refusal:
            if refusal.code not in WORTH_WAITING:
                self._unfinished.discard(task)
        return None

    async def _work_on(self, claim: Claim) -> None:
        who = self.who
        self.is_idle, who.task, who.agent.cause = False, claim.id, claim.id
        try:
            # A claim that was taken back after a crash has not been through the hub's filter.
            if any(map(self.tools.toolbox.sender_filter.obstacle, claim.grant.authors)):
                await claim.release("Its worker may not hear all who wrote it.")
            else:
                name = work_name(await who.agent.handoff(claim.id))
                await self._run_attempt(claim, Attempt(self._context, who, self.tools, self._reviewer, claim, name))
            self._unfinished.discard(claim.id)
        except (Refused, Unreachable) as loss:
            claim.abandon()
            self._unfinished.add(claim.id)
            self._context.emit(RunEvent("lost", f"Its work is kept. {loss.message}", claim.id, who.label))
            await asyncio.sleep(1)
        finally:
            who.task = who.agent.cause = None

    async def _run_attempt(self, claim: Claim, attempt: Attempt) -> None:
        try:
            async with claim:
                await attempt.run()
        except (Refused, Unreachable):
            await attempt.halt()
            raise
        except BaseException as ending:
            await self._give_back(attempt, claim, self._context.spending.excess or "Its run was stopped.")
            if not isinstance(ending, BudgetSpent):
                raise
            return
        if attempt.task.stage == "done":
            self._context.background.start(attempt.clean_up())

    async def _give_back(self, attempt: Attempt, claim: Claim, reason: str) -> None:
        self.who.show("stopping")
        await attempt.halt()
        with best_effort():
            async with asyncio.timeout(RELEASE_SECONDS):
                await attempt.keep_unfinished()
        with best_effort():
            async with asyncio.timeout(RELEASE_SECONDS):
                await claim.release(reason)
