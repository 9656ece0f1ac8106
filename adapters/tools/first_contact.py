"""Asking an agent's person, once, whether their agents may hear a member."""

import asyncio
import math

from squadbus.adapters.senders import choose, editing_senders
from squadbus.adapters.tools.sender_filter import SenderFilter
from squadbus.base.errors import best_effort
from squadbus.base.tasks import Background
from squadbus.control.governance_actions import RequestApproval, ShowApproval
from squadbus.control.handoff_actions import ListHandoffs
from squadbus.control.rows import Approval
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent

_OPEN_SECONDS = 7 * 86_400
_LOOK_SECONDS = 1


class FirstContact:
    def __init__(self, agent: Agent, sender_filter: SenderFilter) -> None:
        self._agent, self._filter = agent, sender_filter
        self._asking: set[str] = set()
        self._background = Background()

    def resume(self) -> None:
        """Takes up the questions that this device's agents have open, or whose answer came while none was running."""
        for member in self._filter.senders.asked:
            self.ask(member)

    async def close(self) -> None:
        await self._background.close()

    def ask(self, address: str) -> None:
        member = member_of(address)
        if member not in self._asking and self._filter.obstacle(member) == "not_agreed":
            self._asking.add(member)
            self._background.start(self._settle(member))

    async def ask_about_offers(self, batch: str | None) -> None:
        """An offer to anyone sends no notice, so it is a first contact only when an agent looks for work."""
        if self._filter.screens_senders:
            with best_effort():
                for handoff in await self._agent.do(ListHandoffs(batch, "offered", limit=100)):
                    for author in handoff.authors if handoff.to is None else ():
                        self.ask(author)

    async def _settle(self, member: str) -> None:
        with best_effort():
            approval = await self._question(member)
            decided = await self._decision(approval, member)
            if decided is None:
                await self._agent.withdraw_approval(approval.id, "it was answered on the device")
            elif decided.decided_by == member_of(self._agent.name) and decided.details == self._details(member):
                choose(self._agent.home.path, member, "blocked" if decided.state == "denied" else "allowed")
                await self._agent.use_approval(approval.id, approval.deed, approval.details)
        self._asking.discard(member)

    async def _decision(self, approval: Approval, member: str) -> Approval | None:
        """None if the person chooses on this device first."""
        decision = asyncio.create_task(self._agent.decision(approval.id))
        try:
            while not decision.done() and self._filter.obstacle(member) == "not_agreed":
                await asyncio.wait([decision], timeout=_LOOK_SECONDS)
            return decision.result() if decision.done() else None
        finally:
            decision.cancel()

    async def _question(self, member: str) -> Approval:
        details = self._details(member)
        if id := self._filter.senders.asked.get(member):
            with best_effort():
                earlier = await self._agent.do(ShowApproval(id))
                if (earlier.is_open or earlier.decided_by) and earlier.details == details:
                    return earlier
        deed = f"Let your agents take mail and work from {member}"
        approval = await self._agent.do(RequestApproval(deed, details, _OPEN_SECONDS, "sender"), wait=math.inf)
        with editing_senders(self._agent.home.path) as senders:
            senders.asked[member] = approval.id
        return approval

    def _details(self, member: str) -> dict[str, str]:
        bearer = self._agent.squad.members.get(member)
        return {"member": member} | ({"id": bearer.id} if bearer else {})
