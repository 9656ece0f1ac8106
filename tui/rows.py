"""How each item looks as one row. Columns come and go with the width."""

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.identity.names import HUB
from squadbus.presence.model import Presence
from squadbus.tui import styled_text
from squadbus.tui.styled_text import Line, Span, badge, column, name, spread
from squadbus.views import wording
from squadbus.views.items import Gauge, Group, Item, Rate
from squadbus.views.needs import Need
from squadbus.views.state import RATE_SECONDS, ViewState
from squadbus.views.wording import age, delivery_state, describe_pause, describe_stop, tally

_LABEL = 18


def row(item: Item | Need, state: ViewState, width: int) -> Line:
    match item:
        case Presence():
            return _agent(item, state, width)
        case Handoff():
            return _handoff(item, state, width)
        case Record():
            return record_row(item, state, width)
        case Group():
            return _group(item, state, width)
        case Pause():
            return [column("Paused", _LABEL, "dim"), Span(describe_pause(item), "warn")]
        case Gauge():
            return [column(item.label, _LABEL, "dim"), Span(item.value, item.tone)]
        case Rate():
            return [column(item.label, _LABEL, "dim"), *rate(state, item.kind, width - _LABEL - 11)]
        case Reservation():
            return [column("Reserved", _LABEL, "dim"), name(item.holder), Span(f" {item.subject}")]
        case Approval():
            return [column(f"Approval {item.state}", _LABEL, "dim"), name(item.asker), Span(f" {item.deed}")]
        case Need():
            return _need(item, state, width)


def _need(need: Need, state: ViewState, width: int) -> Line:
    """One that has left the list stays in sight for as long as the cursor is on it."""
    kind = badge(need.kind) if any(one.id == need.id for one in state.needs) else Span("· settled", "dim")
    who = Span(need.about) if isinstance(need.subject, Handoff | Group) else name(need.who)
    left = [
        column(kind.text, 12, kind.tone),
        column(who.text, _names(state, width // 4), who.tone),
        Span(need.text.replace("\n", ": ", 1) if isinstance(need.subject, Handoff) else need.text or need.headline),
    ]
    return spread(left, [Span(age(need.since, state.now), "dim")], width)


def record_row(record: Record, state: ViewState, width: int) -> Line:
    when, who = Span(wording.clock(record.time) + " ", "dim"), _names(state, width // 4)
    if record.kind == "presence" and record.sender == HUB and record.about:
        subject = record.about[0]
        return [when, column(subject, who, "dim"), Span(record.text.removeprefix(f"{subject} "), "dim")]
    start = [when, column(record.sender, who, styled_text.tone_of(record.sender))]
    said = styled_text.spans(wording.happening(record, state), state.now)
    if record.kind == "mail":
        delivery = delivery_state(record, state)
        status = Span(delivery, "good" if delivery == "answered" else "dim")
        return spread([*start, *said], [status] if delivery else [], width)
    return [*start, *said]


def rate(state: ViewState, kind: str, seconds: int) -> Line:
    counts = state.rate(kind, max(5, min(seconds, RATE_SECONDS)))
    mean = sum(counts[-5:]) / 5
    return [*styled_text.sparkline(counts), Span(f" {mean:,.0f}/s" if mean >= 10 else f" {mean:.1f}/s", "dim")]


def _names(state: ViewState, most: int) -> int:
    """Room for the longest address, within reason."""
    return max(13, min(max(map(len, state.roster), default=0), most))


def _agent(agent: Presence, state: ViewState, width: int) -> Line:
    offline, room = agent.state == "offline", width // 2 if width >= 34 else width - 11
    line = [
        Span(" " * (width >= 34)),
        column(agent.name, _names(state, room), "dim" if offline else styled_text.tone_of(agent.name)),
        badge(agent.state, 9),
    ]
    if width >= 52:
        line.append(column(agent.vendor or "", 10, "dim"))
    if agent.state == "paused" and width >= 34:
        line.append(Span(describe_stop(agent), "dim" if agent.stop == "stopped" else "warn"))
    elif width >= 44 and not offline:
        line.append(Span(agent.activity or ""))
    return spread(line, [Span(age(agent.last_progress, state.now), "dim")] if width >= 70 else [], width)


def _handoff(handoff: Handoff, state: ViewState, width: int) -> Line:
    tone = "plain" if handoff.is_open else "dim"
    # A handoff that waits does so for other work, not for a person as an agent does.
    sign, colour = wording.look_of(handoff.state) if handoff.state != "waiting" else ("·", "dim")
    mark = column(f"{sign} {wording.in_words(handoff.state)}", 11, colour) if width >= 66 else Span(f"{sign} ", colour)
    number = handoff.id if width >= 50 else handoff.id.rpartition("-")[2]
    left = [Span(" "), mark, Span(f"{number} ", "dim"), Span(handoff.title, tone)]
    if handoff.owner:
        who = name(handoff.owner)
    elif handoff.state == "offered":
        who = Span(f"for {handoff.to or handoff.capability or 'anyone'}", "dim")
    else:
        who = Span(handoff.last_owner or "", "dim") if width >= 66 else Span(wording.in_words(handoff.state), colour)
    if width < 66:
        return spread(left, [Span(styled_text.cut(who.text, 14), who.tone)], width)
    right = [*_lease(handoff, state), column(who.text, _names(state, width // 4), who.tone)]
    return spread(left, [*right, Span(age(handoff.changed_at, state.now).rjust(4), "dim")], width)


def _lease(handoff: Handoff, state: ViewState) -> Line:
    """Renewals are not recorded, so the time left is unknown. What is known is whether the owner is still there."""
    if handoff.owner is None:
        return []
    owner = state.roster.get(handoff.owner)
    if owner is not None and owner.state == "offline" and owner.last_heartbeat:  # CLI agents never beat
        return [Span("owner gone ", "warn")]
    return [Span(f"lease {wording.duration(handoff.lease)} ", "dim")]


def _group(group: Group, state: ViewState, width: int) -> Line:
    paused = [Span("  "), badge("paused")] if state.pause_of(group.scope) else []
    if group.kind == "batch":
        total = sum(group.counts.values())
        done = group.counts.get("done", 0) + group.counts.get("cancelled", 0)
        right = [*styled_text.progress(done, total, 10 if width < 66 else 20), Span(f" {done:,}/{total:,}", "dim")]
        return spread([Span(group.name or "no batch", "bold plain"), *paused], right, width)
    is_member = group.kind == "member"
    tone = styled_text.tone_of(group.name) if is_member else "plain"
    labels = wording.describe_member(group.name, state) if is_member else ""
    counts = [Span(styled_text.cut(tally(group.counts), width // 2), "dim")] if width >= 70 and group.counts else []
    return spread([Span(group.name, f"bold {tone}"), *paused, Span(f"  {labels}", "dim")], counts, width)
