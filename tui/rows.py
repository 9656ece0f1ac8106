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
from squadbus.views.picture import RATE_SECONDS, Picture
from squadbus.views.wording import age, delivery_state, describe_pause, describe_stop, tally

_LABEL = 18


def row(item: Item | Need, picture: Picture, width: int) -> Line:
    match item:
        case Presence():
            return _agent(item, picture, width)
        case Handoff():
            return _handoff(item, picture, width)
        case Record():
            return record_row(item, picture, width)
        case Group():
            return _group(item, picture, width)
        case Pause():
            return [column("Paused", _LABEL, "dim"), Span(describe_pause(item), "warn")]
        case Gauge():
            return [column(item.label, _LABEL, "dim"), Span(item.value, item.tone)]
        case Rate():
            return [column(item.label, _LABEL, "dim"), *rate(picture, item.kind, width - _LABEL - 11)]
        case Reservation():
            return [column("Reserved", _LABEL, "dim"), name(item.holder), Span(f" {item.subject}")]
        case Approval():
            return [column(f"Approval {item.state}", _LABEL, "dim"), name(item.asker), Span(f" {item.deed}")]
        case Need():
            return _need(item, picture, width)


def _need(need: Need, picture: Picture, width: int) -> Line:
    """One that has left the list stays in sight for as long as the cursor is on it."""
    state = badge(need.kind) if any(one.id == need.id for one in picture.needs) else Span("· settled", "dim")
    who = Span(need.about) if isinstance(need.subject, Handoff | Group) else name(need.who)
    left = [
        column(state.text, 12, state.tone),
        column(who.text, _names(picture, width // 4), who.tone),
        Span(need.text.replace("\n", ": ", 1) if isinstance(need.subject, Handoff) else need.text or need.headline),
    ]
    return spread(left, [Span(age(need.since, picture.now), "dim")], width)


def record_row(record: Record, picture: Picture, width: int) -> Line:
    when, who = Span(wording.clock(record.time) + " ", "dim"), _names(picture, width // 4)
    if record.kind == "presence" and record.sender == HUB and record.about:
        subject = record.about[0]
        return [when, column(subject, who, "dim"), Span(record.text.removeprefix(f"{subject} "), "dim")]
    start = [when, column(record.sender, who, styled_text.tone_of(record.sender))]
    said = styled_text.spans(wording.happening(record, picture), picture.now)
    if record.kind == "mail":
        state = delivery_state(record, picture)
        status = Span(state, "good" if state == "answered" else "dim")
        return spread([*start, *said], [status] if state else [], width)
    return [*start, *said]


def rate(picture: Picture, kind: str, seconds: int) -> Line:
    counts = picture.rate(kind, max(5, min(seconds, RATE_SECONDS)))
    mean = sum(counts[-5:]) / 5
    return [*styled_text.sparkline(counts), Span(f" {mean:,.0f}/s" if mean >= 10 else f" {mean:.1f}/s", "dim")]


def _names(picture: Picture, most: int) -> int:
    """Room for the longest address, within reason."""
    return max(13, min(max(map(len, picture.roster), default=0), most))


def _agent(agent: Presence, picture: Picture, width: int) -> Line:
    offline, room = agent.state == "offline", width // 2 if width >= 34 else width - 11
    line = [
        Span(" " * (width >= 34)),
        column(agent.name, _names(picture, room), "dim" if offline else styled_text.tone_of(agent.name)),
        badge(agent.state, 9),
    ]
    if width >= 52:
        line.append(column(agent.vendor or "", 10, "dim"))
    if agent.state == "paused" and width >= 34:
        line.append(Span(describe_stop(agent), "dim" if agent.stop == "stopped" else "warn"))
    elif width >= 44 and not offline:
        line.append(Span(agent.activity or ""))
    return spread(line, [Span(age(agent.last_progress, picture.now), "dim")] if width >= 70 else [], width)


def _handoff(handoff: Handoff, picture: Picture, width: int) -> Line:
    tone = "plain" if handoff.is_open else "dim"
    # A handoff that waits does so for other work, not for a person as an agent does.
    sign, colour = wording.look_of(handoff.state) if handoff.state != "waiting" else ("·", "dim")
    state = column(f"{sign} {wording.in_words(handoff.state)}", 11, colour) if width >= 66 else Span(f"{sign} ", colour)
    number = handoff.id if width >= 50 else handoff.id.rpartition("-")[2]
    left = [Span(" "), state, Span(f"{number} ", "dim"), Span(handoff.title, tone)]
    if handoff.owner:
        who = name(handoff.owner)
    elif handoff.state == "offered":
        who = Span(f"for {handoff.to or handoff.capability or 'anyone'}", "dim")
    else:
        who = Span(handoff.last_owner or "", "dim") if width >= 66 else Span(wording.in_words(handoff.state), colour)
    if width < 66:
        return spread(left, [Span(styled_text.cut(who.text, 14), who.tone)], width)
    right = [*_lease(handoff, picture), column(who.text, _names(picture, width // 4), who.tone)]
    return spread(left, [*right, Span(age(handoff.changed_at, picture.now).rjust(4), "dim")], width)


def _lease(handoff: Handoff, picture: Picture) -> Line:
    """Renewals are not recorded, so the time left is unknown. What is known is whether the owner is still there."""
    if handoff.owner is None:
        return []
    owner = picture.roster.get(handoff.owner)
    if owner is not None and owner.state == "offline" and owner.last_heartbeat:  # CLI agents never beat
        return [Span("owner gone ", "warn")]
    return [Span(f"lease {wording.duration(handoff.lease)} ", "dim")]


def _group(group: Group, picture: Picture, width: int) -> Line:
    paused = [Span("  "), badge("paused")] if picture.pause_of(group.scope) else []
    if group.kind == "batch":
        total = sum(group.counts.values())
        done = group.counts.get("done", 0) + group.counts.get("cancelled", 0)
        right = [*styled_text.progress(done, total, 10 if width < 66 else 20), Span(f" {done:,}/{total:,}", "dim")]
        return spread([Span(group.name or "no batch", "bold plain"), *paused], right, width)
    is_member = group.kind == "member"
    tone = styled_text.tone_of(group.name) if is_member else "plain"
    labels = wording.describe_member(group.name, picture) if is_member else ""
    counts = [Span(styled_text.cut(tally(group.counts), width // 2), "dim")] if width >= 70 and group.counts else []
    return spread([Span(group.name, f"bold {tone}"), *paused, Span(f"  {labels}", "dim")], counts, width)
