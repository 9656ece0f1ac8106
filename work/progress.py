"""How a run stands, as one value that the live display, `work status` and the final report all show."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec

from squadbus.control.governance_actions import BatchRow
from squadbus.identity.names import member_of
from squadbus.presence.model import Presence
from squadbus.supervisor.usage import Usage
from squadbus.work.names import label_of, task_of

# `done` needed no change. `elsewhere` was finished by somebody else, with a commit that is not on the branch.
TaskState = Literal["merged", "done", "elsewhere", "working", "queued", "waiting", "unproven", "stuck", "cancelled"]

_STATES: dict[str, TaskState] = {
    "done": "done",
    "claimed": "working",
    "offered": "queued",
    "waiting": "waiting",
    "unproven": "unproven",
    "blocked": "stuck",
    "orphaned": "stuck",
    "cancelled": "cancelled",
}


class TaskRow(msgspec.Struct, frozen=True):
    id: str
    title: str
    state: TaskState
    by: str | None
    commit: str | None
    detail: str  # its result, why it is stuck, or what it waits for
    usage: Usage | None  # in this run, on this machine


class WorkerRow(msgspec.Struct, frozen=True):
    name: str
    activity: str
    task: str | None = None
    since: float | None = None

    @classmethod
    def of(cls, presence: Presence, batch: str) -> "WorkerRow":
        match = re.fullmatch(r"(?:(\S+-\d+): )?(.*)", presence.activity or presence.state, re.S)
        assert match is not None
        return cls(label_of(presence.name, batch, member_of(presence.name)), match[2], match[1])


class Question(msgspec.Struct, frozen=True):
    """An approval that the run waits for."""

    id: str
    asker: str
    deed: str


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    batch: str
    branch: str
    member: str
    is_running: bool
    ending: str | None
    seconds: float
    usage: Usage
    budget: float
    counts: dict[str, int]
    tasks: list[TaskRow]
    workers: list[WorkerRow]
    approvals: list[Question]

    @property
    def total(self) -> int:
        """What a person has cancelled is no longer part of the backlog."""
        return sum(self.counts.values()) - self.counts.get("cancelled", 0)

    @property
    def finished(self) -> int:
        return self.counts.get("merged", 0) + self.counts.get("done", 0)

    @property
    def summary(self) -> str:
        """Such as "6 of 10 merged, 1 stuck, 3 waiting"."""
        others = (f"{count} {_WORDING.get(state, state)}" for state, count in self.counts.items() if state != "merged")
        return ", ".join([f"{self.counts.get('merged', 0)} of {self.total} merged", *others])


_WORDING = {"done": "done with nothing to merge", "elsewhere": "done but not merged", "unproven": "with a checker"}


def task_rows(rows: Iterable[BatchRow], landed: Mapping[str, str], spent: Mapping[str, Usage]) -> list[TaskRow]:
    commits = {task_of(key): commit for key, commit in landed.items()}
    tasks = []
    for row in rows:
        state = _STATES[row.state]
        if state == "done":
            state = "merged" if row.id in commits else "elsewhere" if "commit" in row.evidence else "done"
        detail = f"after {', '.join(row.waits_for)}" if state == "waiting" else row.result
        tasks.append(TaskRow(row.id, row.title, state, row.by, commits.get(row.id), detail, spent.get(row.id)))
    return tasks


def count(tasks: list[TaskRow], by_state: Mapping[str, int], landed: int) -> dict[str, int]:
    """A linked squad gives no rows, only how many handoffs are in each state."""
    counts = Counter[str](task.state for task in tasks)
    if not tasks:
        for state, number in by_state.items():
            counts[_STATES[state]] += number
        counts["merged"] = min(landed, counts["done"])
        counts["done"] -= counts["merged"]
    order = ("merged", "elsewhere", *dict.fromkeys(_STATES.values()))
    return {state: counts[state] for state in order if counts[state]}
