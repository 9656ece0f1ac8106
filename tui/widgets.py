"""The widgets. They draw what they are given, and only the rows that are on screen."""

from collections.abc import Callable

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from textual import events
from textual.binding import Binding
from textual.content import Content
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from squadbus.tui import themes
from squadbus.tui.details import Section
from squadbus.tui.ink import Line, Span, fitted
from squadbus.tui.things import Group, Thing, key_of


def strip_of(widget: Widget, line: Line, ground: str | None = None) -> Strip:
    dark, width = widget.app.current_theme.dark, widget.size.width
    base = Style(bgcolor=themes.colour(ground, dark)) if ground else widget.rich_style
    return Strip([Segment(text, base + themes.style(tone, dark)) for text, tone in fitted(line, width) if text], width)


def page(heading: Line, sections: list[Section], dark: bool) -> RenderableType:
    parts: list[RenderableType] = [themes.as_text(heading, dark)] if heading else []
    for title, entries in sections:
        if not entries:
            continue
        if title:
            parts.append(themes.as_text([Span("\n" * bool(parts) + title, "bold accent")], dark))
        grid = Table.grid(padding=(0, 1), expand=True)
        grid.add_column(width=max(9, *(len(label) for label, _ in entries)), no_wrap=True)
        grid.add_column(ratio=1, overflow="fold")
        for label, line in entries:
            grid.add_row(themes.as_text([Span(label, "dim")], dark), themes.as_text(line, dark))
        parts.append(grid)
    return Stack(*parts)


class Bar(Widget):
    """A few whole lines. It takes no room while it has none."""

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self.lines: list[Line] = []

    def show(self, *lines: Line) -> None:
        if list(lines) != self.lines:
            self.lines = list(lines)
            self.styles.height = len(lines)
            self.refresh()

    def render_line(self, y: int) -> Strip:
        return strip_of(self, self.lines[y] if y < len(self.lines) else [])


class Pane(Widget, can_focus=True):
    """A list with a cursor, which stays on its thing while the list changes around it."""

    BINDINGS = [
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("pagedown,ctrl+d", "turn(1)"),
        Binding("pageup,ctrl+u", "turn(-1)"),
        Binding("home,g", "jump(0)"),
        Binding("end,G", "jump(-1)"),
    ]

    class Moved(Message):
        pass

    def __init__(self, id: str, draw: Callable[[Thing, int], Line], *, tails: bool = False) -> None:
        super().__init__(id=id)
        self.things: list[Thing] = []
        self.cursor = 0
        self.empty: Line = []
        self._tails = tails
        self._draw = draw
        self._top = 0
        self._labels: tuple[Line, Line, bool] | None = None

    @property
    def selected(self) -> Thing | None:
        return self.things[self.cursor] if self.things else None

    @property
    def following(self) -> bool:
        """A pane that tails keeps to its last row until the cursor leaves it."""
        return self._tails and self.cursor >= len(self.things) - 1

    @property
    def in_view(self) -> list[Thing]:
        return self.things[self._top : self._top + self.size.height]

    def show(self, things: list[Thing], *, afresh: bool = False) -> None:
        before, following = self.selected, self.following
        self.things = things
        if following or (afresh and self._tails):
            cursor = len(things) - 1
        elif before is None or afresh:
            cursor = next((n for n, thing in enumerate(things[:2]) if not isinstance(thing, Group)), 0)
        else:
            cursor = self._find(key_of(before))
            self._top += cursor - self.cursor if self._top else 0
        self._place(cursor)

    def label(self, title: Line, subtitle: Line) -> None:
        dark = self.app.current_theme.dark
        if self._labels != (title, subtitle, dark):
            self._labels = title, subtitle, dark
            self.border_title = Content.from_rich_text(themes.as_text(title, dark))
            self.border_subtitle = Content.from_rich_text(themes.as_text(subtitle, dark))

    def render_line(self, y: int) -> Strip:
        index = self._top + y
        if index >= len(self.things):
            return strip_of(self, [Span(" "), *self.empty] if y == 0 else [])
        line = self._draw(self.things[index], self.size.width - 2)
        if index == self.cursor and self.has_focus:
            return strip_of(self, [Span("▌", "accent"), *line], "cursor")
        return strip_of(self, [Span(" "), *line])

    def action_move(self, rows: int) -> None:
        self._place(self.cursor + rows)
        self.post_message(self.Moved())

    def action_turn(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 1, 1))

    def action_jump(self, end: int) -> None:
        self.action_move(len(self.things) * (1 if end else -1))

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.action_move(self._top + offset.y - self.cursor)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def on_resize(self) -> None:
        self._place(self.cursor)

    def _find(self, key: object) -> int:
        if self.cursor < len(self.things) and key_of(self.things[self.cursor]) == key:
            return self.cursor
        return next((index for index, thing in enumerate(self.things) if key_of(thing) == key), self.cursor)

    def _place(self, cursor: int) -> None:
        rows, last = max(self.size.height, 1), len(self.things) - 1
        self.cursor = max(0, min(cursor, last))
        self._top = max(0, self.cursor - rows + 1, min(self._top, self.cursor - (rows > 1), last + 1 - rows))
        self.refresh()
