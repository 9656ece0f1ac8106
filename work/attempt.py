"""One claim on one task. It does what the rules in `task` say comes next, until they say that the task has ended."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.base.files import read_json, write_json
from squadbus.bus.spans import step
from squadbus.changes.attestation import Attestation
from squadbus.changes.queue import CheckFailed, Conflict, Merged
from squadbus.sdk.claims import Claim
from squadbus.work import prompts
from squadbus.work.acp.turns import Turn
from squadbus.work.commands import Commands
from squadbus.work.context import Context
from squadbus.work.conversation import Conversation
from squadbus.work.participant import Participant
from squadbus.work.permissions import Rules
from squadbus.work.recording import Recorder
from squadbus.work.review import NO_REVIEWER, Reviewer
from squadbus.work.task import ENDS, Checked, StageResult, Task, Worked, advance, on_claim
from squadbus.work.tools import WorkerTools

HELD_UP_SECONDS = 5
# These stand in the way of every task, and pass or are mended by a person, so no task is blocked for them.
_HOLD_UPS = ("branch_checked_out", "diverged", "push_rejected", "unknown_branch")
_EVIDENCE = ("commit", "log")


class Attempt:
    def __init__(
        self, context: Context, who: Participant, tools: WorkerTools, reviewer: Reviewer | None, claim: Claim, name: str
    ) -> None:
        """`name` is that of its branch, its worktree and its merge."""
        settings, store = context.settings, context.store
        self._context, self._who, self._tools, self._reviewer, self._claim = context, who, tools, reviewer, claim
        self._file = store.task_file(name)
        new = Task(claim.id, who.name, who.kind.vendor, claim.text, last_round=settings.rounds)
        self.task = on_claim(read_json(self._file, Task) if self._file.exists() else None, new)
        self._worktree = context.worktree(name, who.agent.name)
        exact = [command for command in (settings.setup, settings.check) if command]
        self._rules = rules = Rules(self._worktree.path, tools.names, settings.allow, exact)
        self._conversation = Conversation(context, who, claim.id, rules, may_ask=True, tools=tools.command)
        self._conversation.usd_so_far = self.task.usd_so_far
        self._commands = Commands(context, who.name, self._conversation.log)
        self._recorder = Recorder(context, who, claim, self._conversation.log)
        # A checker may send merged work back, and what follows from that must merge too.
        self._key = f"{name}.{claim.fence}" if claim.grant.checker else name
        self._tip = self._head = ""
        self._has_changes, self._needs_setup = False, True
        self._mail: list[str] = []  # kept until a turn that was given it has been answered
        self._verdicts: list[Attestation] = []
        self._merged: Merged | None = None

    async def run(self) -> None:
        self._recorder.started(self.task)
        self._tools.toolbox.workspace.folder = self._worktree.path
        with step("task", self._claim.grant.trace, {"squadbus.handoff.id": self._claim.id}):
            while self.task.stage not in ENDS:
                await self._who.through_pauses(self._step, self.halt)
            if self.task.stage == "done":
                await self._complete()
            if self.task.stage != "done":
                await self.keep_unfinished()
                await self._recorder.end_unfinished(self.task)

    async def halt(self) -> None:
        """Ends its processes. The session is resumed if the attempt goes on."""
        await asyncio.gather(self._conversation.close(), self._commands.close())

    async def keep_unfinished(self) -> None:
        """Leaves unfinished work where whoever claims the task next will find it."""
        await self.halt()
        await self._save()
        if self._tip:
            with suppress(SquadbusError, OSError):
                await self._worktree.commit(f"{self._claim.title} (unfinished)")
                if await self._worktree.differs_from(self._tip):
                    await self._context.repository.push(self._worktree.branch)

    async def clean_up(self) -> None:
        """Only once the task is done."""
        await self.halt()
        await self._worktree.remove()
        if self._claim.grant.checker:
            await self._save()
        else:
            self._file.unlink(missing_ok=True)

    async def _step(self) -> None:
        try:
            if not self._tip:
                return await self._begin()
            result = await self._do_stage()
            before, self.task = self.task, advance(self.task, result, is_reviewed=self._reviewer is not None)
            if self.task.round > before.round:
                await self._recorder.sent_back(self.task)
            if self.task.stage in ("work", "check"):
                await self._save()
        except (SquadbusError, OSError) as error:
            if error is self._claim.loss:
                raise
            if isinstance(error, Unreachable) or (isinstance(error, Refused) and error.code in _HOLD_UPS):
                self._recorder.held_up(error)
                await asyncio.sleep(HELD_UP_SECONDS)
            else:
                is_for_later = isinstance(error, Refused) and error.code == NO_REVIEWER
                words = getattr(error, "message", str(error))
                self.task = replace(self.task, stage="handed_on" if is_for_later else "stuck", words=words)
        return None

    async def _do_stage(self) -> StageResult:
        if self.task.stage == "work":
            return await self._work()
        with step(self.task.stage):
            if self.task.stage == "check":
                return await self._check()
            return await (self._review() if self.task.stage == "review" else self._merge())

    async def _begin(self) -> None:
        self._who.show("preparing")
        if unknown := [kind for kind in self._claim.grant.evidence if kind not in _EVIDENCE]:
            raise Refused(
                "missing_evidence", f"It requires {unknown[0]} as evidence, and workers give only commit and log."
            )
        queue = self._context.queue
        self._merged, tip, _ = await asyncio.gather(queue.merged(self._key), queue.tip(), self._save())
        if self._merged:
            self.task = replace(self.task, stage="done")
            return
        if self.task.round == 1:
            await self._require_predecessors()
        if await self._worktree.open(tip):
            await self._worktree.commit(f"{self._claim.title} (unfinished)")
            self._has_changes = await self._worktree.differs_from(tip)
        if not self._has_changes:
            self.task = replace(self.task, stage="work")
        self._tip = tip

    async def _require_predecessors(self) -> None:
        """Their commits need not be on the branch, since a person may have squashed it into their own."""
        for one in self._claim.grant.predecessors:
            for commit in one.commits:
                if await self._context.repository.commit_of(f"{commit}^{{commit}}") is None:
                    cause = f"It follows {one.id}, whose commit {commit[:8]} by {one.by} is not in this clone."
                    advice = "Every machine needs the same repository and --remote. A retry goes on without it."
                    raise Refused("missing_predecessor", f"{cause} {advice}")

    async def _set_up(self) -> str | None:
        """Again after other work is merged in, since that may need more."""
        setup, failure = self._context.settings.setup, None
        if setup and self._needs_setup and not self._worktree.is_merging:
            self._who.show("setting up")
            async with self._worktree.excluding_byproducts():
                with step("setup"):
                    failure = await self._commands.run(setup, self._worktree.path)
            self._needs_setup = failure is not None
        return failure

    async def _work(self) -> Worked:
        if (failure := await self._set_up()) and not self._has_changes:
            raise Refused("setup_failed", f"The setup failed: {failure[-1500:]}")
        self._needs_setup &= self._worktree.is_merging  # From here on, files that are not committed are the agent's.
        self._who.show("working")
        tools, worktree = self._tools, self._worktree
        tools.result = tools.question = None
        turn = await self._turn()
        unresolved = await worktree.commit(self._claim.title)
        self._has_changes, self._head = await asyncio.gather(worktree.differs_from(self._tip), worktree.head())
        self._has_changes |= bool(unresolved)
        if turn.ending in ("answered", "denied"):
            self._mail.clear()
        return Worked(turn, self._has_changes, unresolved, tools.result, tools.question, tools.has_mail)

    async def _turn(self) -> Turn:
        try:
            session = await self._conversation.open(self.task.session)
        except Refused as refusal:
            return Turn("failed" if refusal.code == "agent_failed" else "logged_out", refusal.message)
        if session.id != self.task.session:
            self.task = replace(self.task, session=session.id, is_briefed=False)
            await self._save()
        if mail := await self._tools.take_mail():
            self._mail.append(f"You have mail from the squad:\n{mail}")
        grant, obstacle = self._claim.grant, self._tools.toolbox.sender_filter.obstacle
        heard = [one for one in grant.predecessors if not obstacle(one.by)]
        whole_task = prompts.briefing(grant, heard, self._rules, self._context.settings.check)
        others = [self._conversation.take_denials(), *self._mail]
        prompt = prompts.next_prompt(self.task, whole_task, has_changes=self._has_changes, others=others)
        return await self._conversation.prompt(prompt)

    async def _check(self) -> Checked:
        self._head, self._verdicts = self._head or await self._worktree.head(), []
        if failure := await self._set_up():
            return Checked(failure)
        if check := self._context.settings.check:
            self._who.show("checking")
            async with self._worktree.excluding_byproducts():
                failure = await self._commands.run(check, self._worktree.path)
        return Checked(failure)

    async def _review(self) -> StageResult:
        assert self._reviewer is not None
        self._who.show("in review")
        prompt = prompts.review(self._claim.grant, await self._worktree.diff(self._tip), self._context.settings.check)
        verdict, signed = await self._reviewer.review(self._claim.id, self._worktree.path, self._head, prompt)
        self._verdicts = [signed]
        return verdict

    async def _merge(self) -> StageResult:
        self._who.show("merging")
        outcome = await self._context.queue.merge(
            self._head,
            key=self._key,
            message=self._recorder.commit_message(self.task),
            check=self._commands.check_commit if self._context.settings.check else None,
            guard=self._claim.renew,
            agent=self._who.agent,
            verdicts=self._verdicts,
        )
        if isinstance(outcome, Conflict | CheckFailed):
            await self._worktree.commit(self._claim.title)
            await self._worktree.merge(outcome.tip)
            self._tip, self._needs_setup = outcome.tip, True
        self._merged = outcome if isinstance(outcome, Merged) else None
        return outcome

    async def _complete(self) -> None:
        reviewer = self._reviewer.who.agent.name if self._reviewer and self._verdicts else None
        try:
            await self._recorder.complete(
                self.task, self._merged, self._conversation.model, reviewer, self._commands.output
            )
        except Refused as refusal:
            if refusal is self._claim.loss:
                raise
            self.task = replace(self.task, stage="stuck", words=refusal.message)

    async def _save(self) -> None:
        await asyncio.to_thread(write_json, self._file, replace(self.task, usd_so_far=self._conversation.usd_so_far))
