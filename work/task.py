"""The life of one task, as pure rules: given what has just happened, what happens next."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from squadbus.base.text import shorten
from squadbus.changes.queue import CheckFailed, Conflict, Merged, NothingToMerge
from squadbus.work import words
from squadbus.work.acp.turns import Turn

Stage = Literal["work", "check", "review", "merge", "done", "stuck", "handed_on"]
Cause = Literal["check_failed", "changes_requested", "conflict", "merged_check_failed", "agent_failed"]

ENDS = ("done", "stuck", "handed_on")
MOST_DENIALS_IN_A_ROW = 10
_HEADLINES: dict[Cause, str] = {
    "check_failed": "The check failed",
    "changes_requested": "The reviewer asked for changes",
    "conflict": "It conflicts with what was merged meanwhile",
    "merged_check_failed": "The check failed together with what was merged meanwhile",
    "agent_failed": "The agent's turn failed",
}


class Setback(msgspec.Struct, frozen=True):
    cause: Cause
    detail: str

    @property
    def headline(self) -> str:
        return _HEADLINES[self.cause]


class Task(msgspec.Struct, frozen=True):
    """What this machine remembers of a task."""

    id: str
    worker: str
    vendor: str
    instructions: str  # as the session last heard them
    last_round: int
    stage: Stage = "work"
    round: int = 1
    session: str | None = None
    usd_so_far: float = 0  # in that session, by its vendor's own count
    is_briefed: bool = False  # the session has answered a prompt with the whole task
    setbacks: tuple[Setback, ...] = ()  # what the agent has still to mend; the last began this round
    news: str = ""  # what else it has still to hear
    denials: int = 0
    words: str = ""  # its result, or why it is stuck
    version: Literal[1] = 1


class Worked(msgspec.Struct, frozen=True):
    turn: Turn
    has_changes: bool = False
    unresolved: tuple[str, ...] = ()  # files that still hold a conflict's markers
    result: str | None = None  # as given to our tool
    question: str | None = None  # likewise
    has_mail: bool = False


class Checked(msgspec.Struct, frozen=True):
    failure: str | None


class Reviewed(msgspec.Struct, frozen=True):
    approved: bool
    words: str


StageResult = Worked | Checked | Reviewed | Merged | Conflict | CheckFailed | NothingToMerge


def on_claim(earlier: Task | None, new: Task) -> Task:
    """A task that has just been claimed. `new` is how it would start with no past on this machine."""
    if earlier is None:
        return new
    task = replace(earlier, worker=new.worker, instructions=new.instructions, denials=0)
    if earlier.vendor != new.vendor:
        task = replace(task, vendor=new.vendor, session=None, is_briefed=False)
    if earlier.stage in ("stuck", "done"):  # Only a command offers it again, and that grants new rounds.
        task = replace(task, stage="work", last_round=earlier.round + new.last_round, round=earlier.round + 1)
        task = replace(task, news="Your person asks you to try again.")
    if new.instructions != earlier.instructions:
        if not new.instructions.startswith(earlier.instructions):
            return replace(task, stage="work", is_briefed=False)
        answer = new.instructions.removeprefix(earlier.instructions).strip()
        return replace(task, stage="work", news=f"This was added to your task, in answer:\n\n{answer}")
    # Checks and verdicts are not stored, so work that was past them goes through them again.
    return replace(task, stage="check" if task.stage in ("check", "review", "merge") else "work")


def advance(task: Task, result: StageResult, *, is_reviewed: bool) -> Task:
    match result:
        case Worked():
            return _after_turn(task, result)
        case Checked(failure=None):
            return replace(task, stage="review" if is_reviewed else "merge")
        case Checked(failure=str(output)):
            return _send_back(task, "check_failed", output)
        case Reviewed(approved=True):
            return replace(task, stage="merge")
        case Reviewed():
            return _send_back(task, "changes_requested", result.words)
        case Conflict():
            return _send_back(task, "conflict", "\n".join(result.paths) or result.output)
        case CheckFailed():
            return _send_back(task, "merged_check_failed", result.output)
    return replace(task, stage="done")


def _after_turn(task: Task, worked: Worked) -> Task:
    ending, said = worked.turn
    if ending in ("out_of_quota", "logged_out"):
        return replace(task, stage="handed_on", words=f"{task.vendor} cannot be used: {said}")
    if ending == "failed":
        return _send_back(task, "agent_failed", said)
    task = replace(task, is_briefed=True, setbacks=(), news="")
    if worked.question:
        return _stuck(task, worked.question)
    if ending == "denied":
        if task.denials + 1 >= MOST_DENIALS_IN_A_ROW:
            return _stuck(task, f"{MOST_DENIALS_IN_A_ROW} turns in a row ended with a request that was denied.")
        return replace(task, denials=task.denials + 1, news="Carry on without what was denied, or say why you cannot.")
    task, result = replace(task, denials=0), worked.result or words.declared_result(said)
    if worked.has_mail:
        return replace(task, news="Carry on with your task, or say again how it ended.")
    if result is None and words.ends_in_question(said):
        return _stuck(task, said)
    if worked.unresolved:
        return _send_back(task, "conflict", "\n".join(worked.unresolved))
    if worked.has_changes:
        return replace(task, stage="check", words=result or said)
    if result is None:
        return _stuck(
            task, f"It changed nothing, and said: {said}" if said else "It changed nothing, and said nothing."
        )
    return replace(task, stage="done", words=result)


def _send_back(task: Task, cause: Cause, detail: str) -> Task:
    setback = Setback(cause, detail)
    task = replace(task, stage="work", setbacks=(*task.setbacks, setback))
    if task.round < task.last_round:
        return replace(task, round=task.round + 1)
    # A check's output ends with its summary, while other words begin with theirs.
    gist = f"…{detail[-1500:]}" if "check" in cause and len(detail) > 1500 else shorten(detail, 1500)
    return _stuck(task, f"{setback.headline}, and round {task.round} was its last: {gist}")


def _stuck(task: Task, reason: str) -> Task:
    return replace(task, stage="stuck", words=reason)
