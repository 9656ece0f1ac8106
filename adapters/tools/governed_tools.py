"""The tools for an agent's part in governed work: checking, dispatching, approvals and reservations."""

from pathlib import Path

from squadbus.adapters.tools import definitions as tools
from squadbus.agent import Agent
from squadbus.identity.errors import Refused


class GovernedTools:
    def __init__(self, agent: Agent, folder: Path | None) -> None:
        self.has_reserved = False
        self._agent, self._folder = agent, folder

    async def check_work(self, call: tools.CheckWork, request_id: str) -> str:
        moved = await self._agent.check(call.id, accept=call.accept, reason=call.reason, request_id=request_id)
        return f"{moved.id} is {moved.state}."

    async def dispatch(self, call: tools.Dispatch, request_id: str) -> str:
        sent = await self._agent.dispatch(call.batch, call.to, request_id=request_id)
        return f"Sent {sent.id} to {sent.to}."

    async def request_approval(self, call: tools.RequestApproval, request_id: str) -> str:
        approval = await self._agent.request_approval(call.action, request_id=request_id)
        return f"Asked for approval {approval.id}. Do not act yet: the decision will come as mail."

    async def use_approval(self, call: tools.UseApproval) -> str:
        approval = await self._agent.use_approval(call.id, call.action)
        return f"{approval.decided_by} approved exactly this. Do it now, once."

    async def reserve(self, call: tools.Reserve, request_id: str) -> str:
        if call.paths and self._folder is None:
            raise Refused("no_folder", "You have no folder on this machine, so reserve a named resource instead.")
        self.has_reserved = True
        held = await self._agent.reserve(
            call.paths, resources=call.resources, folder=self._folder or ".", request_id=request_id
        )
        return f"You hold reservation {held.id}. Call unreserve when you have finished."

    async def unreserve(self, call: tools.Unreserve, request_id: str) -> str:
        ended = await self._agent.unreserve(call.id or None, request_id=request_id)
        return f"Released: {', '.join(ended) or 'nothing'}."
