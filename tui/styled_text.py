"""Lines of toned text. Every character that the view draws passes through here, and stays text."""

import time
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import cycle
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from squadbus.base.text import one_line
from squadbus.identity.names import HUB, member_of

_MEMBER_TONES = cycle(f"member{number}" for number in range(6))
_BARS = "▁▂▃▄▅▆▇█"
_LOOKS = {
    ("●", "good"): ("working", "claimed", "transferred", "reserved"),
    ("✓", "good"): ("done", "answered", "approved", "accepted", "resumed", "used"),
    ("○", "accent"): ("offered", "reopened", "retried", "released", "transfer_offered", "promoted", "dispatched"),
    ("○", "plain"): ("idle",),
    ("◆", "warn"): ("waiting", "at_prompt", "pending", "requested", "unproven", "finished"),
    ("▲", "warn"): ("stalled", "blocked", "overdue", "out_of_quota", "api_failing", "over_budget"),
    ("■", "warn"): ("paused",),
    ("✗", "bad"): ("orphaned", "dead", "denied", "rejected", "revoked"),
    ("?", "warn"): ("unknown",),
}
_LOOK_OF = {state: look for look, states in _LOOKS.items() for state in states}


class Span(NamedTuple):
    text: str
    tone: str = "plain"


Line = list[Span]


def cut(text: str, width: int) -> str:
    """At most `width` cells of one line."""
    line = one_line(text[: max(width, 0) * 4 + 4])
    if cell_len(line) <= width:
        return line
    if cell_len(line.rstrip()) <= width:  # only padding is lost
        return set_cell_size(line, width)
    return set_cell_size(line, width - 1) + "…" if width > 0 else ""


def column(text: str, width: int, tone: str = "plain") -> Span:
    """Exactly `width` cells, and a space after them."""
    return Span(set_cell_size(cut(text, width), max(width, 0)) + " ", tone)


def width_of(line: Iterable[Span]) -> int:
    return sum(cell_len(span.text) for span in line)


def fitted(line: Iterable[Span], width: int) -> Line:
    spans = []
    for text, tone in line:
        spans.append(Span(shown := cut(text, width), tone))
        width -= cell_len(shown)
    return [*spans, Span(" " * width)]


def spread(left: Line, right: Line, width: int) -> Line:
    """`right` at the right edge, and as much of `left` as there is room for."""
    right = [Span(" "), *(Span(one_line(text), tone) for text, tone in right)] if right else []
    return [*fitted(left, width - width_of(right)), *right]


def look_of(state: str) -> tuple[str, str]:
    """A sign and a tone: the sign keeps states apart without colour."""
    return _LOOK_OF.get(state, ("·", "dim"))


def badge(state: str, width: int | None = None) -> Span:
    sign, tone = look_of(state)
    text = f"{sign} {state.replace('_', ' ')}"
    return Span(text, tone) if width is None else column(text, width, tone)


def tone_of(address: str) -> str:
    """A member and its agents share a colour."""
    if address.startswith("#"):
        return "accent"
    return "dim" if address == HUB else _tone_of_member(member_of(address))


@cache
def _tone_of_member(member: str) -> str:
    """In order of first sight, so that the members of a small squad all differ."""
    return next(_MEMBER_TONES)


def name(address: str) -> Span:
    return Span(address, tone_of(address))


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


def sparkline(values: Sequence[int]) -> Line:
    top = max([*values, 4])  # so that a lone message is not drawn as a peak
    return [Span(_BARS[-(-value * 7 // top)], "accent" if value else "faint") for value in values]


def progress(done: int, total: int, width: int) -> Line:
    filled = width * done // max(total, 1)
    return [Span("━" * filled, "good"), Span("━" * (width - filled), "faint")]
