"""All there is to say of one thing: a heading, some facts, its text, and the records that belong with it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.presence.model import Presence
from squadbus.tui import styled_text
from squadbus.tui.listings import tally
from squadbus.tui.picture import Picture, Report, is_news
from squadbus.tui.row_models import Fact, Group, Rate
from squadbus.tui.rows import delivery_state, describe_pause, describe_stop, happening
from squadbus.tui.source import Dossier
from squadbus.tui.styled_text import Line, Span, age, badge, name

_MOST_CHARACTERS = 20_000  # wrapping more would hold up the keyboard
_MOST_LINES = 400
_LATEST = 12
_QUOTED_CHARACTERS = 400


class Entry(NamedTuple):
    """A label, and a paragraph that wraps beside it."""

    label: str | None  # None takes the whole width
    line: Line


Section = tuple[str, list[Entry]]


def describe(dossier: Dossier, picture: Picture) -> tuple[Line, list[Section]]:
    thing, records = dossier
    match thing:
        case Handoff():
            heading = [Span(f"{thing.id}  ", "dim"), Span(thing.title, "bold plain")]
            timeline = [Entry(styled_text.clock(record.time), _step(record, picture)) for record in records]
            return heading, [("", _facts(_handoff(thing, picture))), ("Timeline", timeline)]
        case Presence():
            heading = [Span(thing.name, f"bold {styled_text.tone_of(thing.name)}")]
            return heading, [("", _facts(_agent(thing, picture))), _lately(records, picture)]
        case Record():
            heading = [name(thing.sender), *([Span(" → ", "dim"), name(thing.to)] if thing.to else [])]
            others = _events(records, picture) if any(other.position != thing.position for other in records) else []
            related = "Thread" if thing.kind == "mail" else "Related"
            return heading, [("", _facts(_record(thing, picture))), (related, others)]
        case Report():
            facts = _facts(_report(thing, picture))
            return [name(thing.agent)], [("", facts), _lately(records, picture)]
        case Approval():
            return [name(thing.asker), Span(" asks for approval")], [("", _facts(_approval(thing, picture)))]
        case Reservation():
            return [Span("Reserved by "), name(thing.holder)], [("", _facts(_reservation(thing)))]
        case Group():
            counted = "handoffs" if thing.kind == "batch" else "agents"
            pause = picture.pause_of(thing.scope)
            facts = _facts(iter([(counted, tally(thing.counts)), ("pause", describe_pause(pause) if pause else None)]))
            return [Span(f"{thing.kind} ", "dim"), Span(thing.name or "none", "bold plain")], [("", facts)]
        case Pause():
            return [Span(describe_pause(thing), "warn")], [("", [Entry("since", [Span(styled_text.moment(thing.at))])])]
        case Fact():
            return [Span(f"{thing.label}: ", "dim"), Span(thing.value, thing.tone)], []
        case Rate():
            counts = picture.rate(thing.kind, 60)
            return [Span(f"{thing.label}: {sum(counts):,} in the last minute, at most {max(counts):,} a second")], []


Facts = Iterator[tuple[str, Line | str | None]]


def _facts(facts: Facts) -> list[Entry]:
    return [Entry(label, [Span(value)] if isinstance(value, str) else value) for label, value in facts if value]


def _events(records: list[Record], picture: Picture) -> list[Entry]:
    return [
        Entry(styled_text.clock(one.time), [name(one.sender), Span(" "), *_quoted(happening(one, picture))])
        for one in records
    ]


def _lately(records: list[Record], picture: Picture) -> Section:
    return "Lately", _events(list(filter(is_news, records))[-_LATEST:], picture)


def _quoted(line: Line) -> Line:
    """On one line, so that a peer's text cannot pass for another record."""
    return [Span(styled_text.cut(text, _QUOTED_CHARACTERS), tone) for text, tone in line]


def _step(record: Record, picture: Picture) -> Line:
    if record.kind != "handoff" or record.event is None:
        return [name(record.sender), Span(" "), *_quoted(happening(record, picture))]
    detail = record.text.partition(f'": {record.event}: ')[2]
    return [badge(record.event), Span(" by ", "dim"), name(record.sender), *_quoted([Span(f"  {detail}", "dim")])]


def body(text: str) -> Line:
    """A peer's text, behind a bar if it has several lines."""
    lines = text[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES] if text else []
    hidden = len(text) - len("\n".join(lines))
    bar = "│ " * (len(lines) > 1)
    spans = [span for n, line in enumerate(lines) for span in (Span("\n" * bool(n) + bar, "faint"), Span(line))]
    return [*spans, Span(f"\n▲ {hidden:,} more characters are not shown here", "warn")] if hidden else spans


def as_json(data: Any) -> Line:
    return [] if data is None else body(msgspec.json.format(msgspec.json.encode(data)).decode())


