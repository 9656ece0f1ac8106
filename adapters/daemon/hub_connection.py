"""An agent's connection to the hub, made in the background: no hook may hang because the hub is away."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from squadbus.adapters.tools.toolbox import Toolbox
from squadbus.base.errors import SquadbusError, Unreachable, best_effort
from squadbus.base.tasks import stop, wait_for
from squadbus.identity.home import Home
from squadbus.sdk.agent import Agent, connect
from squadbus.vendors.hooks import HookEvent
from squadbus.vendors.records import AgentRecord

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 15  # less than any vendor waits for a tool
RETRY_SECONDS = 2
RESERVATION_SECONDS = 3


class HubConnection:
    def __init__(self, home: Home, record: AgentRecord, on_change: Callable[[], None]) -> None:
        self.agent: Agent | None = None  # set once it knows the squad's pauses
        self.toolbox: Toolbox | None = None
        self._failure: SquadbusError | None = None
        self._home, self._record, self._on_change = home, record, on_change
        self._tried = asyncio.Event()
        self._begun = time.monotonic()
        self._task = asyncio.create_task(self._stay_connected())

    async def settle(self, seconds: float) -> None:
        """Waits for the first attempt to connect, until it has had this many seconds."""
        if not self._tried.is_set():
            await wait_for(self._tried, self._begun + seconds - time.monotonic())

    def why_absent(self) -> SquadbusError:
        return self._failure or Unreachable("unreachable", "The squad's hub has not answered yet.")

    async def reservation_against(self, event: HookEvent) -> str | None:
        """Why an edit may not be made. If the hub cannot say in time, the agent keeps its ordinary tools."""
        if self.agent is None or not self.agent.connected:
            return None
        with best_effort():
            async with asyncio.timeout(RESERVATION_SECONDS):
                looked_up = (self.agent.reservation_on(Path(event.cwd, path)) for path in event.edits)
                for held in filter(None, await asyncio.gather(*looked_up)):
                    return (
                        f"This edit was not made: {held.holder} has reserved a file that it changes ({held.id}). "
                        "Work elsewhere, or ask that agent with send_mail. Do not edit it some other way."
                    )
        return None

    async def close(self) -> None:
        await stop(self._task)

    async def _stay_connected(self) -> None:
        while True:
            try:
                await self._connect()
            except SquadbusError as error:
                if error.code != (self._failure and self._failure.code):
                    log.warning("%s is not on the bus: %s", self._record.name, error)
                self._failure = error
            except Exception:
                log.exception("%s could not connect", self._record.name)
            finally:
                self.agent = self.toolbox = None
                self._tried.set()
            await asyncio.sleep(RETRY_SECONDS)

    async def _connect(self) -> None:
        """Returns when this device has new keys. Until then the SDK rides out the hub's absences by itself."""
        record = self._record
        agent = connect(record.name, home=self._home.path, patience=PATIENCE_SECONDS, vendor=record.vendor)
        agent.heartbeat.gate_is_ours, agent.heartbeat.folder = False, Path(record.folder)
        agent.session.directory.on_change.add(lambda _: self._on_change())
        toolbox = Toolbox(agent, on_change=self._on_change)
        async with AsyncExitStack() as stack:
            self.agent = await stack.enter_async_context(agent)
            self._on_change()
            self.toolbox, self._failure = await stack.enter_async_context(toolbox), None
            self._tried.set()
            self._on_change()
            await agent.home.until_keys_change()
            self.agent = self.toolbox = None
