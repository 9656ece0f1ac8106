"""Which things each pane lists, and in what order."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import TypeVar

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Policy, Reservation
from squadbus.identity.names import member_of
from squadbus.presence.model import Presence
from squadbus.tui.picture import Picture, Report
from squadbus.tui.row_models import Fact, Group, Rate, Thing
from squadbus.tui.styled_text import age

T = TypeVar("T", bound=Thing)

NO_BATCH = ""
_MOURNING_MS = 3_600_000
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


def matching(things: Iterable[T], query: str) -> list[T]:
    """Each word must begin a word of the thing, except that one after a `-` must not."""
    found = list(things)
    for word in query.casefold().split():
        if typed := word.removeprefix("-"):
            # The look-behind comes last, because a pattern that starts with a literal is many times quicker.
            pattern = re.compile(
                f"{re.escape(typed)}(?<![a-z]{re.escape(typed)})" if typed[0].isalpha() else re.escape(typed)
            )
            found = [thing for thing in found if bool(pattern.search(_searchable(thing))) == (typed == word)]
    return found


def needs(picture: Picture, query: str = "") -> list[Thing]:
    """What will not move until a person does something."""
    alerts = [report for report in picture.reports.values() if report.is_alert and not _is_over(report, picture)]
    explained = {report.agent for report in alerts}
    things: list[Thing] = [
        *(approval for approval in picture.approvals.values() if approval.state == "pending"),
        *(one for one in picture.roster.values() if one.state in ("waiting", "stalled") and one.name not in explained),
        *alerts,
        *sorted(picture.stuck.values(), key=lambda handoff: (_URGENCY[handoff.state], handoff.changed_at)),
        *picture.unread.values(),
    ]
    return matching(things, query)


def agents(picture: Picture, query: str = "", by: str | None = "member") -> list[Thing]:
    roster = sorted(matching(picture.roster.values(), query), key=attrgetter("name"))
    if by is None:
        return [one for one in roster if "/" in one.name]
    group_of = (lambda one: member_of(one.name)) if by == "member" else (lambda one: one.vendor or "other")
    things: list[Thing] = []
    for name, listed in sorted(_grouped(roster, group_of).items()):
        if (only_agents := [one for one in listed if "/" in one.name]) or by == "member":
            things += [Group(by, name, Counter(one.state for one in only_agents)), *only_agents]
    return things


def handoffs(picture: Picture, query: str = "") -> list[Thing]:
    """Trouble comes first, then other open work, then what finished last: among batches, and within each."""
    batches = _grouped(matching(picture.handoffs.values(), query), lambda handoff: handoff.batch or NO_BATCH)
    whole = picture.health.batches if picture.health and not query else {}
    groups = []
    for name, listed in batches.items():
        listed.sort(key=lambda handoff: (_URGENCY[handoff.state], 0 if handoff.is_open else -handoff.changed_at))
        counts = Counter[str](map(attrgetter("state"), listed))
        for state in ("done", "cancelled"):  # the picture keeps only the latest of these
            counts[state] = max(counts[state], whole.get(name, {}).get(state, 0))
        groups.append((listed[0].id not in picture.stuck, not listed[0].is_open, name == NO_BATCH, name, +counts))
    things: list[Thing] = []
    for *_, name, counts in sorted(groups):
        things += [Group("batch", name, counts), *batches[name]]
    return things


def feed(picture: Picture, query: str = "", found: Iterable[Record] = ()) -> list[Thing]:
    """`found` is what a search of the whole history gave: those from before the feed begins go in front."""
    begins = picture.feed[0].position if picture.feed else 0
    return [*(record for record in found if record.position < begins), *matching(picture.feed, query)]


def hub(picture: Picture, query: str = "") -> list[Thing]:
    things: list[Thing] = [Rate("Messages", "mail"), Rate("Handoff events", "handoff")]
    if picture.trouble:
        things.append(Fact("Trouble", picture.trouble, "bad"))
    if health := picture.health:
        refused = ", ".join(f"{count:,} {code}" for code, count in health.refused_frames.items())
        facts = [
            Fact("Controller", f"serving for {age(health.serving_since, picture.now)}", "good"),
            Fact("Redis", health.locks, "good" if health.locks == "up" else "bad"),
            Fact("Ledger", f"{health.ledger_records:,} records"),
            Fact("Refused frames", refused or "none", "warn" if refused else "plain"),
        ]
        things += facts if picture.is_current else [Fact(fact.label, "unknown", "warn") for fact in facts]
    things += [
        Fact("Agents", tally(Counter(one.state for one in picture.roster.values() if "/" in one.name))),
        Fact("Open handoffs", tally(Counter(one.state for one in picture.handoffs.values() if one.is_open))),
        *(Fact(f"Member {one.name}", ", ".join(one.roles) or "member") for one in picture.members.values()),
        *(Fact(f"Policy {policy.member}", describe_limits(policy)) for policy in picture.policies),
        *picture.pauses,
        *picture.reservations.values(),
        *picture.approvals.values(),
    ]
    return matching(things, query)


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items(), key=lambda c: -c[1])) or "none"


def _is_over(report: Report, picture: Picture) -> bool:
    """A dead process gets no further report, so its alert ends when the agent is back, or in time."""
    agent, died = picture.roster.get(report.agent), report.since * 1000
    back = agent is not None and agent.state != "offline" and (agent.last_heartbeat or 0) > died
    return report.state == "dead" and (back or picture.now - died > _MOURNING_MS)


def describe_limits(policy: Policy) -> str:
    limits = ((policy.claims, "{} claims at once"), (policy.rate, "{} a minute"), (policy.spend, "${:,.2f} to spend"))
    return ", ".join(
        [*(words.format(limit) for limit, words in limits if limit is not None), f"${policy.spent:,.2f} spent"]
    )


def _grouped(things: Iterable[T], group_of: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for thing in things:
        groups[group_of(thing)].append(thing)
    return groups


def _searchable(thing: Thing) -> str:
    return _remembered_words(thing) if type(thing) is Handoff else _words(thing)


def _words(thing: Thing) -> str:
    words: Iterable[str | None]
    match thing:
        case Handoff():
            words = thing.id, thing.state, thing.title, thing.batch, thing.owner, thing.offerer, thing.to, thing.result
        case Record():
            words = thing.kind, thing.event, thing.sender, thing.to, thing.text, thing.id, thing.thread, *thing.about
        case Presence():
            place = thing.host, thing.repository, thing.branch
            words = thing.name, thing.state, thing.vendor, thing.model, thing.activity, *place, *thing.capabilities
        case Report():
            words = thing.agent, thing.state, thing.host, thing.detail
        case Approval():
            words = "approval", thing.id, thing.state, thing.asker, thing.deed
        case Reservation():
            words = "reserved", thing.id, thing.holder, thing.reason, *thing.paths, *thing.resources
        case Pause():
            words = "paused", thing.scope, thing.by, thing.reason
        case Fact():
            words = thing.label, thing.value
        case Rate():
            words = (thing.label,)
        case Group():
            words = (thing.name,)
    return " ".join(filter(None, words)).casefold()


_remembered_words = lru_cache(maxsize=30_000)(_words)
