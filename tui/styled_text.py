"""Lines of toned text. Every character that the view draws passes through here, and stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import cycle
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from squadbus.base.text import one_line, printable
from squadbus.identity.names import HUB, member_of
from squadbus.views import wording
from squadbus.views.wording import Ago, Block, Link, Moment, Name, Part, State, Toned, look_of

_MEMBER_TONES = cycle(f"member{number}" for number in range(6))
_BARS = "▁▂▃▄▅▆▇█"
_WORDS = re.compile(r" +|[^ ]+")


class Span(NamedTuple):
    text: str
    tone: str = "plain"
    key: str = ""  # a click on it presses this key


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
    for text, tone, key in line:
        spans.append(Span(shown := cut(text, width), tone, key))
        width -= cell_len(shown)
    return [*spans, Span(" " * width)]


def spread(left: Line, right: Line, width: int) -> Line:
    """`right` at the right edge, and as much of `left` as there is room for."""
    right = [Span(" "), *(Span(one_line(text), tone, key) for text, tone, key in right)] if right else []
    return [*fitted(left, width - width_of(right)), *right]


def wrapped(line: Line, width: int) -> Iterator[Line]:
    """The spans, which hold no line break, over as many rows as they need. No character is lost."""
    row: Line = []
    room = width
    for text, tone, key in line:
        text = printable(text).expandtabs(4)
        words = [text] if cell_len(text) <= room else _WORDS.findall(text)
        held = ""
        for word in words:
            for piece in chop_cells(word, width) if cell_len(word) > width else (word,):
                if (cells := cell_len(piece)) > room:
                    yield [*row, Span(held, tone, key)]
                    row, room, held = [], width, ""
                held, room = held + piece, room - cells
        row.append(Span(held, tone, key))
    yield row


def spans(parts: Iterable[Part], now: int) -> Line:
    return [_span(part, now) for part in parts]


def _span(part: Part, now: int) -> Span:
    match part:
        case Name(address):
            return name(address)
        case State(state):
            return badge(state)
        case Moment(milliseconds):
            return Span(wording.moment(milliseconds))
        case Ago(milliseconds):
            return Span(f"{wording.age(milliseconds, now)} ago", "dim")
        case Toned(text, tone):
            return Span(text, tone)
        case Link(text) | Block(text):
            return Span(text)
    return Span(part)


def badge(state: str, width: int | None = None) -> Span:
    sign, tone = look_of(state)
    text = f"{sign} {wording.in_words(state)}"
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


def sparkline(values: Sequence[int]) -> Line:
    top = max([*values, 4])  # so that a lone message is not drawn as a peak
    return [Span(_BARS[-(-value * 7 // top)], "accent" if value else "faint") for value in values]


def progress(done: int, total: int, width: int) -> Line:
    filled = width * done // max(total, 1)
    return [Span("━" * filled, "good"), Span("━" * (width - filled), "faint")]
