"""Does the I/O of a run. Each fact is stored in the ledger before the machine acts on it."""

import os
from collections.abc import Iterable
from typing import Any

import msgspec

from squadbus.base.errors import Refused
from squadbus.control.governance_actions import GetSteps
from squadbus.executor import serving
from squadbus.executor.task import machine
from squadbus.executor.task.local_agents import LocalAgents
from squadbus.executor.task.machine import Entry, Run, Task, ToolFailed
from squadbus.executor.task.prompts import prompt
from squadbus.executor.task.reading import is_acknowledgement, read_answer
from squadbus.executor.task.tool_process import run_tool
from squadbus.executor.task.tools import Registry, complaint_of
from squadbus.sdk.agent import Agent
from squadbus.sdk.claims import Claim


class Result(msgspec.Struct, frozen=True):
    stage: machine.Stage
    failure: machine.Failure | None
    detail: str
    answer: str | None
    tool_result: Any
    tool_ran: bool = False

    @classmethod
    def of(cls, run: Run) -> "Result":
        tool_ran, detail = run.tool_started and run.failed_at != "TOOL" and run.stage != "TOOL", run.detail
        if run.failure and tool_ran and run.tool_request:
            advice = " A retry asks only the critic again." if run.can_reopen else ""
            detail = f"The tool {run.tool_request.name} has already run.{advice} {detail}"
        return cls(run.stage, run.failure, detail, run.work.answer if run.work else None, run.tool_result, tool_ran)


async def replay_run(agent: Agent, id: str) -> tuple[list[Entry], Result]:
    """Folds a run's stored trace again. It asks nobody and runs nothing."""
    try:
        trace = _trace(await agent.do(GetSteps(id)))
        return trace, Result.of(machine.replay(trace))
    except ValueError as error:
        raise Refused("not_a_run", f"{id} has no run's trace: {error}") from None


async def run_task(
    agent: Agent, claim: Claim, registry: Registry | None = None, local: LocalAgents | None = None
) -> Result | None:
    """Takes a claimed handoff, whose data is a `Task`, to its end. None if it was blocked as no such thing."""
    async with claim:
        if (task := await serving.read_job(claim, Task)) is None:
            return None
        dispatcher = _Dispatcher(agent, claim, registry or Registry(), local or LocalAgents())
        try:
            await dispatcher.begin(task)
        except ValueError as error:
            await serving.block(claim, "broken_trace", str(error))
            return None
        while dispatcher.run.stage != "END":
            await dispatcher.step()
        result = Result.of(dispatcher.run)
        if result.failure is None:
            await claim.complete(result.answer or "", data=result)
        else:
            await serving.block(claim, result.failure, result.detail)
        return result


class _Dispatcher:
    run: Run

    def __init__(self, agent: Agent, claim: Claim, registry: Registry, local: LocalAgents) -> None:
        self._agent, self._claim, self._registry, self._local = agent, claim, registry, local

    async def begin(self, task: Task) -> None:
        if trace := _trace(await self._claim.steps()):
            self.run = machine.replay(trace)
            if self.run.task != task:
                raise machine.BrokenTrace("The task has changed since its run began. Offer it as a new one.")
            if self.run.stage != "END":
                await self._record(machine.Resumed())
            elif self.run.can_reopen:
                await self._record(machine.Reopened())
        else:
            begun = machine.Begun(task, tuple(tool.card for tool in self._registry.tools.values()), version=2)
            await self._claim.add_step(begun)
            self.run = machine.replay([begun])

    async def step(self) -> None:
        await self._record(await (self._use_tool() if self.run.stage == "TOOL" else self._listen()))

    async def _record(self, entry: Entry) -> None:
        starts_work = isinstance(entry, machine.ToolStarted)
        await self._claim.add_step(entry, starts_work=starts_work)
        self.run = machine.advance(self.run, entry)

    async def _listen(self) -> Entry:
        said = await (self._ask_here() if self.run.speaker in self._local else self._ask_by_mail())
        member = self._agent.session.me.member
        return read_answer(self.run, said, self._registry, member) if isinstance(said, str) else said

    async def _ask_by_mail(self) -> str | Entry:
        run = self.run
        question = run.speaker, machine.ROLES[run.stage], prompt(run), run.task.answer_seconds
        try:
            return await serving.consult(self._agent, self._claim, *question, passing_over=is_acknowledgement)
        except serving.Unanswered as silence:
            return machine.Silent(str(silence))

    async def _ask_here(self) -> str | Entry:
        while True:
            run = self.run
            question = run.speaker, prompt(run), run.task.answer_seconds
            outcome, usage = await self._local.ask(self._agent, self._claim, *question, run.usage)
            if usage:
                await self._record(machine.Spent(usage))
            if outcome is not None:
                return outcome

    async def _use_tool(self) -> Entry:
        agent, claim, request, source = self._agent, self._claim, self.run.tool_request, self._registry.source
        assert request is not None
        if (tool := self._registry.tools.get((request.name, request.version))) is None or source is None:
            return ToolFailed("tool_failed", f"This executor has loaded no {request.name} version {request.version}.")
        try:
            arguments = tool.as_json(request.arguments)
        except ValueError as error:  # The file of tools has changed since the run began.
            return ToolFailed("invalid_tool_arguments", complaint_of(error))
        if missing := [name for name in tool.secrets if name not in os.environ]:
            return ToolFailed("tool_failed", f"The tool needs {', '.join(missing)} in the executor's environment.")
        if tool.consequential:
            try:
                deed = f"Run the tool {tool.name} version {tool.version} for {claim.id}"
                await serving.spend_approval(agent, claim, deed, arguments)
            except serving.NotApproved as refusal:
                return ToolFailed("tool_not_approved", str(refusal))
        # In one decision the hub checks the fence and the pause, and records the start.
        await serving.once_running(agent, claim, lambda: self._record(machine.ToolStarted()))
        return await run_tool(source, tool, request.arguments)


def _trace(steps: Iterable[Any]) -> list[Entry]:
    return msgspec.convert(steps, list[Entry])
