"""The one screen. A view is a choice of which panes to show; each is redrawn from the state a few times a second."""

import asyncio
import textwrap
from collections.abc import Callable, Sequence
from functools import partial

from textual import work
from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.screen import Screen
from textual.widgets import Label

from squadbus.base.errors import best_effort
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff
from squadbus.tui import bars, rows
from squadbus.tui.dialogs import FormDialog, ItemReader, Reader
from squadbus.tui.fields import LineField
from squadbus.tui.opening import open_documents
from squadbus.tui.page import Page, page_of
from squadbus.tui.panes import FeedPane, NeedsPane, Pane, Row
from squadbus.tui.searching import FeedSearch
from squadbus.tui.styled_text import Line, Span
from squadbus.tui.widgets import Bar, PageView, in_order
from squadbus.views import actions, governance, listings, wording
from squadbus.views.forms import Form, ViewAction
from squadbus.views.items import Group, Item, key_of
from squadbus.views.live import Live
from squadbus.views.needs import Need
from squadbus.views.source import Lookup, Source

_DRAW_SECONDS = 0.25
_SETTLE_SECONDS = 0.15  # a cursor that is still moving asks the hub nothing
_REREAD_SECONDS = 2
_PREVIEWED = 12  # records
_BORDER = 2
_TALL_ROWS = 30
_OVERVIEW = ("needs", "agents", "handoffs", "feed")
_BARS = {"heading": "bar", "banners": "ground", "caption": "ground", "hints": "bar"}
_LOOKS = {  # pane -> its title, and what it says when it is empty
    "needs": ("Needs you", "✓ Nothing needs you."),
    "agents": ("Agents", "No agents yet."),
    "handoffs": ("Handoffs", "No handoffs yet. o offers one."),
    "feed": ("Feed", "Nothing has happened yet."),
    "hub": ("Hub", ""),
}


