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
        self._stale_loads = 0  # the state's count of loads when it was last left to go stale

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
        """Waits a little for the state, so that a page does not open on old or missing news."""
        self.want()
        deadline = time.monotonic() + _LOAD_SECONDS
        while time.monotonic() < deadline:
            if (live := self.live) is None:
                if self.trouble:
                    break
            else:
                live.tick()
                state = live.state
                is_fresh = state.loads > self._stale_loads and state.is_current and state.needs_are_known
                if is_fresh or state.trouble:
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
        state = live.state
        counters = state.loads, state.board_changes, live.records_applied, live.deliveries_changed
        roster = [(one.name, one.state, one.stop, one.activity) for one in state.roster.values()]
        needs = [need.id for need in state.needs], state.needs_are_known
        return fingerprint(repr((counters, roster, needs, state.trouble, state.is_current, state.pauses)))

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
                self._stale_loads = live.state.loads
                await stop(following)
