"""Lists with a cursor. Only the viewer moves it to another item, however the list changes around it."""

from collections.abc import Callable, Sequence

from textual import events
from textual.content import Content
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from squadbus.tui import themes
from squadbus.tui.styled_text import Line, Span
from squadbus.tui.widgets import in_order, strip_of
from squadbus.views.items import Group, Item, key_of
from squadbus.views.needs import Need

Row = Item | Need
_NOWHERE = -1


def _key(row: Row) -> object:
    return row.id if isinstance(row, Need) else key_of(row)


class Pane(Widget, can_focus=True):
    ALLOW_SELECT = False
    BINDINGS = in_order(
        {"down,j": "move(1)", "up,k": "move(-1)", "pagedown,ctrl+d": "page(1)", "pageup,ctrl+u": "page(-1)"}
        | {"home,g": "jump(0)", "end,G": "jump(-1)", "enter": "screen.open"}
    )

    class Moved(Message):
        pass

    def __init__(self, id: str, draw: Callable[[Row, int], Line]) -> None:
        super().__init__(id=id)
        self.rows: Sequence[Row] = []
        self.count = 0  # without headings
        self.cursor = 0
        self.empty: list[Line] = []
        self._draw = draw
        self._top = 0
        self._was_moved = False  # until then it shows its first rows, unless it has the keyboard
        self._strips: list[Strip] = []
        self._labels: tuple[Line, Line, bool] | None = None

    @property
    def selected(self) -> Row | None:
        return self.rows[self.cursor] if 0 <= self.cursor < len(self.rows) else None

    @property
    def in_view(self) -> Sequence[Row]:
        return self.rows[self._top : self._top + self.size.height]

    def show(self, rows: Sequence[Row], *, afresh: bool = False) -> None:
        before = self.selected
        if rows is not self.rows:
            self.rows, self.count = rows, len(rows) - list(map(type, rows)).count(Group)
        if before is None or afresh or not (self._was_moved or self.screen.focused is self):
            cursor = next((n for n, row in enumerate(rows[:2]) if not isinstance(row, Group)), 0)
        else:
            cursor = self._find(_key(before))
            self._top += cursor - self.cursor if self._top else 0
        self._place(cursor)

    def hold(self) -> None:
        """The viewer is looking into the selected row, and will expect to find it there afterwards."""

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

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 1, 1))

    def action_jump(self, end: int) -> None:
        self.action_move(len(self.rows) * (1 if end else -1))

    async def on_click(self, click: events.Click) -> None:
        if (offset := click.get_content_offset(self)) is not None and offset.y < len(self.in_view):
            self.cursor = self._top + offset.y
            self.action_move(0)
            if click.chain > 1:
                await self.run_action("screen.open")

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def on_focus(self) -> None:
        self._paint()

    def on_blur(self) -> None:
        self._paint()

    def on_resize(self) -> None:
        self.show(self.rows)

    def _find(self, key: object) -> int:
        if (there := self.selected) is not None and _key(there) == key:
            return self.cursor
        return next((index for index, row in enumerate(self.rows) if _key(row) == key), self.cursor)

    def _place(self, cursor: int) -> None:
        height, last = max(self.size.height, 1), len(self.rows) - 1
        self.cursor = max(0, min(cursor, last))
        self._top = max(0, self.cursor - height + 1, min(self._top, self.cursor - (height > 1), last + 1 - height))
        self._paint()

    def _paint(self) -> None:
        """Only rows that have changed go to the terminal."""
        (width, height), dark, focused = self.size, self.app.current_theme.dark, self.screen.focused is self
        lines = [self._draw(row, width - 2) for row in self.in_view] or self.empty
        before, self._strips = self._strips, []
        for y, line in enumerate([*lines, *[[]] * (height - len(lines))]):
            chosen = focused and bool(self.rows) and self._top + y == self.cursor
            edge, ground = (Span("▌", "accent"), "cursor") if chosen else (Span(" "), "ground")
            self._strips.append(strip_of((edge, *line), width, ground, dark))
            if y >= len(before) or before[y] is not self._strips[y]:
                self.refresh(Region(0, y, width, 1))


class NeedsPane(Pane):
    """A row that was picked stays under the cursor after it has left the list, so the next key cannot hit another."""

    _holds = False

    def show(self, rows: Sequence[Row], *, afresh: bool = False) -> None:
        held = self.selected
        if self._holds and held is not None and _key(held) not in map(_key, rows):
            rows = [*rows[: self.cursor], held, *rows[self.cursor :]]
        super().show(rows, afresh=afresh)

    def hold(self) -> None:
        self._holds = self._was_moved = True

    def let_go(self) -> None:
        self._holds = False

    def action_move(self, rows: int) -> None:
        self.hold()
        super().action_move(rows)


class FeedPane(Pane):
    """While it follows, new rows come in below the cursor, which leaves the screen with its own row."""

    class ReachedTop(Message):
        pass

    following = True
    _wants_latest = True

    def show(self, rows: Sequence[Row], *, afresh: bool = False) -> None:
        if afresh:
            self.following = self._wants_latest = True
        if not self.following:
            super().show(rows)
            return
        before = self.selected
        self.rows, self._top = rows, max(0, len(rows) - max(self.size.height, 1))
        if self._wants_latest or self.screen.focused is not self:
            self.cursor, self._wants_latest = len(rows) - 1, not rows
        else:
            keys = {_key(row): index for index, row in enumerate(rows[self._top :], self._top)}
            self.cursor = _NOWHERE if before is None else keys.get(_key(before), _NOWHERE)
        self._paint()

    def hold(self) -> None:
        self.following, self._was_moved = False, True

    def action_move(self, rows: int) -> None:
        if self.cursor == _NOWHERE:
            self.cursor = len(self.rows)
        super().action_move(rows)
        self.following = rows > 0 and self.cursor >= len(self.rows) - 1
        if rows < 0 and self.cursor == 0:
            self.post_message(self.ReachedTop())

    def action_jump(self, end: int) -> None:
        super().action_jump(end)
        if end:
            self.following = self._wants_latest = True
