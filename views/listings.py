"""Which items each list has, and in what order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import TypeVar

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.identity.names import member_of
from squadbus.presence.model import Presence
from squadbus.views.items import Gauge, Group, Item, Rate
from squadbus.views.query import Query, fold, words_of
from squadbus.views.state import ViewState
from squadbus.views.wording import describe_limits, moment, tally

T = TypeVar("T", bound=Item)

NO_BATCH = ""
_TROUBLE = ("orphaned", "blocked")
_URGENCY = {
    "orphaned": 0,
    "blocked": 1,
    "unproven": 2,
    "claimed": 3,
    "offered": 4,
    "waiting": 5,
    "done": 6,
    "cancelled": 6,
}


def matching(items: Iterable[T], typed: str) -> list[T]:
    query = Query(typed)
    return [item for item in items if query.matches(_searchable(item))] if query else list(items)


def has_no_work(state: ViewState) -> bool:
    """Whether the squad is so new that its person should be told how to begin."""
    return state.is_current and not state.handoffs and not state.agents


def agents(state: ViewState, query: str = "", by: str | None = "member") -> list[Item]:
    roster = sorted(matching(state.roster.values(), query), key=attrgetter("name"))
    if by is None:
        return [one for one in roster if "/" in one.name]
    group_of = (lambda one: member_of(one.name)) if by == "member" else (lambda one: one.vendor or "other")
    items: list[Item] = []
    for name, listed in sorted(_grouped(roster, group_of).items()):
        if (only_agents := [one for one in listed if "/" in one.name]) or by == "member":
            items += [Group(by, name, Counter(one.state for one in only_agents)), *only_agents]
    return items


def handoffs(state: ViewState, query: str = "", found: Container[str] = ()) -> list[Item]:
    """Trouble comes first, then other open work, then what finished last: among batches, and within each.

    `found` are the ids of those that history says match, by words of theirs that the state does not keep.
    """
    asked = Query(query)
    wanted = (one for one in state.handoffs.values() if one.id in found or asked.matches(_handoff_words(one)))
    batches = _grouped(wanted if asked else state.handoffs.values(), lambda handoff: handoff.batch or NO_BATCH)
    whole = state.health.batches if state.health and not asked else {}
    groups = []
    for name, listed in batches.items():
        listed.sort(key=by_urgency)
        counts = Counter[str](map(attrgetter("state"), listed))
        for finished in ("done", "cancelled"):  # the state keeps only the latest of these
            counts[finished] = max(counts[finished], whole.get(name, {}).get(finished, 0))
        groups.append((listed[0].state not in _TROUBLE, not listed[0].is_open, name == NO_BATCH, name, +counts))
    items: list[Item] = []
    for *_, name, counts in sorted(groups):
        items += [Group("batch", name, counts), *batches[name]]
    return items


def by_urgency(handoff: Handoff) -> tuple[int, int]:
    return _URGENCY[handoff.state], 0 if handoff.is_open else -handoff.changed_at


def pauses(state: ViewState) -> list[Pause]:
    """The squad's come first."""
    return sorted(state.pauses, key=lambda pause: pause.scope != "squad")


def hub(state: ViewState, query: str = "") -> list[Item]:
    items: list[Item] = [Rate("Messages", "mail"), Rate("Handoff events", "handoff")]
    if state.trouble:
        items.append(Gauge("Trouble", state.trouble, "bad"))
    if health := state.health:
        refused = ", ".join(f"{count:,} {code}" for code, count in health.refused_frames.items())
        gauges = [
            Gauge("Controller", "serving", "good"),
            Gauge("Redis", health.locks, "good" if health.locks == "up" else "bad"),
            Gauge("Ledger", f"{health.ledger_records:,} records"),
            Gauge("Refused frames", refused or "none", "warn" if refused else "plain"),
        ]
        if health.clock_jumped_at:
            jump = f"was set by {health.clock_jumped_by / 1000:+,.0f} s at {moment(health.clock_jumped_at)}"
            gauges.append(Gauge("The hub's clock", jump, "warn"))
        items += gauges if state.is_current else [Gauge(gauge.label, "unknown", "warn") for gauge in gauges]
    items += [
        Gauge("Agents", tally(Counter(one.state for one in state.agents))),
        Gauge("Open handoffs", tally(Counter(one.state for one in state.handoffs.values() if one.is_open))),
        *(Gauge(f"Member {one.name}", ", ".join(one.roles) or "member") for one in state.members.values()),
        *(Gauge(f"Policy {policy.member}", describe_limits(policy)) for policy in state.policies),
        *state.pauses,
        *state.reservations.values(),
        *state.approvals.values(),
    ]
    return matching(items, query)


def _grouped(items: Iterable[T], group_of: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[group_of(item)].append(item)
    return groups


def _searchable(item: Item) -> str:
    words: Iterable[str | None]
    match item:
        case Handoff():
            words = item.id, item.state, item.title, item.batch, item.owner, item.offerer, item.to, item.result
        case Record():
            return words_of(item)
        case Presence():
            place = item.host, item.repository, item.branch
            words = item.name, item.state, item.vendor, item.model, item.activity, *place, *item.capabilities
        case Approval():
            words = "approval", item.id, item.state, item.asker, item.deed
        case Reservation():
            words = "reserved", item.id, item.holder, item.reason, *item.paths, *item.resources
        case Pause():
            words = "paused", item.scope, item.by, item.reason
        case Gauge():
            words = item.label, item.value
        case Rate():
            words = (item.label,)
        case Group():
            words = (item.name,)
    return fold(" ".join(filter(None, words)))


_handoff_words = lru_cache(maxsize=30_000)(_searchable)
