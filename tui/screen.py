"""The one screen. A view is a choice of which panes to show; each is redrawn from the picture a few times a second."""

import asyncio
import textwrap
from collections.abc import Callable
from functools import partial

from textual import work
from textual.app import ComposeResult
from textual.containers import Container, Horizontal, VerticalScroll
from textual.screen import Screen
from textual.widgets import Input, Label, Static

from squadbus.base.errors import SquadbusError, best_effort
from squadbus.base.text import one_line
from squadbus.bus.wire.history import Record
from squadbus.tui import chrome, governing, listings, rows, steering
from squadbus.tui.details import describe
from squadbus.tui.dialogs import FormDialog, Reader
from squadbus.tui.forms import Form
from squadbus.tui.page import Page
from squadbus.tui.picture import Picture
from squadbus.tui.row_models import Thing, key_of
from squadbus.tui.source import Dossier, Source
from squadbus.tui.styled_text import Line, Span
from squadbus.tui.widgets import Bar, Pane, in_order

_DRAW_SECONDS = 0.25
_SETTLE_SECONDS = 0.15  # a cursor that is still moving asks the hub nothing
_REREAD_SECONDS = 2
_BORDER = 2
_TALL_ROWS = 30
_OVERVIEW = ("needs", "agents", "handoffs", "feed")
_BARS = {"heading": "bar", "banners": "ground", "caption": "ground", "hints": "bar"}
_LOOKS = {  # pane -> its title, and what it says when it is empty
    "needs": ("Needs you", "✓ Nothing needs you."),
    "agents": ("Agents", "No agents yet."),
    "handoffs": ("Handoffs", "No handoffs yet."),
    "feed": ("Feed", "Nothing has happened yet."),
    "hub": ("Hub", ""),
}


