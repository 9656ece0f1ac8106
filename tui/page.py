"""A page of details, wrapped to whatever width it is given."""

from collections.abc import Iterator

from rich.console import Console, ConsoleOptions
from rich.segment import Segment

from squadbus.tui import themes
from squadbus.tui.details import Entry, Section
from squadbus.tui.styled_text import Line, Span, column

_LABEL = 9


class Page:
    """A Rich table would do, but is too slow to keep up with a held key."""

    def __init__(self, heading: Line, sections: list[Section], dark: bool) -> None:
        self._entries = [Entry(None, heading)] if heading else []
        for title, entries in sections:
            if title and entries:
                self._entries.append(Entry(None, [Span("\n" * bool(self._entries) + title, "bold accent")]))
            self._entries += entries
        self._dark = dark
        self._wrapped: dict[int, list[Segment]] = {}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> list[Segment]:
        if options.max_width not in self._wrapped:
            self._wrapped[options.max_width] = list(self._wrap(console, options.max_width))
        return self._wrapped[options.max_width]

    def _wrap(self, console: Console, width: int) -> Iterator[Segment]:
        for label, line in self._entries:
            room = width if label is None else width - _LABEL - 1
            for number, text in enumerate(themes.as_text(line, self._dark).wrap(console, max(room, 1))):
                if label is not None:
                    yield Segment(column("" if number else label, _LABEL).text, themes.style("dim", self._dark))
                yield from text.render(console, end="\n")
