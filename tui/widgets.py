"""The widgets. They draw what they are given, and only the rows that are on screen."""

from collections.abc import Callable
from functools import lru_cache

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from squadbus.tui import themes
from squadbus.tui.row_models import Group, Thing, key_of
from squadbus.tui.styled_text import Line, Span, fitted


def in_order(actions: dict[str, str]) -> list[BindingType]:
    """Bindings that each finish before the next key is read, so that text typed ahead is not taken for commands."""
    return [Binding(keys, action, priority=True) for keys, action in actions.items()]


@lru_cache(maxsize=1024)
def _strip(line: tuple[Span, ...], width: int, ground: str, dark: bool) -> Strip:
    base = Style(bgcolor=themes.colour(ground, dark))
    return Strip([Segment(text, base + themes.style(tone, dark)) for text, tone in fitted(line, width) if text], width)


class Bar(Widget):
    """A few whole lines. It takes no room while it has none."""

    def __init__(self, id: str, ground: str) -> None:
        super().__init__(id=id)
        self._ground = ground
        self.lines: list[Line] = []

    def show(self, *lines: Line) -> None:
        if list(lines) != self.lines:
            self.lines = list(lines)
            self.styles.height = len(lines)
            self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else []
        return _strip(tuple(line), self.size.width, self._ground, self.app.current_theme.dark)


class Pane(Widget, can_focus=True):
    """A list with a cursor, which stays on its thing while the list changes around it."""

    BINDINGS = in_order(
        {"down,j": "move(1)", "up,k": "move(-1)", "pagedown,ctrl+d": "turn(1)", "pageup,ctrl+u": "turn(-1)"}
        | {"home,g": "jump(0)", "end,G": "jump(-1)", "enter": "screen.open"}
    )

    class Moved(Message):
        pass

    def __init__(self, id: str, draw: Callable[[Thing, int], Line], *, tails: bool = False) -> None:
        super().__init__(id=id)
        self.things: list[Thing] = []
        self.count = 0  # without headings
        self.cursor = 0
        self.empty: Line = []
        self._tails = tails
        self._draw = draw
        self._top = 0
        self._was_moved = False  # until then it shows its first rows, unless it has the keyboard
        self._strips: list[Strip] = []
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
        if things is not self.things:
            self.things, self.count = things, len(things) - list(map(type, things)).count(Group)
        if following or (afresh and self._tails):
            cursor = len(things) - 1
        elif before is None or afresh or not (self._was_moved or self.screen.focused is self):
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
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width, self.rich_style)

    def action_move(self, rows: int) -> None:
        self._was_moved = True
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

    def on_focus(self) -> None:
        self._paint()

    def on_blur(self) -> None:
        self._paint()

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
        self._paint()

    def _paint(self) -> None:
        """Only rows that have changed go to the terminal."""
        (width, height), dark, focused = self.size, self.app.current_theme.dark, self.screen.focused is self
        lines = [self._draw(thing, width - 2) for thing in self.in_view] or [self.empty]
        before, self._strips = self._strips, []
        for y, line in enumerate([*lines, *[[]] * (height - len(lines))]):
            chosen = focused and bool(self.things) and self._top + y == self.cursor
            edge, ground = (Span("▌", "accent"), "cursor") if chosen else (Span(" "), "ground")
            self._strips.append(_strip((edge, *line), width, ground, dark))
            if y >= len(before) or before[y] is not self._strips[y]:
                self.refresh(Region(0, y, width, 1))
