"""The widgets that only draw: what they are given, and only the rows that are on screen."""

from functools import lru_cache

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from squadbus.tui import themes
from squadbus.tui.page import Page
from squadbus.tui.styled_text import Line, Span, fitted


def in_order(actions: dict[str, str]) -> list[BindingType]:
    """Bindings that each finish before the next key is read, so that text typed ahead is not taken for commands."""
    return [Binding(keys, action, priority=True) for keys, action in actions.items()]


@lru_cache(maxsize=1024)
def strip_of(line: tuple[Span, ...], width: int, ground: str, dark: bool) -> Strip:
    base = Style(bgcolor=themes.colour(ground, dark))
    segments = [Segment(span.text, base + themes.style(span.tone, dark)) for span in fitted(line, width) if span.text]
    return Strip(segments, width)


def _press_clicked_key(widget: Widget, click: events.Click, lines: list[Line], top: int = 0) -> None:
    if (offset := click.get_content_offset(widget)) is None or top + offset.y >= len(lines):
        return
    x = offset.x
    for span in lines[top + offset.y]:
        if (x := x - cell_len(span.text)) < 0:
            if span.key:
                widget.app.simulate_key(span.key)
            return


class Bar(Widget):
    """A few whole lines. It takes no room while it has none."""

    ALLOW_SELECT = False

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
        return strip_of(tuple(line), self.size.width, self._ground, self.app.current_theme.dark)

    def on_click(self, click: events.Click) -> None:
        _press_clicked_key(self, click, self.lines)


class PageView(ScrollView):
    """A page of any length."""

    ALLOW_SELECT = False
    BINDINGS = [("j", "scroll_down"), ("k", "scroll_up"), ("g", "scroll_home"), ("G", "scroll_end")]

    def __init__(self, page: Page | None = None, *, id: str | None = None, can_focus: bool = True) -> None:
        super().__init__(id=id, can_focus=can_focus)
        self._page = page or Page([])
        self._lines: list[Line] = []
        self._width = 0

    def show(self, page: Page) -> None:
        if page != self._page:
            self._page = page
            self._wrap()

    def render_line(self, y: int) -> Strip:
        y += self.scroll_offset.y
        line = self._lines[y] if y < len(self._lines) else []
        return strip_of(tuple(line), self._width, "ground", self.app.current_theme.dark)

    def action_scroll_end(self) -> None:
        """Textual's own ignores the key until the scroll bar is laid out, and then takes a second."""
        self.scroll_end(animate=False, force=True, immediate=True)

    def on_resize(self) -> None:
        if self._width != self.scrollable_content_region.width:
            self._wrap()

    def on_click(self, click: events.Click) -> None:
        _press_clicked_key(self, click, self._lines, self.scroll_offset.y)

    def _wrap(self) -> None:
        self._width = self.scrollable_content_region.width
        self._lines = list(self._page.lines(self._width)) if self._width else []
        self.virtual_size = Size(self._width, max(len(self._lines), 1))
        self.refresh(layout=True)
