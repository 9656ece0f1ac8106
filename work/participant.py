"""A worker or the reviewer as the squad sees it: an agent on the roster, which a pause really stops."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from squadbus.base.interruption import Interrupted, unless
from squadbus.presence.model import Reported
from squadbus.sdk.agent import Agent
from squadbus.work.acp.kinds import AgentKind
from squadbus.work.names import label_of

T = TypeVar("T")


class Participant:
    def __init__(self, agent: Agent, kind: AgentKind, batch: str) -> None:
        self.agent, self.kind = agent, kind
        self.name = agent.name.partition("/")[2]
        self.label = label_of(agent.name, batch, agent.session.me.member)
        self.task: str | None = None
        self.activity, self.since = "idle", time.time()
        self._batch = batch
        self._steps = 0  # under way; the reviewer may have several
        agent.heartbeat.gate_is_ours, agent.heartbeat.batch = False, batch
        agent.heartbeat.set_gate("stopped")
        agent.heartbeat.describe(vendor=kind.vendor, model=kind.model, wakeable=False)

    @property
    def is_paused(self) -> bool:
        return bool(self.agent.squad.pauses_on(self.agent.name, self._batch))

    def show(self, activity: str, state: Reported = "working") -> None:
        self.activity, self.since = activity, time.time()
        self.agent.report(state, activity=f"{self.task}: {activity}" if self.task else activity)

    async def through_pauses(
        self, step: Callable[[], Coroutine[Any, Any, T]], halt: Callable[[], Awaitable[None]]
    ) -> T:
        """A pause cancels the step, and `halt` ends its processes. Afterwards the step is begun again."""
        while True:
            self._count(+1)
            try:
                if not self.is_paused:
                    with suppress(Interrupted):
                        return await unless(step(), self._until_paused())
                await halt()
            finally:
                self._count(-1)
            self.show("paused")
            await self.agent.checkpoint(self._batch)

    async def _until_paused(self) -> None:
        while not self.is_paused:
            await self.agent.squad_change()

    def _count(self, change: int) -> None:
        self._steps += change
        self.agent.heartbeat.set_gate("mid_tool" if self._steps else "stopped")
