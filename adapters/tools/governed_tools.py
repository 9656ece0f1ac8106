"""The tools for an agent's part in governed work: checking, dispatching, approvals and reservations."""

from collections.abc import Collection

from squadbus.adapters.tools import definitions as tools
from squadbus.adapters.tools.sender_filter import SenderFilter
from squadbus.adapters.tools.workspace import Workspace
from squadbus.base.errors import Refused
from squadbus.sdk.agent import Agent
from squadbus.sdk.reserving import ReservationHandle


class GovernedTools:
    def __init__(self, agent: Agent, sender_filter: SenderFilter, workspace: Workspace) -> None:
        self._agent, self._filter, self._workspace = agent, sender_filter, workspace
        self._reservations: dict[str, ReservationHandle] = {}

    async def adopt(self) -> None:
        """Goes on renewing what this agent reserved before a restart."""
        self._reservations = {held.id: held for held in await self._agent.held_reservations()}

    def take_losses(self, owned: Collection[str]) -> str | None:
        """Word of each reservation that is lost, given once. One that ended with its tasks is no loss."""
        ended = {id: held.reservation.handoffs for id, held in self._reservations.items() if held.loss}
        lost = [id for id, tasks in ended.items() if not tasks or any(task in owned for task in tasks)]
        self._forget(list(ended))
        return f"You no longer hold reservation {', '.join(lost)}. Reserve again before you go on." if lost else None

    async def check_work(self, call: tools.CheckWork, request_id: str) -> str:
        changes = not (call.accept or call.final)
        if changes and not call.reason:
            raise Refused("invalid", "Give `reason`, saying what its owner should change.")
        moved = await self._agent.check(
            call.id, accept=call.accept, reason=call.reason, changes=changes, request_id=request_id
        )
        return f"{moved.id} has gone back for changes." if changes else f"{moved.id} is {moved.state}."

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
        folder = self._workspace.require_folder() if call.paths else "."
        try:
            held = await self._agent.reserve(
                call.paths, resources=call.resources, folder=folder, with_claims=True, request_id=request_id
            )
        except Refused as refusal:
            holder = refusal.message.partition(" ")[0]
            if refusal.code == "reserved" and self._filter.obstacle(holder):  # The hub quotes the holder's reason.
                raise Refused("reserved", f"{holder} holds some of that. Work elsewhere, or wait.") from None
            raise
        self._reservations[held.id] = held
        ending = "It ends with your task." if held.reservation.handoffs else "Call unreserve when you have finished."
        return f"You hold reservation {held.id}. {ending}"

    async def unreserve(self, call: tools.Unreserve, request_id: str) -> str:
        ended = await self._agent.unreserve(call.id or None, request_id=request_id)
        self._forget(ended)
        return f"Released: {', '.join(ended) or 'nothing'}."

    def _forget(self, ids: list[str]) -> None:
        self._reservations = {id: held for id, held in self._reservations.items() if id not in ids}
