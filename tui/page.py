"""A page to read, wrapped to whatever width it is given."""

from collections.abc import Iterator
from typing import NamedTuple

from squadbus.base.text import one_line, printable
from squadbus.tui.styled_text import Line, Span, column, spans, wrapped
from squadbus.views import details
from squadbus.views.source import Lookup
from squadbus.views.state import ViewState
from squadbus.views.wording import Block, Part, clock

_LABEL = 9
_PREVIEW_CHARACTERS = 4000
_DIFF_TONES = {"+": "good", "-": "bad", "@": "accent"}


class Entry(NamedTuple):
    """A label, and one line that wraps beside it."""

    label: str | None  # None takes the whole width
    line: Line
    is_quoted: bool = False  # it is a line of a peer's text


class Page(NamedTuple):
    entries: list[Entry]

    def lines(self, width: int) -> Iterator[Line]:
        for label, line, is_quoted in self.entries:
            bar = [Span("│ ", "faint")] * is_quoted
            room = width - (0 if label is None else _LABEL + 1) - 2 * is_quoted
            for number, row in enumerate(wrapped(line, max(room, 2))):
                yield [*([] if label is None else [column("" if number else label, _LABEL, "dim")]), *bar, *row]


def page_of(lookup: Lookup, state: ViewState, *, preview: bool = False) -> Page:
    """A preview is redrawn as the cursor moves, so it holds only the beginning of a long text."""
    heading, facts, title, records = details.describe(lookup, state)
    entries = [Entry(None, [span._replace(tone=f"bold {span.tone}") for span in _one_line(heading, state)])]
    if lookup.trouble:
        entries.append(Entry(None, [Span(f"▲ {lookup.trouble}", "warn")]))
    for label, parts in facts:
        entries += _entries(label, parts, state, preview)
    if records:
        entries += [Entry(None, []), Entry(None, [Span(title, "bold accent")])]
        if lookup.has_earlier:
            entries.append(Entry(None, [_more("There are earlier ones", *(("enter", "opens it") if preview else ()))]))
        for record in records:
            entries += _entries(clock(record.time), details.step(record, lookup.item, state), state, preview)
    return Page(entries)


def text_page(text: str, is_diff: bool) -> Page:
    tones = _DIFF_TONES if is_diff else {}
    return Page([Entry(None, [Span(line, tones.get(line[:1], "plain"))]) for line in printable(text).split("\n")])


def _entries(label: str, parts: list[Part], state: ViewState, preview: bool) -> list[Entry]:
    inline: list[Part] = [part for part in parts if not isinstance(part, Block)]
    entries = [Entry("", _one_line(inline, state))] if inline else []
    for block in (part for part in parts if isinstance(part, Block)):
        lines = printable(block.text[:_PREVIEW_CHARACTERS] if preview else block.text).split("\n")
        entries += [Entry("", [Span(line)], len(lines) > 1 or len(parts) > 1) for line in lines]
        if preview and len(block.text) > _PREVIEW_CHARACTERS:
            entries.append(Entry("", [_more("There is more", "enter", "opens it")]))
    return [entries[0]._replace(label=label), *entries[1:]]


def _one_line(parts: list[Part], state: ViewState) -> Line:
    return [span._replace(text=one_line(span.text)) for span in spans(parts, state.now)]


def _more(what: str, key: str = "e", does: str = "shows them") -> Span:
    return Span(f"▲ {what}: {key} {does}", "warn", key)
