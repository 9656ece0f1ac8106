"""What happened while a person was away: what merged, what is stuck, what waited for a person, and what it cost."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal, TypeVar

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.history import Record
from squadbus.control.governance_actions import ShowApproval
from squadbus.control.rows import Approval, Handoff
from squadbus.sdk.agent import Agent
from squadbus.supervisor.spending import Spent, read_spending
from squadbus.supervisor.usage import Usage

T = TypeVar("T")

DEFAULT_HOURS = 24
_AT_ONCE = 100
_STUCK = ("blocked", "orphaned")
_EVENTS_BACK = 200  # among which a handoff's last change of state is sought


class Task(msgspec.Struct, frozen=True):
    id: str
    title: str
    state: str
    at: int  # when it came into that state
    batch: str | None
    by: str | None  # its last owner
    result: str  # or why it is stuck
    branch: str | None = None  # these two are set if `squadbus work` merged it
    commit: str | None = None
    usage: Usage | None = None  # None if nobody reported any, which is not the same as no cost


class Wait(msgspec.Struct, frozen=True):
    """A time in which only a person could move something on."""

    kind: Literal["approval", "stuck", "check"]
    about: str
    text: str
    start: int
    end: int
    is_over: bool

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / 1000


class Report(msgspec.Struct, frozen=True):
    squad: str
    batch: str | None
    since: int
    until: int
    merged: list[Task]
    done: list[Task]  # finished without a merge
    stuck: list[Task]  # now, however long ago it began
    open: dict[str, int]  # the other open work, by state
    waits: list[Wait]  # longest first
    waited_seconds: float  # in which at least one thing waited
    cost: dict[str, dict[str, Usage]]  # by "task", "agent", "vendor" and "member"; dearest first
    total: Usage | None


async def load_report(agent: Agent, *, since: int | None = None, batch: str | None = None) -> Report:
    """By default it covers the last day, or the whole of a batch."""
    until = now_ms()
    listed = [handoff async for handoff in agent.handoffs(batch=batch, open=batch is None)]
    if since is None:
        since = min((one.offered_at for one in listed), default=until) if batch else until - DEFAULT_HOURS * 3_600_000

    async def events_of(kind: str) -> dict[str, list[Record]]:
        events = defaultdict(list)
        async for record in agent.replay(kind=kind, since=since):
            if record.data and "state" in record.data:
                events[record.about[0]].append(record)
        return events

    async def approval_if_readable(id: str) -> Approval | None:
        """An operator's history also has what other members' agents asked of their own person."""
        with suppress(Refused):
            return await agent.do(ShowApproval(id))
        return None

    moves, decisions, pending, spending = await asyncio.gather(
        events_of("handoff"), events_of("approval"), agent.approvals(), read_spending(agent, since=since)
    )
    ids = {handoff.id for handoff in listed} | (set() if batch else moves.keys())
    # A list leaves out what only finished work has.
    whole = ids & {id for id, events in moves.items() if events[-1].data["state"] in ("done", "cancelled")}
    handoffs = {one.id: one for one in listed} | {
        one.id: one for one in await _each(agent.handoff, ids - {one.id for one in listed} | whole)
    }
    approvals = list(filter(None, await _each(approval_if_readable, decisions.keys() | {one.id for one in pending})))
    if batch:
        approvals = [approval for approval in approvals if _task_of(approval) in handoffs]
        spending = [spent for spent in spending if spent.handoff in handoffs]

    async def waits_for(id: str) -> list[Wait]:
        handoff, events = handoffs[id], moves.get(id, [])
        state_before = None if events else handoff.state
        if events and handoff.offered_at < since:
            past = await agent.history(kind="handoff", about=id, until=since - 1, limit=_EVENTS_BACK)
            state_before = next((one.data["state"] for one in reversed(past) if "state" in (one.data or ())), None)
        return list(waits_of(handoff, state_before, events, since, until))

    waits = [
        *(wait for found in await _each(waits_for, handoffs) for wait in found),
        *(wait for one in approvals if (wait := wait_for_approval(one, decisions.get(one.id, []), since, until))),
    ]
    return sum_up(agent.squad.name, batch, since, until, handoffs.values(), waits, spending)


def sum_up(
    squad: str,
    batch: str | None,
    since: int,
    until: int,
    handoffs: Iterable[Handoff],
    waits: list[Wait],
    spending: list[Spent],
) -> Report:
    cost = {
        "task": _cost_by(spending, lambda spent: spent.handoff or "no task"),
        "agent": _cost_by(spending, lambda spent: spent.agent),
        "vendor": _cost_by(spending, lambda spent: spent.vendor or "other"),
        "member": _cost_by(spending, lambda spent: spent.member),
    }
    tasks = [_task(one, cost["task"].get(one.id)) for one in sorted(handoffs, key=lambda one: one.changed_at)]
    finished = [task for task in tasks if task.state == "done" and task.at >= since]
    others = [task.state for task in tasks if task.state not in (*_STUCK, "done", "cancelled")]
    return Report(
        squad,
        batch,
        since,
        until,
        merged=[task for task in finished if task.commit],
        done=[task for task in finished if not task.commit],
        stuck=[task for task in tasks if task.state in _STUCK],
        open=dict(Counter(sorted(others))),
        waits=sorted(waits, key=lambda wait: -wait.seconds),
        waited_seconds=_covered(waits) / 1000,
        cost=cost,
        total=_cost_by(spending, lambda _: "").get(""),
    )


def waits_of(
    handoff: Handoff, state_before: str | None, events: list[Record], since: int, until: int
) -> Iterator[Wait]:
    """`events` are its changes of state since `since`."""
    spans = [(state_before, since), *((event.data["state"], event.time) for event in events)]
    for (state, start), (following, end) in zip(spans, [*spans[1:], (None, until)], strict=True):
        if state in _STUCK and end > start:
            yield Wait("stuck", handoff.id, handoff.title, start, end, following is not None)
        elif state == "unproven" and "/" not in (handoff.checker or "/"):
            yield Wait("check", handoff.id, handoff.title, start, end, following is not None)


def wait_for_approval(approval: Approval, events: list[Record], since: int, until: int) -> Wait | None:
    """None if it was decided before `since`."""
    first = next((event for event in events if event.data["state"] != "pending"), None)
    is_pending = approval.state == "pending"
    if not is_pending and (first is None or (approval.decided_by and "decided_by" not in first.data)):
        return None
    start, end = max(approval.asked_at, since), first.time if first else until
    return Wait("approval", approval.id, approval.deed, start, end, not is_pending)


def _task(handoff: Handoff, usage: Usage | None) -> Task:
    data = handoff.result_data if isinstance(handoff.result_data, dict) else {}
    branch, commit = data.get("branch"), data.get("commit")
    is_merged = data.get("schema") == "squadbus.work/1" and isinstance(branch, str) and isinstance(commit, str)
    facts = handoff.id, handoff.title, handoff.state, handoff.changed_at, handoff.batch, handoff.last_owner
    return Task(*facts, handoff.result, *((branch, commit) if is_merged else (None, None)), usage)


def _task_of(approval: Approval) -> object:
    return approval.handoff or (str(approval.details.get("task")) if isinstance(approval.details, dict) else None)


def _cost_by(spending: list[Spent], key: Callable[[Spent], str]) -> dict[str, Usage]:
    sums: dict[str, Usage] = defaultdict(Usage)
    for spent in spending:
        sums[key(spent)] = sums[key(spent)].plus(spent.usage)
    return dict(sorted(sums.items(), key=lambda item: (-item[1].usd, -item[1].tokens, item[0])))


def _covered(waits: list[Wait]) -> int:
    """Waits that overlap count once."""
    total = reached = 0
    for wait in sorted(waits, key=lambda wait: wait.start):
        total += max(0, wait.end - max(wait.start, reached))
        reached = max(reached, wait.end)
    return total


async def _each(look_up: Callable[[str], Awaitable[T]], ids: Iterable[str]) -> list[T]:
    found: list[T] = []
    wanted = list(ids)
    for start in range(0, len(wanted), _AT_ONCE):
        found += await asyncio.gather(*map(look_up, wanted[start : start + _AT_ONCE]))
    return found
