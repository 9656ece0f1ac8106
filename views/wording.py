"""The words that both views use, as parts that each view draws in its own way."""

import time
from typing import NamedTuple

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.lifecycle import EVENTS
from squadbus.control.rows import Policy
from squadbus.identity.names import HUB
from squadbus.presence.model import Presence
from squadbus.views.state import ViewState

FIRST_STEPS = (
    ("squadbus work TODO.md --agent claude", "has agents work through a backlog"),
    ("squadbus connect claude", "brings in the agent that you already use"),
    ("squadbus invite NAME", "admits a colleague"),
)

_STOPS = {"stopped": "stopped", "mid_tool": "stops after this tool call", "unenforceable": "may still be running"}
_ASKING = "approval", "permission", "sender", "check"
_LOOKS = {
    ("●", "good"): ("working", "reserved"),
    ("✓", "good"): ("answered", "approved", "resumed", "used"),
    ("○", "plain"): ("idle",),
    ("»", "accent"): ("mail", "question"),
    ("◆", "warn"): (*_ASKING, "waiting", "pending", "requested", "unproven"),
    ("▲", "warn"): ("untaken", "budget", "alert"),
    ("■", "warn"): ("paused",),
    ("✗", "bad"): ("denied", "revoked"),
    ("?", "warn"): ("unknown",),
}
_EVENT_LOOKS = {
    "open": ("○", "accent"),
    "active": ("●", "good"),
    "checking": ("◆", "warn"),
    "good": ("✓", "good"),
    "warning": ("▲", "warn"),
    "bad": ("✗", "bad"),
    "plain": ("·", "dim"),
}
_LOOK_OF = {event: _EVENT_LOOKS[meaning.tone] for event, meaning in EVENTS.items()}
_LOOK_OF |= {state: look for look, states in _LOOKS.items() for state in states}


class Name(NamedTuple):
    """Of an agent, a member or a channel."""

    address: str


class Link(NamedTuple):
    text: str
    path: str


class State(NamedTuple):
    name: str


class Moment(NamedTuple):
    milliseconds: int


class Ago(NamedTuple):
    milliseconds: int


class Toned(NamedTuple):
    text: str
    tone: str = "dim"


class Block(NamedTuple):
    """A peer's text of any length, set apart so that no line of it can pass for ours."""

    text: str
    is_code: bool = False


Part = str | Name | Link | State | Moment | Ago | Toned | Block


def look_of(state: str) -> tuple[str, str]:
    """A sign and a tone: the sign keeps states apart without colour."""
    return _LOOK_OF.get(state, ("·", "dim"))


def in_words(state: str) -> str:
    """The stored name `unproven` reads as a failure, which it is not."""
    return "in review" if state == "unproven" else state.replace("_", " ")


def happening(record: Record, state: ViewState) -> list[Part]:
    """What a record says, without its time and sender."""
    if record.kind == "mail":
        behalf = Toned(f"for {record.on_behalf_of} " if record.on_behalf_of else "")
        files = Toned(f"  +{len(record.attachments)} attached" if record.attachments else "")
        arrow = Toned("↳ " if record.reply_to else "→ ")
        return [behalf, arrow, Name(record.to or ""), Toned(": "), record.text, files]
    if record.kind == "presence" and record.sender == HUB:
        return [Toned(record.text)]
    if record.event is None:  # a note: its kind is its writer's word, so it must not look like a decision
        return [Toned(f"[{record.kind}] ", "warn" if record.kind == "alert" else "dim"), record.text]
    key = record.about[0] if record.about else ""
    if record.kind == "handoff" and (handoff := state.handoffs.get(key)):
        return [State(record.event), Toned(f" {key} "), handoff.title, Toned(f"  {detail_of(record)}")]
    sign, tone = look_of(record.event)
    return [Toned(f"{sign} {record.text or f'{record.kind} {key}: {record.event}'}", tone)]


def detail_of(decision: Record) -> str:
    """The reason or result that a handoff's event quotes."""
    return decision.text.partition(f'": {(decision.event or "").replace("_", " ")}: ')[2]


def delivery_state(record: Record, state: ViewState) -> str:
    if (delivery := state.deliveries.get(record.id)) is None:
        return ""
    return "answered" if delivery.answered else "shown" if delivery.shown else "stored"


def describe_pause(pause: Pause) -> str:
    what = "The squad" if pause.scope == "squad" else pause.scope.replace(":", " ").capitalize()
    return f"{what} is paused by {pause.by}" + (f": {pause.reason}" if pause.reason else "")


def describe_member(name: str, state: ViewState) -> str:
    roles = state.members[name].roles if name in state.members else ()
    return ", ".join(("you", *roles) if name == state.me else roles)


def if_empty(words: str, state: ViewState) -> str:
    """What to say of an empty list, which may be empty only because the hub has not answered."""
    return words if state.is_current and not state.trouble else "Not known."


def describe_stop(presence: Presence) -> str:
    return _STOPS.get(presence.stop or "", "not heard from")


def describe_limits(policy: Policy) -> str:
    limits = ((policy.claims, "{} claims at once"), (policy.rate, "{} a minute"), (policy.spend, "${:,.2f} to spend"))
    return ", ".join(
        [*(words.format(limit) for limit, words in limits if limit is not None), f"${policy.spent:,.2f} spent"]
    )


def tally(counts: dict[str, int]) -> str:
    largest_first = sorted(counts.items(), key=lambda counted: -counted[1])
    return ", ".join(f"{count:,} {in_words(state)}" for state, count in largest_first) or "none"


def clock(milliseconds: int) -> str:
    return time.strftime("%H:%M:%S", time.localtime(milliseconds / 1000))


def moment(milliseconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(milliseconds / 1000))


def duration(seconds: float) -> str:
    seconds = min(seconds, 1e9) if seconds > 0 else 0  # a peer chose some of these numbers
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size * 2:
            return f"{min(seconds // size, 999):.0f}{unit}"
    return f"{seconds:.0f}s"


def age(then: float | None, now: int) -> str:
    return duration((now - then) / 1000) if then else ""