class SquadScreen(Screen[None]):
    AUTO_FOCUS = ""
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (120, "wide")]
    BINDINGS = in_order(
        {str(number): f"view('{view}')" for number, view in enumerate(bars.VIEWS, 1)}
        | {key: f"act('{key}')" for key in ("f", *(action.key for action in actions.ACTIONS))}
        | {"slash": "filter", "escape": "back", "v": "regroup", "question_mark": "help"}
        | {"tab": "app.focus_next", "L": "app.flip_theme"}
    )

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source, self.state = source, source.state
        self.view, self.grouping = "overview", "member"
        self._live = source if isinstance(source, Live) else None  # without it, the view cannot act
        self._needs, self._feed = NeedsPane("needs", self._draw_row), FeedPane("feed", self._draw_row)
        others = {name: Pane(name, self._draw_row) for name in ("agents", "handoffs", "hub")}
        self.panes = {"needs": self._needs, "feed": self._feed, **others}
        self._pane: Pane = self._needs  # the one that has, or last had, the keyboard
        self._bars = {name: Bar(name, ground) for name, ground in _BARS.items()}
        self._filter = LineField(hint='words to find, "a phrase", or -words to leave out')
        self._search = FeedSearch(source)
        self._detail = PageView(id="detail", can_focus=False)
        self._middle = Horizontal(self.panes["agents"], self.panes["handoffs"])
        self._body = Container(id="body")
        self._sorted: list[Item] = []
        self._sorted_for: object = None
        self._feed_seen = self._loads = 0
        self._detailed: object = None
        self._is_starting = True

    @property
    def selected(self) -> Item | None:
        return row.subject if isinstance(row := self._pane.selected, Need) else row

    def actions_for(self, item: Item | None) -> list[tuple[ViewAction, Form]]:
        return actions.possible(item, self.state) if self._live else []

    def compose(self) -> ComposeResult:
        yield from (self._bars["heading"], self._bars["banners"])
        with self._body:
            with Container(id="panes"):
                yield from (self._needs, self._middle, self._feed, self.panes["hub"])
            yield self._detail
        yield Horizontal(Label(" / "), self._filter, id="filter")
        yield from (self._bars["caption"], self._bars["hints"])

    def on_mount(self) -> None:
        self.action_view("overview")
        self.set_interval(_DRAW_SECONDS, self.draw)
        self.app.theme_changed_signal.subscribe(self, lambda _: self.draw())

    def draw(self, afresh: bool = False) -> None:
        self.source.tick()
        state, query, width, feed = self.state, self._filter.value, self.size.width, self._feed
        if self._loads != state.loads:
            self._forget_text()
        cramped = self.view == "overview" and self.size.height < _TALL_ROWS
        lists: dict[str, Callable[[], Sequence[Row]]] = {
            "needs": lambda: state.needs,  # never filtered, or a filter that was left open would hide a new one
            "agents": partial(listings.agents, state, query, None if cramped else self.grouping),
            "handoffs": partial(self._board, query),
            # Someone who has scrolled back in the feed is reading, so it holds still.
            "feed": lambda: self._search.records if feed.following or afresh else feed.rows,
            "hub": partial(listings.hub, state, query),
        }
        for name, pane in self.panes.items():
            if pane.display:
                pane.empty = self._when_empty(name, query)
                pane.show(lists[name](), afresh=self._is_starting if name == "needs" else afresh)
                self._label(name, pane)
        # The list comes in parts, and the cursor should begin on the first row of the whole.
        self._is_starting &= not (state.needs_are_known or state.trouble)
        self._share_height()
        self.source.on_screen = [row for row in (*feed.in_view, self.selected) if isinstance(row, Record)]
        self._bars["heading"].show(bars.heading(state, self.view, self.source.status, width))
        self._bars["banners"].show(*bars.banners(state, width))
        caption = textwrap.wrap(state.caption, max(width - 4, 10))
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
        self._detail.display = view in ("agents", "handoffs", "feed")
        self._feed.action_jump(-1)
        self._needs.let_go()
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
        await self.app.push_screen(Reader("Keys", bars.help_page(self._live is not None)))

    async def action_open(self) -> None:
        if (item := self.selected) is not None:
            reader = ItemReader(self.source, item, self._keys_for)

            async def act(key: str | None) -> None:
                if key is not None:
                    await self._act(key, reader.view.lookup.item)

            self._attend_to(item)
            await self.app.push_screen(reader, act)

    async def action_act(self, key: str) -> None:
        await self._act(key, self.selected)

    async def open_form(self, form: Form) -> None:
        assert self._live is not None
        if form.subject is not None:
            self._attend_to(form.subject)
        await self.app.push_screen(FormDialog(form, self._live), self._on_form_closed)

    def on_input_changed(self) -> None:
        self._start_search()
        self.draw(afresh=True)

    def on_input_submitted(self) -> None:
        self.set_focus(self._pane)
        self.set_class(bool(self._filter.value.strip()), "filtering")

    def on_descendant_focus(self) -> None:
        if isinstance(self.focused, Pane):
            self._pane = self.focused
        self._on_selection()

    def on_pane_moved(self) -> None:
        self._is_starting &= not self.state.needs
        self._on_selection()

    @work(exclusive=True, group="earlier")
    async def on_feed_pane_reached_top(self) -> None:
        if isinstance(first := self._feed.selected, Record):
            with best_effort():
                earlier = await self._search.earlier_than(first)
                if not self._feed.following and self._feed.rows[0] is first:
                    self._feed.show([*earlier, *self._feed.rows])

    async def _act(self, key: str, item: Item | None) -> None:
        if self._live is None:
            return
        if key == "f":
            self._pane.hold()
            self.run_worker(open_documents(self.app, self._live, item), group="documents", exclusive=True)
        elif form := next((form for action, form in self.actions_for(item) if action.key == key), None):
            await self.open_form(form)
        else:
            verbs = " or ".join(action.word for action in actions.ACTIONS if action.key == key)
            self.notify(f"There is nothing to {verbs} here.", severity="warning")

    def _attend_to(self, item: Item) -> None:
        self._is_starting = False
        self._pane.hold()
        if self._live is not None:
            self._live.mark_shown_soon([item])

    def _on_form_closed(self, outcome: str | None) -> None:
        if outcome is not None:
            self._needs.let_go()

    def _start_search(self) -> None:
        self._search.reset(self._filter.value)
        self._keep_searching()

    @work(exclusive=True, group="search")
    async def _keep_searching(self) -> None:
        await self._search.keep_current(found_first=partial(self._feed.action_jump, -1))

    def _forget_text(self) -> None:
        """The state was loaded afresh, perhaps without a secret that these copies of it still hold."""
        self._loads, self._detailed = self.state.loads, None
        self._needs.let_go()
        self._feed.following = True
        self._start_search()

    def _keys_for(self, item: Item | None) -> list[tuple[str, str]]:
        is_member = isinstance(item, Group) and item.kind == "member"
        hinted = (action for action, _ in self.actions_for(item) if is_member or action not in governance.SETTINGS)
        keys = [(action.key, action.word) for action in hinted]
        has_files = isinstance(item, Handoff) or (isinstance(item, Approval) and item.handoff)
        if self._live and (has_files or (isinstance(item, Record) and item.attachments)):
            keys.insert(min(len(keys), 2), ("f", "files"))
        return keys

    def _on_selection(self) -> None:
        if self.focused is self._filter:
            keys = [("enter", "keep"), ("esc", "clear")]
        else:
            keys = [*self.source.keys, *self._keys_for(self.selected)]
            keys += [("enter", "open"), ("/", "filter"), ("tab", "pane"), (":", "commands")]
        self._bars["hints"].show(bars.hints(keys, self.size.width))
        item = self.selected if self._detail.display else None
        if self._detailed != (key := item and (key_of(item), getattr(item, "state", None))) or key is None:
            self._detailed = key
            self._detail.show(Page([]) if item is None else page_of(Lookup(item), self.state, preview=True))
            if item is not None:
                self._detail.scroll_home(animate=False)
                self._keep_detail_current()

    @work(exclusive=True, group="detail")
    async def _keep_detail_current(self) -> None:
        await asyncio.sleep(_SETTLE_SECONDS)
        while self._detailed is not None and (item := self.selected) is not None:
            lookup = await self.source.look_up(item, _PREVIEWED)
            self._detail.show(page_of(lookup, self.state, preview=True))
            await asyncio.sleep(_REREAD_SECONDS)

    def _when_empty(self, name: str, query: str) -> list[Line]:
        state = self.state
        if name == "needs":
            if not state.needs_are_known:
                return [[Span("Not known.", "dim")]]
            return bars.first_steps() if listings.has_no_work(state) else [[Span(_LOOKS[name][1], "dim")]]
        if query:
            return [[Span((name == "feed" and self._search.status) or "Nothing matches.", "dim")]]
        return [[Span(wording.if_empty(_LOOKS[name][1], state), "dim")]]

    def _board(self, query: str) -> list[Item]:
        """Sorting a large board takes a while, so it is done only after a change."""
        state, found = self.state, self._search.handoffs
        basis = state.board_changes, query, found, state.health and state.health.batches
        if self._sorted_for != basis:
            self._sorted_for, self._sorted = basis, listings.handoffs(state, query, found)
        return self._sorted

    def _share_height(self) -> None:
        """In the overview, the upper panes take what they need, up to a share, and the feed gets the rest."""
        lengths = {name: max(len(pane.rows or pane.empty), 1) for name, pane in self.panes.items()}
        room = self._body.size.height - 3 * _BORDER
        needs = min(lengths["needs"], max(room // 3, 1))
        middle = min(max(lengths["agents"], lengths["handoffs"], 5), max((room - needs) * 3 // 5, 1))
        self._needs.styles.height = needs + _BORDER
        self._middle.styles.height = middle + _BORDER if self.view == "overview" else "1fr"

    def _draw_row(self, row: Row, width: int) -> Line:
        return rows.row(row, self.state, width)

    def _label(self, name: str, pane: Pane) -> None:
        state, title = self.state, _LOOKS[name][0]
        count = len(state.needs) if name == "needs" else pane.count if name in ("agents", "handoffs") else 0
        tone = "warn" if name == "needs" and count else "accent" if pane.has_focus else "plain"
        foot = [Span(f"by {self.grouping}", "dim")] if name == self.view == "agents" else []
        if name == "feed" and not self._feed.following:
            new = state.records_seen - self._feed_seen
            foot = [Span(f"{new:,} new · G follows" if new else "G follows", "warn")]
        elif name == "feed":
            self._feed_seen = state.records_seen
            foot = [Span("mail ", "dim"), *rows.rate(state, "mail", pane.size.width // 4)]
        elif name == "handoffs":
            foot = rows.rate(state, "handoff", pane.size.width // 3)
        pane.label([Span(title, f"bold {tone}"), Span(f" {count:,}" if count else "", "dim")], foot)
