"""A run as a finite state machine: PLAN → WORK → TOOL → CRITIC → END. No I/O, no clock, no tools.

A run is the fold of `advance` over its trace, so a stored trace always replays to the same result. Each entry either
moves the run to a later stage or spends one of a declared number of retries, so no run can loop. Only a retry of
its handoff reopens one that has ended.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from squadbus.executor.task.answers import Invalid, Plan, Role, Strict, Text, ToolRequest, Verdict, Work, validate
from squadbus.supervisor.usage import Usage

Stage = Literal["PLAN", "WORK", "TOOL", "CRITIC", "END"]
ToolFailure = Literal["invalid_tool_arguments", "tool_not_approved", "tool_failed", "tool_timed_out"]
Failure = Literal[
    "invalid_planner_output",
    "invalid_worker_output",
    "invalid_critic_output",
    "planner_silent",
    "worker_silent",
    "critic_silent",
    "unknown_worker",
    "unknown_tool",
    "several_tool_requests",
    "tool_outcome_unknown",
    "critic_rejected",
    "budget_spent",
    ToolFailure,
]

ROLES: dict[Stage, Role] = {"PLAN": "planner", "WORK": "worker", "CRITIC": "critic"}
INVALID: dict[Role, Failure] = {
    "planner": "invalid_planner_output",
    "worker": "invalid_worker_output",
    "critic": "invalid_critic_output",
}
SILENT: dict[Role, Failure] = {"planner": "planner_silent", "worker": "worker_silent", "critic": "critic_silent"}


class Task(Strict, frozen=True):
    text: Annotated[str, msgspec.Meta(min_length=1, max_length=16_000)]
    planner: Text
    workers: Annotated[tuple[Text, ...], msgspec.Meta(min_length=1, max_length=50)]
    critic: Text
    retries: Annotated[int, msgspec.Meta(ge=0, le=3)] = 1
    answer_seconds: Annotated[float, msgspec.Meta(gt=0, le=600)] = 120


class ToolCard(Strict, frozen=True):
    """What a run knows about a tool."""

    name: str
    version: int
    description: str
    arguments: dict[str, Any]


class Begun(Strict, frozen=True, tag="begun"):
    task: Task
    tools: tuple[ToolCard, ...] = ()
    version: Literal[1, 2] = 1


class Answered(Strict, frozen=True, tag="answered"):
    text: str
    said: str = ""  # the reply that `text` was read from


class Rejected(Strict, frozen=True, tag="rejected"):
    """A reply that could not be used. The failure ends the run once its role has no retry left."""

    failure: Failure
    why: str
    said: str


class Spent(Strict, frozen=True, tag="spent"):
    usage: Usage


class OverBudget(Strict, frozen=True, tag="over_budget"):
    why: str


class Reopened(Strict, frozen=True, tag="reopened"):
    """A retry of a run that lacked only a usable verdict, or money."""


class Silent(Strict, frozen=True, tag="silent"):
    why: str


class ToolStarted(Strict, frozen=True, tag="tool_started"):
    pass


class ToolReturned(Strict, frozen=True, tag="tool_returned"):
    result: Any


class ToolFailed(Strict, frozen=True, tag="tool_failed"):
    failure: ToolFailure
    why: str


class Resumed(Strict, frozen=True, tag="resumed"):
    """Another claim has taken over a run that was cut short."""


Entry = (
    Begun
    | Answered
    | Rejected
    | Spent
    | OverBudget
    | Reopened
    | Silent
    | ToolStarted
    | ToolReturned
    | ToolFailed
    | Resumed
)


class Run(Strict, frozen=True):
    task: Task
    tools: tuple[ToolCard, ...] = ()
    stage: Stage = "PLAN"
    complaints: tuple[str, ...] = ()
    plan: Plan | None = None
    work: Work | None = None
    tool_started: bool = False
    tool_result: Any = None
    failure: Failure | None = None
    detail: str = ""
    failed_at: Stage | None = None
    usage: Usage = Usage()  # of the roles that the executor ran itself

    @property
    def can_reopen(self) -> bool:
        return self.failure in ("invalid_critic_output", "critic_silent", "budget_spent")

    @property
    def speaker(self) -> str:
        """The agent whose answer is awaited."""
        if self.stage == "PLAN" or self.plan is None:
            return self.task.planner
        return self.plan.worker if self.stage == "WORK" else self.task.critic

    @property
    def tool_request(self) -> ToolRequest | None:
        return self.work.tools[0] if self.work and self.work.tools else None


class BrokenTrace(ValueError):
    pass


def replay(trace: Iterable[Entry]) -> Run:
    entries = iter(trace)
    first = next(entries, None)
    if not isinstance(first, Begun):
        raise BrokenTrace("The trace does not start with the beginning of a run.")
    return reduce(advance, entries, Run(first.task, first.tools))


def advance(run: Run, entry: Entry) -> Run:
    match run.stage, entry:
        case "PLAN" | "WORK" | "CRITIC", Answered(text):
            return _hear(run, text)
        case "PLAN" | "WORK" | "CRITIC", Rejected(failure, why):
            return _reject(run, failure, why)
        case "PLAN" | "WORK" | "CRITIC", Spent(usage):
            return replace(run, usage=run.usage.plus(usage))
        case "PLAN" | "WORK" | "CRITIC", OverBudget(why):
            return _fail(run, "budget_spent", why)
        case "END", Reopened() if run.can_reopen and run.failed_at:
            return replace(run, stage=run.failed_at, failure=None, detail="", failed_at=None, complaints=())
        case "PLAN" | "WORK" | "CRITIC", Silent(why):
            return _fail(run, SILENT[ROLES[run.stage]], why)
        case "TOOL", ToolStarted() if not run.tool_started:
            return replace(run, tool_started=True)
        case "TOOL", ToolReturned(result) if run.tool_started:
            return replace(run, stage="CRITIC", tool_result=result)
        case "TOOL", ToolFailed(failure, why):
            return _fail(run, failure, why)
        case "TOOL", Resumed() if run.tool_started:
            return _fail(run, "tool_outcome_unknown", "The tool was started and the run cut short. Check what it did.")
        case _, Resumed():
            return run
    raise BrokenTrace(f"{type(entry).__name__} cannot happen in {run.stage}.")


def _hear(run: Run, text: str) -> Run:
    role = ROLES[run.stage]
    match answer := validate(role, text):
        case Invalid(why):
            return _reject(run, INVALID[role], why)
        case Plan(worker=worker) if worker not in run.task.workers:
            return _fail(run, "unknown_worker", f"The planner chose {worker[:100]!r}, which is not one of the workers.")
        case Plan():
            return replace(run, stage="WORK", plan=answer, complaints=())
        case Work(tools=[_, _, *_]):
            return _fail(run, "several_tool_requests", f"The worker asked for {len(answer.tools)} tools.")
        case Work(tools=[request]) if not _is_offered(run, request):
            return _fail(run, "unknown_tool", f"There is no tool {request.name[:100]!r} version {request.version}.")
        case Work():
            return replace(run, stage="TOOL" if answer.tools else "CRITIC", work=answer, complaints=())
        case Verdict(accept=accept, reason=reason):
            return replace(run, stage="END", detail=reason) if accept else _fail(run, "critic_rejected", reason)


def _reject(run: Run, failure: Failure, why: str) -> Run:
    has_retry = len(run.complaints) < run.task.retries
    return replace(run, complaints=(*run.complaints, why)) if has_retry else _fail(run, failure, why)


def _is_offered(run: Run, request: ToolRequest) -> bool:
    return any((card.name, card.version) == (request.name, request.version) for card in run.tools)


def _fail(run: Run, failure: Failure, detail: str) -> Run:
    return replace(run, stage="END", failure=failure, detail=detail, failed_at=run.stage)
