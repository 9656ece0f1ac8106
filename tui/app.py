"""The live view's application: its themes, its command palette, and the source that it keeps running."""

import gc
from collections.abc import Iterable
from functools import partial
from typing import Any

from textual.app import App, SystemCommand
from textual.markup import escape
from textual.screen import Screen

from squadbus.base.errors import Refused
from squadbus.base.programs import on_stop_signal
from squadbus.base.text import one_line
from squadbus.tui import bars, themes
from squadbus.tui.screen import SquadScreen
from squadbus.views.source import Source


class SquadApp(App[None]):
    TITLE = "squadbus"
    CSS_PATH = "app.tcss"
    NOTIFICATION_TIMEOUT = 4
    BINDINGS = [("q,ctrl+c", "quit"), ("colon", "command_palette")]

    def __init__(self, source: Source, *, light: bool = False) -> None:
        super().__init__()
        self.source = source
        self.animation_level = "none"
        for theme in themes.THEMES:
            self.register_theme(theme)
        self.theme = themes.LIGHT if light else themes.DARK

    def get_default_screen(self) -> Screen[None]:
        self.main = SquadScreen(self.source)
        return self.main

    def on_mount(self) -> None:
        self.run_worker(self.source.run())

    def action_flip_theme(self) -> None:
        self.theme = themes.LIGHT if self.theme == themes.DARK else themes.DARK

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        main = self.main
        if screen is main:
            for action, form in main.actions_for(main.selected):
                title = escape(one_line(form.title))  # the palette reads markup
                yield SystemCommand(title, f"{action.key}  {action.summary}", partial(main.open_form, form))
            for number, view in enumerate(bars.VIEWS, 1):
                yield SystemCommand(f"Show {view}", str(number), partial(main.action_view, view))
            yield SystemCommand("Filter and search", "/", main.action_filter)
            yield SystemCommand("Group agents by member or vendor", "v", main.action_regroup)
            yield SystemCommand("Help", "?  Every key", main.action_help)
        yield SystemCommand("Switch between light and dark", "L", self.action_flip_theme)
        yield SystemCommand("Quit", "q", self.exit)

    async def show(self) -> None:
        """Runs until the viewer quits, or the process is told to stop. Either way the terminal is put back."""
        on_stop_signal(self.exit)
        # A large squad is many long-lived rows without cycles, and a full collection would be felt at the keyboard.
        gc.freeze()
        gc.set_threshold(20_000, 10, 50)
        await self.run_async()
        if self.return_code:
            raise Refused("view_failed", "The live view failed, for the reason above. The squad is not affected.")
