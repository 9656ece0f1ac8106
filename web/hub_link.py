"""The page's connection to the hub. It follows the whole squad only while somebody is looking."""

import asyncio
import time
from collections.abc import Callable

from squadbus.base.errors import SquadbusError
from squadbus.base.tasks import stop
from squadbus.identity.keys import fingerprint
from squadbus.sdk.agent import Agent
from squadbus.views.live import Live

_LINGER_SECONDS = 60
_RETRY_SECONDS = 1
_LOAD_SECONDS = 3


class HubLink:
    def __init__(self, connect: Callable[[], Agent]) -> None:
        self.live: Live | None = None
        self.trouble: str | None = None  # why there is no connection yet
        self._connect = connect
        self._wanted = asyncio.Event()
        self._wanted_at = 0.0
        self._stale_loads = 0  # the picture's count of loads when it was last left to go stale

    async def run(self) -> None:
        while True:
            try:
                async with self._connect() as agent, asyncio.TaskGroup() as tasks:
                    self.live = Live(agent)
                    tasks.create_task(self.live.follow_needs())
                    tasks.create_task(self._follow_while_wanted(self.live))
            except SquadbusError as error:  # only the first connection can fail: after that it mends itself
                self.trouble = error.message
                await asyncio.sleep(_RETRY_SECONDS)

    async def loaded(self) -> Live | None:
        """Waits a little for the picture, so that a page does not open on old or missing news."""
        self.want()
        deadline = time.monotonic() + _LOAD_SECONDS
        while time.monotonic() < deadline:
            if (live := self.live) is None:
                if self.trouble:
                    break
            else:
                live.tick()
                picture = live.picture
                is_fresh = picture.loads > self._stale_loads and picture.is_current and picture.needs_are_known
                if is_fresh or picture.trouble:
                    break
            await asyncio.sleep(0.01)
        return self.live

    def want(self) -> None:
        self._wanted_at = time.monotonic()
        self._wanted.set()

    @property
    def count(self) -> int | None:
        """Of what needs the person; None if that is not known."""
        if self.live is None or not self.live.agent.connected:
            return None
        return len(self.live.needs.current) or (0 if self.live.needs.is_complete else None)

    @property
    def version(self) -> str:
        """It changes when any page may have."""
        if (live := self.live) is None:
            return fingerprint(str(self.trouble))
        live.tick()
        picture = live.picture
        counters = picture.loads, picture.board_changes, live.records_applied, live.deliveries_changed
        roster = [(one.name, one.state, one.stop, one.activity) for one in picture.roster.values()]
        needs = [need.id for need in picture.needs], picture.needs_are_known
        return fingerprint(repr((counters, roster, needs, picture.trouble, picture.is_current, picture.pauses)))

    async def _follow_while_wanted(self, live: Live) -> None:
        while True:
            await self._wanted.wait()
            following = asyncio.create_task(live.follow_squad())
            try:
                while (left := self._wanted_at + _LINGER_SECONDS - time.monotonic()) > 0:
                    await asyncio.wait([following], timeout=left)
                    if following.done():
                        following.result()
            finally:
                self._wanted.clear()
                self._stale_loads = live.picture.loads
                await stop(following)
