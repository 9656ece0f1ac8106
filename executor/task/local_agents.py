"""Roles that the executor runs itself, by the Agent Client Protocol, with every request for permission denied."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from squadbus.base.errors import Refused, best_effort
from squadbus.base.tasks import stop
from squadbus.executor.task.machine import OverBudget, Silent
from squadbus.identity.keys import random_token
from squadbus.sdk.agent import Agent
from squadbus.sdk.claims import Claim
from squadbus.supervisor.launch import Budget
from squadbus.supervisor.spending import Totals, report_spending
from squadbus.supervisor.usage import Usage, overspent
from squadbus.work.acp.kinds import AgentKind
from squadbus.work.acp.session import Session

DEFAULT_USD = 5.0
_LOOK_SECONDS = 0.2


class Reply(NamedTuple):
    outcome: str | Silent | OverBudget | None  # None if a pause cut it short
    usage: Usage


class LocalAgents:
    def __init__(self, kinds: Iterable[AgentKind] = (), usd: float = DEFAULT_USD) -> None:
        self.kinds, self._budget = {kind.vendor: kind for kind in kinds}, Budget(usd)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.kinds

    async def ask(self, agent: Agent, claim: Claim, name: str, text: str, seconds: float, spent: Usage) -> Reply:
        """Each question has a session of its own, so no role remembers what it said as another."""
        await claim.checkpoint()
        if why := overspent(spent, self._budget):
            return Reply(OverBudget(f"The run has {why}."), Usage())
        kind = self.kinds[name.lower()]
        with TemporaryDirectory() as folder:
            session = Session(kind, agent.home.path, f"{agent.session.me.agent}-{kind.vendor}"[:48], Path(folder))

            def must_stop() -> bool:
                is_paused = bool(agent.squad.pauses_on(agent.name, claim.batch))
                return is_paused or overspent(spent.plus(session.usage), self._budget) is not None

            try:
                async with session:
                    outcome = await _turn(session, text, seconds, must_stop)
            except Refused as refusal:
                outcome = Silent(refusal.message)
        with best_effort():
            totals = Totals(random_token(), agent.name, session.usage, kind.vendor, {claim.id: session.usage})
            await report_spending(agent, totals, Usage())
        return Reply(outcome, session.usage)


async def _turn(session: Session, text: str, seconds: float, must_stop: Callable[[], bool]) -> str | Silent | None:
    turn = asyncio.create_task(session.prompt(text, seconds=seconds))
    try:
        while not (turn.done() or must_stop()):
            await asyncio.wait([turn], timeout=_LOOK_SECONDS)
        if not turn.done():
            return None
        ending, words = turn.result()
        return Silent(words) if ending in ("failed", "out_of_quota", "logged_out") else words
    finally:
        await stop(turn)
