"""The view in replay mode. It is given records and no connection, so it cannot act on anything."""

import asyncio
import time
from collections.abc import AsyncIterator

from squadbus.base.errors import SquadbusError
from squadbus.base.tasks import wait_for
from squadbus.bus.wire.history import Record
from squadbus.tui.app import SquadApp
from squadbus.tui.picture import Picture, is_news
from squadbus.tui.row_models import Thing, history_filter
from squadbus.tui.source import Dossier, Source
from squadbus.tui.styled_text import Span, clock

_SPEEDS = 1 / 8, 4096
_LONGEST_SILENCE = 2.0  # seconds of the viewer's time: a quiet night is skipped
_FRAME_SECONDS = 0.02
_RELATED = 50


class Player(Source):
    def __init__(
        self, squad: str, records: AsyncIterator[Record], earlier: AsyncIterator[Record] | None = None, speed: float = 1
    ) -> None:
        super().__init__(Picture(squad))
        self.playing, self.ended, self.speed = True, False, speed
        self._records, self._earlier = records, earlier
        self._steps = 0
        self._told = asyncio.Event()
        self._breathed = time.monotonic()

    @property
    def status(self) -> Span:
        sign, tone = ("end", "dim") if self.ended else ("▶", "accent") if self.playing else ("■", "warn")
        return Span(f"{sign} {self.speed:g}x {clock(self.picture.now) if self.picture.now else ''}", f"bold {tone}")

    @property
    def keys(self) -> list[tuple[str, str]]:
        return [("space", "pause" if self.playing else "play"), ("n", "step"), ("+ -", "speed")]

    def toggle(self) -> None:
        self.playing = not self.playing
        self._told.set()

    def step(self) -> None:
        self.playing = False
        self._steps += 1
        self._told.set()

    def change_speed(self, factor: float) -> None:
        self.speed = min(max(self.speed * factor, _SPEEDS[0]), _SPEEDS[1])
        self._told.set()

    async def run(self) -> None:
        picture = self.picture
        try:
            if self._earlier is not None:
                async for record in self._earlier:
                    picture.apply(record)
                    await self._breathe()
            picture.is_current = True
            async for record in self._records:
                await (self._wait_until(record.time) if is_news(record) else self._breathe())
                picture.now = max(picture.now, record.time)
                picture.apply(record)
                picture.show(record)
                picture.caption = f"Replay of {time.strftime('%A %d %B %Y', time.localtime(picture.now / 1000))}"
        except SquadbusError as error:
            picture.trouble = f"The replay stopped early. {error.message}"
        self.ended = True

    async def look_into(self, thing: Thing) -> Dossier:
        field, value = history_filter(thing) or ("", "")

        def belongs(record: Record) -> bool:
            keys = {"about": record.about, "agent": (record.sender, record.to), "thread": (record.thread, record.id)}
            return value in keys.get(field, ())

        return Dossier(thing, [record for record in self.picture.feed if belongs(record)][-_RELATED:])

    async def _wait_until(self, moment: int) -> None:
        picture = self.picture
        while not self._steps:
            self._told.clear()
            if not self.playing:
                await self._told.wait()
                continue
            picture.now = max(picture.now or moment, moment - round(_LONGEST_SILENCE * 1000 * self.speed))
            frame = max(round(_FRAME_SECONDS * 1000 * self.speed), 1)
            if picture.now >= moment:
                return await self._breathe()
            if not await wait_for(self._told, _FRAME_SECONDS):
                picture.now += frame
        self._steps -= 1
        return None

    async def _breathe(self) -> None:
        """Records that need no waiting for must not starve the keyboard."""
        if time.monotonic() - self._breathed > _FRAME_SECONDS:
            await asyncio.sleep(0.005)
            self._breathed = time.monotonic()


class ReplayApp(SquadApp):
    CSS_PATH = "app.tcss"
    BINDINGS = [("space", "play"), ("n", "step"), ("plus,equals_sign", "speed(2)"), ("minus", "speed(0.5)")]

    source: Player

    def action_play(self) -> None:
        self.source.toggle()

    def action_step(self) -> None:
        self.source.step()

    def action_speed(self, factor: float) -> None:
        self.source.change_speed(factor)


async def play(
    squad: str, records: AsyncIterator[Record], earlier: AsyncIterator[Record] | None = None, speed: float = 1
) -> None:
    """Shows `records` until the viewer quits. `earlier` ones only set the scene."""
    await ReplayApp(Player(squad, records, earlier, speed)).show()
