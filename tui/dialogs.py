"""The windows that open over the view: a form, and a page to read."""

from collections.abc import Awaitable, Callable

from textual import work
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widgets import Input, Label, Static

from squadbus.base.errors import SquadbusError
from squadbus.base.text import one_line
from squadbus.sdk.agent import Agent
from squadbus.tui.forms import Form
from squadbus.tui.page import Page
from squadbus.tui.widgets import in_order

Fetch = Callable[[], Awaitable[Page]]


class _Text(VerticalScroll):
    """It shows what is known at once, and the whole when the hub has answered."""

    BINDINGS = [("j", "scroll_down"), ("k", "scroll_up")]

    def __init__(self, first: Page, whole: Fetch | None) -> None:
        self._static, self._whole = Static(first), whole
        super().__init__(self._static, classes="text")

    @work
    async def on_mount(self) -> None:
        if self._whole is not None:
            self._static.update(await self._whole())


class Reader(ModalScreen[None]):
    BINDINGS = in_order({"escape,enter,q,question_mark": "dismiss"})

    def __init__(self, title: str, first: Page, whole: Fetch | None = None) -> None:
        super().__init__()
        self._text = _Text(first, whole)
        self._text.add_class("dialog")
        self._text.border_title, self._text.border_subtitle = Content(title), "esc close"

    def compose(self) -> ComposeResult:
        yield self._text


class FormDialog(ModalScreen[str | None]):
    """A refusal is shown in place, so that nothing typed is lost."""

    AUTO_FOCUS = ""
    BINDINGS = [
        ("enter", "submit"),
        ("down", "app.focus_next"),
        ("up", "app.focus_previous"),
        *in_order({"escape": "dismiss", "tab": "app.focus_next"}),
    ]

    def __init__(self, form: Form, agent: Agent, first: Page | None, whole: Fetch | None) -> None:
        super().__init__()
        self.form, self._agent = form, agent
        self._subject = None if first is None else _Text(first, whole)
        self._problem = Static(id="problem")
        self._sending = False
        self._inputs = [
            Input(
                one_line(field.value),
                field.hint,
                suggester=SuggestFromList(map(one_line, field.suggestions)),
                compact=True,
            )
            for field in form.fields
        ]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = Content(one_line(self.form.title))
            dialog.border_subtitle = f"enter {self.form.title.split()[0].lower()} · esc back"
            if self._subject is not None:
                yield self._subject
            elif not self._inputs:
                yield Static(Content(f"{one_line(self.form.title)}?"))
            for field, box in zip(self.form.fields, self._inputs, strict=True):
                yield Horizontal(Label(field.label), box, classes="field")
            yield self._problem

    def on_mount(self) -> None:
        self.set_focus(self._first_missing() or next(iter(self._inputs), self._subject))

    def on_input_submitted(self) -> None:
        self.action_submit()

    def action_submit(self) -> None:
        if missing := self._first_missing():
            self.set_focus(missing)
        elif not self._sending:
            self._sending = True
            self._say("Sending…", failed=False)
            # On the app, so that closing the form does not hide how it ended.
            self.app.run_worker(self._send())

    async def _send(self) -> None:
        try:
            outcome = await self.form.submit(self._agent, *(box.value.strip() for box in self._inputs))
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

    def _first_missing(self) -> Input | None:
        pairs = zip(self.form.fields, self._inputs, strict=True)
        return next((box for field, box in pairs if field.required and not box.value.strip()), None)
