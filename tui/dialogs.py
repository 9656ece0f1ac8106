"""The windows that open over the view: a page to read, a choice, and a form."""

import asyncio
from collections.abc import Callable

from textual import work
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Label, OptionList, Static

from squadbus.base.errors import SquadbusError
from squadbus.base.text import one_line
from squadbus.tui import bars
from squadbus.tui.fields import NEW_LINE, LineField, ProseField, widget_for
from squadbus.tui.page import Page, page_of
from squadbus.tui.widgets import Bar, PageView, in_order
from squadbus.views import actions
from squadbus.views.forms import Form, Submission
from squadbus.views.items import Item
from squadbus.views.live import Live
from squadbus.views.source import RELATED, Lookup, Source

_REREAD_SECONDS = 2
_CLOSE = (("esc", "close"),)
_ITEM_KEYS = ("f", *dict.fromkeys(action.key for action in actions.ACTIONS))

Keys = Callable[[Item], list[tuple[str, str]]]


class ItemView(PageView):
    """It shows what is known at once, then the whole, and keeps that current."""

    def __init__(self, source: Source, item: Item) -> None:
        self.lookup = Lookup(item)
        self._source, self._related = source, RELATED
        super().__init__(page_of(self.lookup, source.state))

    def on_mount(self) -> None:
        self._keep_current()

    def show_earlier(self) -> None:
        self._related *= 4
        self._keep_current()

    @work(exclusive=True)
    async def _keep_current(self) -> None:
        while True:
            lookup = await self._source.look_up(self.lookup.item, self._related)
            if lookup != self.lookup:
                self.lookup = lookup
                self.show(page_of(lookup, self._source.state))
            await asyncio.sleep(_REREAD_SECONDS)


class Reader(ModalScreen[str | None]):
    BINDINGS = in_order({"escape,enter,q,question_mark": "dismiss"})

    def __init__(self, title: str, text: PageView | Page) -> None:
        super().__init__()
        self._title, self._text = title, PageView(text) if isinstance(text, Page) else text
        self._hints = Bar("dialog-hints", "ground")

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = Content(one_line(self._title))
            yield from (self._text, self._hints)

    def on_mount(self) -> None:
        self.call_after_refresh(self._draw_hints)
        self.set_interval(0.25, self._draw_hints)

    def _keys(self) -> list[tuple[str, str]]:
        return []

    def _draw_hints(self) -> None:
        more = [("pgdn", "more")] if self._text.scroll_y < self._text.max_scroll_y else []
        self._hints.show(bars.hints(self._keys(), self._hints.size.width, [*more, *_CLOSE]))


class ItemReader(Reader):
    """A key that acts closes it, and is its result."""

    BINDINGS = in_order({"e": "earlier"} | {key: f"act('{key}')" for key in _ITEM_KEYS})

    def __init__(self, source: Source, item: Item, keys: Keys) -> None:
        self.view, self._keys_for = ItemView(source, item), keys
        super().__init__("Details", self.view)

    def action_earlier(self) -> None:
        self.view.show_earlier()

    def action_act(self, key: str) -> None:
        if key in dict(self._keys()):
            self.dismiss(key)

    def _keys(self) -> list[tuple[str, str]]:
        return self._keys_for(self.view.lookup.item)


class Choice(ModalScreen[int | None]):
    BINDINGS = in_order({"escape,q": "dismiss"})

    def __init__(self, title: str, choices: list[str]) -> None:
        super().__init__()
        self._list = OptionList(*(Content(one_line(choice)) for choice in choices), classes="dialog")
        self._list.border_title, self._list.border_subtitle = Content(title), "enter open · esc back"

    def compose(self) -> ComposeResult:
        yield self._list

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class FormDialog(ModalScreen[str | None]):
    """A refusal is shown in place, so that nothing typed is lost."""

    AUTO_FOCUS = ""
    BINDINGS = [
        ("enter", "submit"),
        ("down", "app.focus_next"),
        ("up", "app.focus_previous"),
        *in_order({"escape": "dismiss", "tab": "app.focus_next", "pagedown": "page(1)", "pageup": "page(-1)"}),
    ]

    def __init__(self, form: Form, live: Live) -> None:
        super().__init__()
        self.form, self._live, self._submission = form, live, Submission()
        self._subject = None if form.subject is None else ItemView(live, form.subject)
        self._problem = Static(id="problem")
        self._sending = False
        self._inputs = [widget_for(field) for field in form.fields]

    def compose(self) -> ComposeResult:
        form = self.form
        with Vertical(classes="dialog asks" if form.fields else "dialog") as dialog:
            dialog.border_title = Content(one_line(form.title))
            keys = [f"enter {form.button.lower()}", *[f"{NEW_LINE} new line"] * any(f.is_prose for f in form.fields)]
            dialog.border_subtitle = " · ".join([*keys, *["pgdn read on"] * bool(self._subject), "esc back"])
            if self._subject is not None:
                yield self._subject
            elif not self._inputs:
                yield Static(Content(f"{one_line(form.title)}?"))
            for field, box in zip(form.fields, self._inputs, strict=True):
                yield Horizontal(Label(field.label), box, classes="field")
            yield self._problem
            with Horizontal(classes="buttons"):
                yield Button("Back", compact=True, action="screen.dismiss")
                yield Button(Content(form.button), "primary", compact=True, action="screen.submit")

    def on_mount(self) -> None:
        self.set_focus(self._first_missing() or next(iter(self._inputs), self._subject))

    def on_input_submitted(self) -> None:
        self.action_submit()

    def on_prose_field_submitted(self) -> None:
        self.action_submit()

    def action_page(self, direction: int) -> None:
        if self._subject is not None:
            (self._subject.scroll_page_down if direction > 0 else self._subject.scroll_page_up)(animate=False)

    def action_submit(self) -> None:
        if missing := self._first_missing():
            self.set_focus(missing)
        elif self.form.is_verdict and self._subject is not None and not self._subject.lookup.is_whole:
            self._say("The whole of it has not come from the hub yet. Read it, then try again.", failed=True)
        elif not self._sending:
            self._sending = True
            self._say("Sending…", failed=False)
            # On the app, so that closing the form does not hide how it ended.
            self.app.run_worker(self._send())

    async def _send(self) -> None:
        try:
            outcome = await self._submission.send(self.form, self._live, [box.value for box in self._inputs])
        except SquadbusError as error:
            self._sending = False
            if self.is_current:
                self._say(error.message, failed=True)
            else:
                self.app.notify(one_line(error.message), severity="error", markup=False)
            return
        self.app.notify(one_line(outcome), markup=False)
        if self.is_current:
            self.dismiss(outcome)

    def _say(self, text: str, *, failed: bool) -> None:
        self._problem.update(Content(one_line(text)))
        self._problem.set_classes("failed" if failed else "busy")
        self.call_after_refresh(self._problem.scroll_visible, animate=False)

    def _first_missing(self) -> LineField | ProseField | None:
        pairs = zip(self.form.fields, self._inputs, strict=True)
        return next((box for field, box in pairs if field.required and not box.value.strip()), None)
