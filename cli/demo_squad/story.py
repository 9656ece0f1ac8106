"""The demo's story, directed by alice. She gives cues by mail, and each scene waits for what really happens."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from squadbus.base.errors import Refused
from squadbus.cli.demo_squad.cast import BATCH, CAST, CHANNEL, FIX, NOTES, PLANNER, SIGN, SUITE
from squadbus.cli.demo_squad.stage import Stage
from squadbus.control.rows import Handoff

T = TypeVar("T")

_LOOK_SECONDS = 0.1


class Story:
    def __init__(self, stage: Stage, narrate: Callable[[str], Awaitable[None]]) -> None:
        self._stage, self._alice, self._narrate = stage, stage.operator, narrate
        self.victim: str | None = None
        self.fences: list[int] = []

    async def play(self) -> None:
        for scene in (self._gather, self._talk, self._race, self._lose_an_owner, self._pause, self._finish):
            await scene()

    async def carry_on(self) -> None:
        """Leaves the squad with something to do."""
        await self._cue("chores", "Good work. Keep the chores moving.")

    async def _gather(self) -> None:
        await self._narrate(
            "Three people each bring agents, in real processes. The agents are scripted: no model runs."
        )
        for member in ("bob", "carol"):
            await self._stage.admit(member)
        for address in CAST:
            await self._stage.enter(address)
        await self._until(lambda: self._all_agents(lambda state, _: state not in ("offline", "unknown")))
        await self._linger(3)

    async def _talk(self) -> None:
        await self._narrate(
            "They talk. Each message is signed and on disk; the feed tells if it was shown and answered."
        )
        await self._alice.ask(PLANNER, "The build is red. Please get the release out.", data={"cue": "begin"})
        await self._until(lambda: self._alice.history(channel=CHANNEL))
        await self._linger(2)

    async def _race(self) -> None:
        await self._narrate("The fix goes on offer, and two coders race for it. Exactly one can win.")
        await self._cue("offer", "Hand out the work.")
        fix = await self._reaches(FIX, "claimed")
        self.victim = fix.owner
        self.fences.append(fix.fence)
        await self._until(lambda: self._alice.history(channel=CHANNEL, text="slow"))
        await self._linger(6)

    async def _lose_an_owner(self) -> None:
        assert self.victim is not None
        await self._narrate(
            f"kill -9 {self.victim}. Its lease runs out, the handoff is orphaned, and the planner is told."
        )
        self._stage.players[self.victim].kill()
        await self._reaches(FIX, "orphaned", "offered", "done", other_owner=True)
        await self._narrate(
            "Nothing is retried behind your back. The planner offers it again, and it gets a new owner."
        )
        self.fences.append((await self._reaches(FIX, "done", other_owner=True)).fence)
        await self._linger(2)

    async def _pause(self) -> None:
        await self._narrate("alice pauses the squad. Work stops and new offers wait, but mail still flows.")
        await self._alice.pause(reason="a look before we ship")
        await self._until(lambda: self._all_agents(lambda _, stop: stop in ("stopped", None)))
        await self._cue("finish", "Queue the full test run.")
        await self._reaches(SUITE, "offered", "claimed", "done")
        await self._linger(6)
        await self._narrate("Only a person can lift a pause. alice does, and the work goes on where it stopped.")
        await self._alice.resume()

    async def _finish(self) -> None:
        for title in (FIX, NOTES, SUITE):
            await self._reaches(title, "done")
        await self._reaches(SIGN, "blocked", "done")

    async def _cue(self, cue: str, text: str) -> None:
        await self._alice.send(PLANNER, text, data={"cue": cue})

    async def _linger(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self._stage.pace)

    async def _all_agents(self, test: Callable[[str, str | None], bool]) -> bool:
        living = [one for one in await self._alice.who() if one.name in CAST and one.name != self.victim]
        return len(living) == len(CAST) - bool(self.victim) and all(test(one.state, one.stop) for one in living)

    async def _reaches(self, title: str, *states: str, other_owner: bool = False) -> Handoff:
        async def look() -> Handoff | None:
            async for handoff in self._alice.handoffs(batch=BATCH):
                if handoff.title == title and handoff.state == "cancelled":
                    raise Refused("off_script", f"{handoff.id} was cancelled.")
                taken_over = other_owner and handoff.owner not in (None, self.victim)
                if handoff.title == title and (handoff.state in states or taken_over):
                    return handoff
            return None

        return await self._until(look)

    async def _until(self, look: Callable[[], Awaitable[T | None]]) -> T:
        while not (seen := await look()):
            for address, player in self._stage.players.items():
                if player.returncode is not None and address != self.victim:
                    last_words = self._stage.log_of(address).read_text().strip().rpartition("\n")[2]
                    raise Refused("off_script", f"{address} has ended. {last_words}")
            await asyncio.sleep(_LOOK_SECONDS)
        return seen
