"""The demo's scenario. alice gives instructions by mail, and each step waits for what really happens."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from squadbus.base.errors import Refused
from squadbus.cli.demo_squad.agents import AGENTS, BATCH, CHANNEL, FIX, NOTES, PLANNER, SIGN, SUITE
from squadbus.cli.demo_squad.squad import DemoSquad
from squadbus.control.rows import Handoff

T = TypeVar("T")

_LOOK_SECONDS = 0.1


class Scenario:
    def __init__(self, squad: DemoSquad, explain: Callable[[str], Awaitable[None]]) -> None:
        self._squad, self._alice, self._explain = squad, squad.operator, explain
        self.killed: str | None = None
        self.fences: list[int] = []

    async def run(self) -> None:
        for step in (self._gather, self._talk, self._race, self._lose_an_owner, self._pause, self._finish):
            await step()

    async def leave_busy(self) -> None:
        """Leaves the squad with something to do."""
        await self._instruct("chores", "Good work. Keep the chores moving.")

    async def _gather(self) -> None:
        await self._explain(
            "Three people each bring agents, in real processes. The agents are scripted: no model runs."
        )
        for member in ("bob", "carol"):
            await self._squad.admit(member)
        for address in AGENTS:
            await self._squad.start_agent(address)
        await self._until(lambda: self._all_agents(lambda state, _: state not in ("offline", "unknown")))
        await self._wait(3)

    async def _talk(self) -> None:
        await self._explain(
            "They talk. Each message is signed and on disk; the feed tells if it was shown and answered."
        )
        await self._alice.ask(PLANNER, "The build is red. Please get the release out.", data={"instruction": "begin"})
        await self._until(lambda: self._alice.history(channel=CHANNEL))
        await self._wait(2)

    async def _race(self) -> None:
        await self._explain("The fix goes on offer, and two coders race for it. Exactly one can win.")
        await self._instruct("offer", "Hand out the work.")
        fix = await self._reaches(FIX, "claimed")
        self.killed = fix.owner
        self.fences.append(fix.fence)
        await self._until(lambda: self._alice.history(channel=CHANNEL, text="slow"))
        await self._wait(6)

    async def _lose_an_owner(self) -> None:
        assert self.killed is not None
        await self._explain(
            f"kill -9 {self.killed}. Its lease runs out, the handoff is orphaned, and the planner is told."
        )
        self._squad.processes[self.killed].kill()
        await self._reaches(FIX, "orphaned", "offered", "done", other_owner=True)
        await self._explain(
            "Nothing is retried behind your back. The planner offers it again, and it gets a new owner."
        )
        self.fences.append((await self._reaches(FIX, "done", other_owner=True)).fence)
        await self._wait(2)

    async def _pause(self) -> None:
        await self._explain("alice pauses the squad. Work stops and new offers wait, but mail still flows.")
        await self._alice.pause(reason="a look before we ship")
        await self._until(lambda: self._all_agents(lambda _, stop: stop in ("stopped", None)))
        await self._instruct("finish", "Queue the full test run.")
        await self._reaches(SUITE, "offered", "claimed", "done")
        await self._wait(6)
        await self._explain("Only a person can lift a pause. alice does, and the work goes on where it stopped.")
        await self._alice.resume()

    async def _finish(self) -> None:
        for title in (FIX, NOTES, SUITE):
            await self._reaches(title, "done")
        await self._reaches(SIGN, "blocked", "done")

    async def _instruct(self, instruction: str, text: str) -> None:
        await self._alice.send(PLANNER, text, data={"instruction": instruction})

    async def _wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self._squad.pace)

    async def _all_agents(self, test: Callable[[str, str | None], bool]) -> bool:
        living = [one for one in await self._alice.who() if one.name in AGENTS and one.name != self.killed]
        return len(living) == len(AGENTS) - bool(self.killed) and all(test(one.state, one.stop) for one in living)

    async def _reaches(self, title: str, *states: str, other_owner: bool = False) -> Handoff:
        async def look() -> Handoff | None:
            async for handoff in self._alice.handoffs(batch=BATCH):
                if handoff.title == title and handoff.state == "cancelled":
                    raise Refused("off_script", f"{handoff.id} was cancelled.")
                taken_over = other_owner and handoff.owner not in (None, self.killed)
                if handoff.title == title and (handoff.state in states or taken_over):
                    return handoff
            return None

        return await self._until(look)

    async def _until(self, look: Callable[[], Awaitable[T | None]]) -> T:
        while not (seen := await look()):
            for address, process in self._squad.processes.items():
                if process.returncode is not None and address != self.killed:
                    last_words = self._squad.log_of(address).read_text().strip().rpartition("\n")[2]
                    raise Refused("off_script", f"{address} has ended. {last_words}")
            await asyncio.sleep(_LOOK_SECONDS)
        return seen