def _handoff(handoff: Handoff, picture: Picture) -> Facts:
    yield "state", [badge(handoff.state), Span(f"  {age(handoff.changed_at, picture.now)} ago", "dim")]
    if handoff.owner:
        yield "owner", [name(handoff.owner), Span(f", lease {styled_text.duration(handoff.lease)}", "dim")]
        yield "fence", str(handoff.fence)
    yield "moving to", handoff.transfer_to
    wanted = handoff.to or (f"capability {handoff.capability}" if handoff.capability else "anyone")
    yield "offer", [name(handoff.offerer), Span(", for ", "dim"), Span(wanted)]
    yield "batch", handoff.batch
    yield "sent to", handoff.dispatched_to
    yield (
        "deadline",
        styled_text.moment(handoff.deadline) + " (overdue)" * handoff.overdue if handoff.deadline else None,
    )
    yield (
        "waits for",
        ", ".join(filter(None, (*handoff.waits_for, handoff.approval_id if handoff.state == "waiting" else None))),
    )
    yield "holds up", ", ".join(handoff.holds_up)
    yield "checker", handoff.checker
    yield "must show", ", ".join(handoff.evidence)
    for proof in handoff.proof[-20:]:
        yield (
            "evidence",
            [Span(f"{proof.kind} "), Span(styled_text.cut(proof.digest, 17), "dim"), Span(" "), name(proof.by)],
        )
    yield "task", body(handoff.text.strip("\n"))
    yield "data", as_json(handoff.data)
    yield "files", ", ".join(file.name for file in handoff.files)
    yield "result" if handoff.state == "done" else "why", body(handoff.result)


def _approval(approval: Approval, picture: Picture) -> Facts:
    yield "action", body(approval.deed)
    yield "details", as_json(approval.details)
    yield "handoff", approval.handoff
    left = styled_text.duration((approval.expires - picture.now) / 1000)
    yield "state", [badge(approval.state), Span(f", good for one use within {left}", "dim")]
    yield "digest", [Span(approval.digest, "dim")]


def _reservation(reservation: Reservation) -> Facts:
    yield "resources", ", ".join(reservation.resources)
    yield "paths", body("\n".join(reservation.paths))
    yield "reason", reservation.reason
    yield "fence", str(reservation.fence)


def _agent(agent: Presence, picture: Picture) -> Facts:
    yield "state", [badge(agent.state), Span(f", {describe_stop(agent)}" if agent.stop else "")]
    yield "doing", agent.activity
    yield "runs on", " · ".join(filter(None, (agent.vendor, agent.model, agent.host)))
    yield "works in", " @ ".join(filter(None, (agent.repository, agent.branch)))
    yield "can do", ", ".join(agent.capabilities)
    if agent.last_heartbeat:
        heard = Span(f", heard {age(agent.last_heartbeat, picture.now)} ago", "dim")
        yield "progress", [Span(f"{age(agent.last_progress, picture.now)} ago"), heard]
    for handoff in [handoff for handoff in picture.handoffs.values() if handoff.owner == agent.name][:20]:
        yield "owns", [Span(f"{handoff.id} ", "dim"), *_quoted([Span(handoff.title)])]
    for report in [report for report in picture.reports.values() if report.agent == agent.name][-1:]:
        yield "process", [badge(report.state), *_quoted([Span(f"  {report.detail or ''}")])]
        yield "usage", _usage(report)


def _report(report: Report, picture: Picture) -> Facts:
    yield "state", [badge(report.state), Span(f" for {age(report.since * 1000, picture.now)}", "dim")]
    yield "detail", body(report.detail or "")
    yield "host", report.host
    yield "usage", _usage(report)


def _usage(report: Report) -> str | None:
    if not (usage := report.usage):
        return None
    cost = "cost unknown" if usage.get("unpriced_tokens") else f"${usage.get('usd') or 0:,.2f}"
    return f"{usage.get('input_tokens') or 0:,.0f} tokens in, {usage.get('output_tokens') or 0:,.0f} out, {cost}"


def _record(record: Record, picture: Picture) -> Facts:
    yield "text", body(record.text)
    yield "for", record.on_behalf_of
    yield "data", as_json(record.data) if record.event is None else None
    yield "files", ", ".join(file.name for file in record.attachments)
    yield "about", ", ".join(record.about)
    delivery = picture.deliveries.get(record.id)
    times = {"stored": record.time, "shown": delivery and delivery.shown, "answered": delivery and delivery.answered}
    if delivery_state(record, picture):
        yield "delivery", ", ".join(f"{state} {styled_text.clock(time)}" for state, time in times.items() if time)
    else:
        yield "stored", styled_text.moment(record.time)
    yield "id", [Span(record.id, "dim")]