class SquadScreen(Screen[None]):
    AUTO_FOCUS = ""
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (120, "wide")]
    BINDINGS = in_order(
        {str(number): f"view('{view}')" for number, view in enumerate(chrome.VIEWS, 1)}
        | {move.key: f"steer('{move.key}')" for move in steering.MOVES}
        | {"slash": "filter", "escape": "back", "v": "regroup", "question_mark": "help"}
        | {"tab": "app.focus_next", "L": "app.flip_theme"}
    )

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source, self.picture = source, source.picture
        self.view, self.grouping = "overview", "member"
        self.panes = {
            name: Pane(name, partial(self._draw_row, name), tails=name == "feed") for name in (*_OVERVIEW, "hub")
        }
        self._pane = self.panes["needs"]  # the one that has, or last had, the keyboard
        self._bars = {name: Bar(name, ground) for name, ground in _BARS.items()}
        self._filter = Input(placeholder="words to find, or -words to leave out", compact=True)
        self._detail = Static()
        self._detail_box = VerticalScroll(self._detail, id="detail", can_focus=False)
        self._middle = Horizontal(self.panes["agents"], self.panes["handoffs"])
        self._body = Container(id="body")
        self._found: list[Record] = []
        self._sorted: list[Thing] = []
        self._sorted_for: object = None
        self._feed_seen = 0
        self._detailed: object = None

    @property
    def selected(self) -> Thing | None:
        return self._pane.selected

    def compose(self) -> ComposeResult:
        panes = self.panes
        yield from (self._bars["heading"], self._bars["banners"])
        with self._body:
            with Container(id="panes"):
                yield from (panes["needs"], self._middle, panes["feed"], panes["hub"])
            yield self._detail_box
        yield Horizontal(Label(" / "), self._filter, id="filter")
        yield from (self._bars["caption"], self._bars["hints"])

    def on_mount(self) -> None:
        self.action_view("overview")
        self.set_interval(_DRAW_SECONDS, self.draw)
        self.app.theme_changed_signal.subscribe(self, self._on_theme)

    def draw(self, afresh: bool = False) -> None:
        self.source.tick()
        picture, query, width = self.picture, self._filter.value, self.size.width
        cramped = self.view == "overview" and self.size.height < _TALL_ROWS
        lists: dict[str, Callable[[], list[Thing]]] = {
            "needs": partial(listings.needs, picture, query),
            "agents": partial(listings.agents, picture, query, None if cramped else self.grouping),
            "handoffs": partial(self._board, query),
            "feed": partial(listings.feed, picture, query, self._found),
            "hub": partial(listings.hub, picture, query),
        }
        known = picture.is_current and not picture.trouble
        for name, pane in self.panes.items():
            pane.empty = [Span("Nothing matches." if query else _LOOKS[name][1] if known else "Not known.", "dim")]
            # Someone who has scrolled back in the feed is reading, so it holds still.
            if name == "needs" or (pane.display and (name != "feed" or pane.following or afresh)):
                pane.show(lists[name](), afresh=afresh)
            elif pane.display:
                pane.show(pane.things)
            if pane.display:
                self._label(name, pane, picture)
        needs, feed = self.panes["needs"], self.panes["feed"]
        self._share_height()
        self.source.on_screen = [*feed.in_view, *([self.selected] if self.selected else [])]
        self._bars["heading"].show(chrome.heading(picture, self.view, len(needs.things), self.source.status, width))
        self._bars["banners"].show(*chrome.banners(picture, width))
        caption = textwrap.wrap(picture.caption, max(width - 4, 10))
        self._bars["caption"].show(*([Span(" ┃ ", "accent"), Span(line, "bold plain")] for line in caption))
        self._on_selection()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.focused is not self._filter or action == "back"

    def action_view(self, view: str) -> None:
        self.view = view
        shown = _OVERVIEW if view == "overview" else (view,)
        for name, pane in self.panes.items():
            pane.display = name in shown
        self._middle.display = "agents" in shown or "handoffs" in shown
        self._detail_box.display = view in ("agents", "handoffs", "feed")
        self.panes["feed"].action_jump(-1)
        self._pane = self.panes[shown[0]]
        self.set_focus(self._pane)
        self.draw()

    def action_regroup(self) -> None:
        self.grouping = "vendor" if self.grouping == "member" else "member"
        self.draw()

    def action_filter(self) -> None:
        self.add_class("filtering")
        self.set_focus(self._filter)

    def action_back(self) -> None:
        if self.has_class("filtering"):
            self._filter.value = ""
            self.set_focus(self._pane)
            self.remove_class("filtering")
        else:
            self.action_view("overview")

    async def action_help(self) -> None:
        keys = Page([], chrome.help_page(self.source.agent is not None), self.app.current_theme.dark)
        await self.app.push_screen(Reader("Keys", keys))

    async def action_open(self) -> None:
        if (thing := self.selected) is not None:
            await self.app.push_screen(
                Reader("Details", self._page(Dossier(thing, [])), partial(self._whole_page, thing))
            )
            self._mark_shown(thing)

    async def action_steer(self, key: str) -> None:
        if self.source.agent is not None:
            for move, form in steering.possible(self.selected, self.picture):
                if move.key == key:
                    return await self.open_form(form)
            verbs = " or ".join(move.word.split()[0] for move in steering.MOVES if move.key == key)
            self.notify(f"There is nothing to {verbs} here.", severity="warning")
        return None

    async def open_form(self, form: Form) -> None:
        assert self.source.agent is not None
        if (thing := form.subject) is None:
            await self.app.push_screen(FormDialog(form, self.source.agent, None, None))
            return
        first, whole = self._page(Dossier(thing, [])), partial(self._whole_page, thing)
        await self.app.push_screen(FormDialog(form, self.source.agent, first, whole))
        self._mark_shown(thing)

    def on_input_changed(self) -> None:
        self._found = []
        self.draw(afresh=True)

    def on_input_submitted(self) -> None:
        self.set_focus(self._pane)
        self.set_class(bool(self._filter.value.strip()), "filtering")
        self._search(self._filter.value)

    def on_descendant_focus(self) -> None:
        if isinstance(self.focused, Pane):
            self._pane = self.focused
        self._on_selection()

    def on_pane_moved(self) -> None:
        self._on_selection()

    def _on_theme(self, _: object) -> None:
        self.draw()
        self._show_detail(again=True)

    def _on_selection(self) -> None:
        if self.focused is self._filter:
            keys = [("enter", "keep, and search all history"), ("esc", "clear")]
        else:
            moves = steering.possible(self.selected, self.picture) if self.source.agent else []
            keys = [*self.source.keys, *((move.key, move.word) for move, _ in moves if move not in governing.SETTINGS)]
            keys += [("enter", "open"), ("/", "filter"), ("tab", "pane"), (":", "commands")]
        self._bars["hints"].show(chrome.hints(keys, self.size.width))
        self._show_detail()

    def _board(self, query: str) -> list[Thing]:
        """Sorting a large board takes a while, so it is done only after a change."""
        picture = self.picture
        if self._sorted_for != (basis := (picture.board_changes, query, picture.health and picture.health.batches)):
            self._sorted_for, self._sorted = basis, listings.handoffs(picture, query)
        return self._sorted

    def _share_height(self) -> None:
        """In the overview, the upper panes take what they need, up to a share, and the feed gets the rest."""
        lengths = {name: max(len(pane.things), 1) for name, pane in self.panes.items()}
        room = self._body.size.height - 3 * _BORDER
        needs = min(lengths["needs"], max(room // 3, 1))
        middle = min(max(lengths["agents"], lengths["handoffs"], 5), max((room - needs) * 3 // 5, 1))
        self.panes["needs"].styles.height = needs + _BORDER
        self._middle.styles.height = middle + _BORDER if self.view == "overview" else "1fr"

    def _draw_row(self, pane: str, thing: Thing, width: int) -> Line:
        return (rows.need_row if pane == "needs" else rows.row)(thing, self.picture, width)

    def _label(self, name: str, pane: Pane, picture: Picture) -> None:
        title = _LOOKS[name][0]
        count = pane.count if name not in ("feed", "hub") else 0
        tone = "warn" if name == "needs" and count else "accent" if pane.has_focus else "plain"
        foot = [Span(f"by {self.grouping}", "dim")] if name == self.view == "agents" else []
        if name == "feed" and not pane.following:
            new = picture.records_seen - self._feed_seen
            foot = [Span(f"{new:,} new · G follows" if new else "G follows", "warn")]
        elif name == "feed":
            self._feed_seen = picture.records_seen
            foot = [Span("mail ", "dim"), *rows.rate(picture, "mail", pane.size.width // 4)]
        elif name == "handoffs":
            foot = rows.rate(picture, "handoff", pane.size.width // 3)
        pane.label([Span(title, f"bold {tone}"), Span(f" {count:,}" if count else "", "dim")], foot)

    def _page(self, dossier: Dossier) -> Page:
        return Page(*describe(dossier, self.picture), self.app.current_theme.dark)

    async def _whole_page(self, thing: Thing) -> Page:
        return self._page(await self.source.look_into(thing))

    def _show_detail(self, again: bool = False) -> None:
        thing = self.selected if self._detail_box.display else None
        key = None if thing is None else (key_of(thing), getattr(thing, "state", None))
        if again or key != self._detailed:
            self._detailed = key
            self._detail.update("" if thing is None else self._page(Dossier(thing, [])))
            self._keep_detail_current()

    @work(exclusive=True, group="detail")
    async def _keep_detail_current(self) -> None:
        await asyncio.sleep(_SETTLE_SECONDS)
        while self._detailed is not None and (thing := self.selected) is not None:
            self._detail.update(await self._whole_page(thing))
            await asyncio.sleep(_REREAD_SECONDS)

    @work(exclusive=True, group="search")
    async def _search(self, query: str) -> None:
        words = query.split()
        if not (wanted := " ".join(word for word in words if not word.startswith("-"))):
            return
        try:
            found = await self.source.search(wanted)
        except SquadbusError as error:
            self.notify(one_line(error.message), title="History was not searched", severity="warning", markup=False)
            return
        if query == self._filter.value:
            self._found = listings.matching(found, " ".join(word for word in words if word.startswith("-")))
            # Only the feed starts afresh: by now the person may have moved another pane's cursor.
            self.panes["feed"].show(listings.feed(self.picture, query, self._found), afresh=True)
            self.draw()

    @work(group="mail")
    async def _mark_shown(self, thing: Thing) -> None:
        if isinstance(thing, Record) and thing.id in self.picture.unread:
            with best_effort():
                await self.source.mark_shown(thing.id)
