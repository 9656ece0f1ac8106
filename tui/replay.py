"""The view in replay mode. It is given records and no connection, so it cannot act on anything."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator

from squadbus.base.errors import SquadbusError
from squadbus.base.tasks import wait_for
from squadbus.bus.wire.history import Record
from squadbus.tui.app import SquadApp
from squadbus.views import needs
from squadbus.views.items import Item, history_filter, key_of
from squadbus.views.query import Query, words_of
from squadbus.views.source import RELATED, Found, Lookup, Source
from squadbus.views.state import FEED_RECORDS, ViewState, is_news
from squadbus.views.wording import Toned, clock

_SPEEDS = 1 / 8, 4096
_LONGEST_SILENCE = 2.0  # seconds of the viewer's time: a quiet night is skipped
_FRAME_SECONDS = 0.02
_ANY_OPERATOR = needs.Viewer("", is_operator=True)


class Player(Source):
    def __init__(
        self, squad: str, records: AsyncIterator[Record], earlier: AsyncIterator[Record] | None = None, speed: float = 1
    ) -> None:
        super().__init__(ViewState(squad))
        self.playing, self.ended, self.speed = True, False, speed
        self._records, self._earlier = records, earlier
        self._whole = deque[Record](maxlen=FEED_RECORDS)  # the state keeps only their beginnings
        self._steps = 0
        self._told = asyncio.Event()
        self._yielded_at = time.monotonic()

    @property
    def status(self) -> Toned:
        sign, tone = ("end", "dim") if self.ended else ("▶", "accent") if self.playing else ("■", "warn")
        return Toned(f"{sign} {self.speed:g}x {clock(self.state.now) if self.state.now else ''}", tone)

    @property
    def keys(self) -> list[tuple[str, str]]:
        return [("space", "pause" if self.playing else "play"), ("n", "step"), ("+", "faster"), ("-", "slower")]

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
        state = self.state
        try:
            if self._earlier is not None:
                async for record in self._earlier:
                    state.apply(record)
                    await self._let_keys_in()
            state.is_current = state.needs_are_known = True
            async for record in self._records:
                await (self._wait_until(record.time) if is_news(record) else self._let_keys_in())
                state.now = max(state.now, record.time)
                state.apply(record)
                state.show(record)
                if is_news(record):
                    self._whole.append(record)
                state.caption = f"Replay of {time.strftime('%A %d %B %Y', time.localtime(state.now / 1000))}"
        except SquadbusError as error:
            state.trouble = f"The replay stopped early. {error.message}"
        self.ended = True

    def tick(self) -> None:
        state = self.state
        held_up = (one for one in state.roster.values() if one.state in ("waiting", "stalled"))
        found = [
            *(needs.of_approval(approval, _ANY_OPERATOR) for approval in state.approvals.values()),
            *needs.of_handoffs(state.handoffs.values(), _ANY_OPERATOR),
            *(needs.of_agent(one, one.last_progress or 0) for one in held_up),
        ]
        state.needs = needs.in_order(filter(None, found))

    async def search(self, typed: str, limit: int, before: int | None = None) -> Found:
        query = Query(typed)
        earlier = (record for record in self._whole if before is None or record.position < before)
        return Found([record for record in earlier if query.matches(words_of(record))])

    async def look_up(self, item: Item, related: int = RELATED) -> Lookup:
        field, value = history_filter(item) or ("", "")

        def belongs(record: Record) -> bool:
            keys = {"about": record.about, "agent": (record.sender, record.to), "thread": (record.thread, record.id)}
            return value in keys.get(field, ())

        records = tuple(filter(belongs, self._whole))
        item = next((record for record in self._whole if key_of(record) == key_of(item)), item)
        return Lookup(item, records[-related:], len(records) > related, is_whole=True)

    async def _wait_until(self, moment: int) -> None:
        state = self.state
        while not self._steps:
            self._told.clear()
            if not self.playing:
                await self._told.wait()
                continue
            state.now = max(state.now or moment, moment - round(_LONGEST_SILENCE * 1000 * self.speed))
            frame = max(round(_FRAME_SECONDS * 1000 * self.speed), 1)
            if state.now >= moment:
                return await self._let_keys_in()
            if not await wait_for(self._told, _FRAME_SECONDS):
                state.now += frame
        self._steps -= 1
        return None

    async def _let_keys_in(self) -> None:
        """Records that need no waiting for must not starve the keyboard."""
        if time.monotonic() - self._yielded_at > _FRAME_SECONDS:
            await asyncio.sleep(0.005)
            self._yielded_at = time.monotonic()


class ReplayApp(SquadApp):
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
    """Shows `records` until the viewer quits. `earlier` ones only build up the state."""
    await ReplayApp(Player(squad, records, earlier, speed)).show()
