"""A form's fields. Whatever is pasted into one arrives whole."""

from textual import events
from textual.message import Message
from textual.suggester import SuggestFromList
from textual.timer import Timer
from textual.widgets import Input, TextArea

from squadbus.base.text import one_line, printable
from squadbus.views.forms import Field

NEW_LINE = "ctrl+j"
_PASTE_SECONDS = 0.05


class LineField(Input):
    def __init__(self, value: str = "", hint: str = "", suggestions: tuple[str, ...] = ()) -> None:
        super().__init__(one_line(value), hint, suggester=SuggestFromList(map(one_line, suggestions)), compact=True)

    def _on_paste(self, event: events.Paste) -> None:
        event.text = " ".join(printable(event.text).splitlines())  # `Input` would keep only the first line


class ProseField(TextArea):
    """Enter sends. But a terminal that does not mark a paste types it out, so Enter with more behind it does not."""

    class Submitted(Message):
        pass

    def __init__(self, value: str, hint: str) -> None:
        super().__init__(printable(value), placeholder=hint, compact=True, highlight_cursor_line=False)
        self._entered: Timer | None = None

    @property
    def value(self) -> str:
        return self.text

    async def _on_paste(self, event: events.Paste) -> None:
        text = printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        self.move_cursor(self.replace(text, *self.selection, maintain_selection_offset=False).end_location)
        event.prevent_default()  # which would take the focus back from wherever a tab behind the paste has put it

    async def _on_key(self, event: events.Key) -> None:
        if self._entered is not None and (event.is_printable or event.key in ("enter", "tab")):
            self._entered.stop()
            self._entered = None
            self.insert("\n")
        if event.key == "enter":
            self._entered = self.set_timer(_PASTE_SECONDS, self._submit)
        elif event.key in (NEW_LINE, "shift+enter", "alt+enter"):
            self.insert("\n")
        else:
            return
        event.stop()
        event.prevent_default()

    def _submit(self) -> None:
        if self._entered is not None:
            self._entered = None
            self.post_message(self.Submitted())


def widget_for(field: Field) -> LineField | ProseField:
    if field.is_prose:
        return ProseField(field.value, field.hint)
    return LineField(field.value, field.hint, field.suggestions)
