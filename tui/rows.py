"""How each thing looks as one row. Columns come and go with the width."""

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.identity.names import HUB
from squadbus.presence.model import Presence
from squadbus.tui import styled_text
from squadbus.tui.listings import tally
from squadbus.tui.picture import RATE_SECONDS, Picture, Report
from squadbus.tui.row_models import Fact, Group, Rate, Thing
from squadbus.tui.styled_text import Line, Span, age, badge, column, name, spread

_LABEL = 18
_STOPS = {"stopped": "stopped", "mid_tool": "stops after this tool call", "unenforceable": "may still be running"}


def row(thing: Thing, picture: Picture, width: int) -> Line:
    match thing:
        case Presence():
            return _agent(thing, picture, width)
        case Handoff():
            return _handoff(thing, picture, width)
        case Record():
            return record_row(thing, picture, width)
        case Group():
            return _group(thing, picture, width)
        case Pause():
            return [column("Paused", _LABEL, "dim"), Span(describe_pause(thing), "warn")]
        case Fact():
            return [column(thing.label, _LABEL, "dim"), Span(thing.value, thing.tone)]
        case Rate():
            return [column(thing.label, _LABEL, "dim"), *rate(picture, thing.kind, width - _LABEL - 11)]
        case Reservation():
            return [column("Reserved", _LABEL, "dim"), name(thing.holder), Span(f" {thing.subject}")]
        case Approval():
            return [column(f"Approval {thing.state}", _LABEL, "dim"), name(thing.asker), Span(f" {thing.deed}")]
        case Report():
            return need_row(thing, picture, width)


def need_row(thing: Thing, picture: Picture, width: int) -> Line:
    since: float | None
    match thing:
        case Presence():
            doing = "waits for a person" if thing.state == "waiting" else "makes no progress"
            state, who, since = badge(thing.state), name(thing.name), thing.last_progress
            what = [Span(thing.activity or doing)]
        case Report():
            state, who, since = badge(thing.state), name(thing.agent), thing.since * 1000
            what = [Span(thing.detail or ""), Span(f"  on {thing.host}" if thing.host else "", "dim")]
        case Handoff():
            state, who, since = badge(thing.state), Span(thing.id), thing.changed_at
            what = [Span(thing.title), Span(f"  {thing.result}", "dim")]
        case Approval():
            state, who, since = Span("◆ approval", "warn"), name(thing.asker), thing.asked_at
            what = [Span(thing.deed)]
        case Record():
            state, who, since = Span("» mail", "accent"), name(thing.sender), thing.time
            what = [Span(thing.text)]
        case _:
            return row(thing, picture, width)
    left = [
        column(state.text, 14 if width >= 100 else 11, state.tone),
        column(who.text, _names(picture, width // 4), who.tone),
        *what,
    ]
    return spread(left, [Span(age(since, picture.now), "dim")], width)


def record_row(record: Record, picture: Picture, width: int) -> Line:
    when, who = Span(styled_text.clock(record.time) + " ", "dim"), _names(picture, width // 4)
    if record.kind == "presence" and record.sender == HUB and record.about:
        subject = record.about[0]
        return [when, column(subject, who, "dim"), Span(record.text.removeprefix(f"{subject} "), "dim")]
    start = [when, column(record.sender, who, styled_text.tone_of(record.sender))]
    if record.kind == "mail":
        state = delivery_state(record, picture)
        status = Span(state, "good" if state == "answered" else "dim")
        return spread([*start, *happening(record, picture)], [status] if state else [], width)
    return [*start, *happening(record, picture)]


def happening(record: Record, picture: Picture) -> Line:
    """What a record says, without its time and sender."""
    if record.kind == "mail":
        behalf = Span(f"for {record.on_behalf_of} " if record.on_behalf_of else "", "dim")
        files = Span(f"  +{len(record.attachments)} attached" if record.attachments else "", "dim")
        arrow = Span("↳ " if record.reply_to else "→ ", "dim")
        return [behalf, arrow, name(record.to or ""), Span(": ", "dim"), Span(record.text), files]
    if record.event is None:  # a note: its kind is its writer's word, so it must not look like a decision
        return [Span(f"[{record.kind}] ", "warn" if record.kind == "alert" else "dim"), Span(record.text)]
    key = record.about[0] if record.about else ""
    if record.kind == "handoff" and (handoff := picture.handoffs.get(key)):
        detail = record.text.partition(f'": {record.event}: ')[2]
        return [badge(record.event), Span(f" {key} ", "dim"), Span(handoff.title), Span(f"  {detail}", "dim")]
    sign, tone = styled_text.look_of(record.event)
    return [Span(f"{sign} ", tone), Span(record.text or f"{record.kind} {key}: {record.event}", tone)]


def delivery_state(record: Record, picture: Picture) -> str:
    if (delivery := picture.deliveries.get(record.id)) is None:
        return ""
    return "answered" if delivery.answered else "shown" if delivery.shown else "stored"


def describe_pause(pause: Pause) -> str:
    what = "The squad" if pause.scope == "squad" else pause.scope.replace(":", " ").capitalize()
    return f"{what} is paused by {pause.by}" + (f": {pause.reason}" if pause.reason else "")


def describe_stop(presence: Presence) -> str:
    return _STOPS.get(presence.stop or "", "not heard from")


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
    sign, colour = styled_text.look_of(handoff.state) if handoff.state != "waiting" else ("·", "dim")
    state = column(f"{sign} {handoff.state}", 10, colour) if width >= 66 else Span(f"{sign} ", colour)
    number = handoff.id if width >= 50 else handoff.id.rpartition("-")[2]
    left = [Span(" "), state, Span(f"{number} ", "dim"), Span(handoff.title, tone)]
    if handoff.owner:
        who = name(handoff.owner)
    elif handoff.state == "offered":
        who = Span(f"for {handoff.to or handoff.capability or 'anyone'}", "dim")
    else:
        who = Span(handoff.last_owner or "", "dim") if width >= 66 else Span(handoff.state, colour)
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
    return [Span(f"lease {styled_text.duration(handoff.lease)} ", "dim")]


def _group(group: Group, picture: Picture, width: int) -> Line:
    paused = [Span("  "), badge("paused")] if picture.pause_of(group.scope) else []
    if group.kind == "batch":
        total = sum(group.counts.values())
        done = group.counts.get("done", 0) + group.counts.get("cancelled", 0)
        right = [*styled_text.progress(done, total, 10 if width < 66 else 20), Span(f" {done:,}/{total:,}", "dim")]
        return spread([Span(group.name or "no batch", "bold plain"), *paused], right, width)
    member = picture.members.get(group.name) if group.kind == "member" else None
    labels = [*(["you"] if member and member.name == picture.me else []), *(member.roles if member else ())]
    tone = styled_text.tone_of(group.name) if group.kind == "member" else "plain"
    left = [Span(group.name, f"bold {tone}"), *paused, Span(f"  {', '.join(labels)}", "dim")]
    return spread(
        left,
        [Span(styled_text.cut(tally(group.counts), width // 2), "dim")] if width >= 70 and group.counts else [],
        width,
    )
