"""A person at the live view, for tests: presses keys, and reads the screen."""

from contextlib import asynccontextmanager

from textual import events
from textual.keys import _character_to_key

from squadbus.tui.app import SquadApp
from squadbus.views.live import Live
from tests.squad import eventually


class Viewer:
    def __init__(self, pilot):
        self.app, self._pilot = pilot.app, pilot

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    def press(self, *keys):
        for key in keys:
            single = len(key) == 1
            self.app.post_message(events.Key(_character_to_key(key) if single else key, key if single else None))

    async def sees(self, *words):
        """Waits for one line that has all the words."""
        await self._until(lambda: any(all(word in line for word in words) for line in self.lines), words)

    async def sees_no(self, word):
        await self._until(lambda: word not in self.text, f"no {word}")

    async def filter(self, words):
        self.press("/")
        await self.sees("esc clear")
        self.press(*words)
        await self.sees(f"/ {words}")
        self.press("enter")
        await self.sees_no("esc clear")

    async def select(self, view, words):
        """Filters a view down to one row, and so puts the cursor on it."""
        self.press(view)
        await self.filter(words)

    async def point_at(self, *words):
        """Moves the cursor to the row that has the words."""
        await self.sees(*words)
        self.press("home")
        await eventually(lambda: self.app.focused.cursor == 0)
        for _ in range(len(self.app.focused.rows)):
            await self._pilot.pause()
            if any("▌" in line and all(word in line for word in words) for line in self.lines):
                return
            before = self.app.focused.cursor
            self.press("down")
            await eventually(lambda before=before: self.app.focused.cursor != before)
        raise AssertionError(f"No row has {words}:\n{self.text}")

    async def click(self, word, times=1):
        await self.sees(word)
        await self._pilot.pause()  # a window that has just grown is laid out by then
        y, line = next((y, line) for y, line in reversed(list(enumerate(self.lines))) if word in line)
        await self._pilot.click(offset=(line.index(word) + 1, y), times=times)

    def paste(self, text):
        self.app.post_message(events.Paste(text))

    async def fill(self, key, title, *values):
        """Opens a form, types into its fields from the first that is empty, and submits it."""
        self.press(key)
        await self.sees("─", title)
        for number, value in enumerate(values):
            if number:
                before = self.app.focused
                self.press("tab")
                await eventually(lambda before=before: self.app.focused is not before)
            self.press(*value)
            await eventually(lambda value=value: self.app.focused.value == value)
        if not values and self.app.screen.form.is_verdict:
            await eventually(lambda: self.app.screen._subject.lookup.is_whole)
        self.press("enter")

    async def back_at_the_view(self):
        await self._until(lambda: self.app.screen is self.app.main, "the form closed")

    async def _until(self, condition, wanted):
        try:
            await eventually(lambda: condition() or self.app._exception)
            assert self.app._exception is None
        except AssertionError:
            raise AssertionError(f"Wanted {wanted}, and the screen shows:\n{self.text}") from None


@asynccontextmanager
async def showing(app, size=(80, 24)):
    async with app.run_test(size=size, notifications=True) as pilot:
        yield Viewer(pilot)


@asynccontextmanager
async def watching(member, size=(80, 24), **options):
    async with member.connect(presence=False, **options) as person, showing(SquadApp(Live(person)), size) as viewer:
        await viewer.sees("● live")
        await eventually(lambda: viewer.app.source.state.loads and viewer.app.source.state.needs_are_known)
        yield viewer
