"""What happened while a person was away: what merged, what is stuck, what waited for a person, and what it cost."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.history import Record
from squadbus.control.governance_actions import ShowApproval
from squadbus.control.lifecycle import OPEN_STATES
from squadbus.control.rows import Approval, Handoff
from squadbus.sdk.agent import Agent
from squadbus.sdk.paging import ask_each
from squadbus.supervisor.spending import Spent, read_spending
from squadbus.supervisor.usage import Usage

DEFAULT_HOURS = 24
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
    if since is None and batch:
        first = await anext(agent.handoffs(batch=batch, limit=1), None)
        since = first.offered_at if first else until
    elif since is None:
        since = until - DEFAULT_HOURS * 3_600_000
    (handoffs, waits), spending = await asyncio.gather(
        _load_work(agent, batch, since, until), read_spending(agent, since=since)
    )
    spending = [spent for spent in spending if not batch or spent.handoff in handoffs]
    return sum_up(agent.squad.name, batch, since, until, handoffs.values(), waits, spending)


async def _load_work(agent: Agent, batch: str | None, since: int, until: int) -> tuple[dict[str, Handoff], list[Wait]]:
    async def listing() -> dict[str, Handoff]:
        return {handoff.id: handoff async for handoff in agent.handoffs(batch=batch, open=batch is None)}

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

    handoffs, moves, decisions, pending = await asyncio.gather(
        listing(), events_of("handoff"), events_of("approval"), agent.approvals()
    )
    # A list leaves out what only finished work has.
    finished = {id for id, one in handoffs.items() if not one.is_open and one.changed_at >= since}
    finished |= {id for id, events in moves.items() if id in handoffs and events[-1].data["state"] not in OPEN_STATES}
    whole, readable = await asyncio.gather(
        ask_each(agent.handoff, finished if batch else finished | (moves.keys() - handoffs.keys())),
        ask_each(approval_if_readable, decisions.keys() | {one.id for one in pending}),
    )
    handoffs |= {one.id: one for one in whole}
    approvals = [one for one in readable if one and (not batch or _task_of(one) in handoffs)]

    async def waits_for(id: str) -> list[Wait]:
        handoff, events = handoffs[id], moves.get(id, [])
        state_before = None if events or handoff.changed_at >= since else handoff.state
        if events and handoff.offered_at < since:
            past = await agent.history(kind="handoff", about=id, until=since - 1, limit=_EVENTS_BACK)
            state_before = next((one.data["state"] for one in reversed(past) if "state" in (one.data or ())), None)
        return list(waits_of(handoff, state_before, events, since, until))

    waits = [
        *(wait for found in await ask_each(waits_for, handoffs) for wait in found),
        *(wait for one in approvals if (wait := wait_for_approval(one, decisions.get(one.id, []), since, until))),
    ]
    return handoffs, waits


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
    others = [task.state for task in tasks if task.state in OPEN_STATES and task.state not in _STUCK]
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
