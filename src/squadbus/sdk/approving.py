"""Approvals, and limits on members."""

import asyncio
import math
from typing import Any

from squadbus.base.errors import Refused, TimedOut
from squadbus.control import governance_actions as actions
from squadbus.control.rows import Approval, ApprovalKind, Policy
from squadbus.sdk.client import Client

_STOPPED_WAITING = "its asker stopped waiting"
_PAUSE_HEARD_SECONDS = 1.0  # the hub may refuse for a pause a moment before word of it comes


class Approving(Client):
    async def request_approval(
        self,
        deed: str,
        details: Any = None,
        *,
        seconds: float = 3600,
        kind: ApprovalKind = "action",
        request_id: str | None = None,
        cause: str | None = None,
    ) -> Approval:
        """Asks for permission to do exactly this. The decision comes as a notice, or from `decision`.

        An operator decides an "action". This agent's own person decides a "permission" or a "sender".
        """
        return await self.do(actions.RequestApproval(deed, details, seconds, kind), request_id=request_id, cause=cause)

    async def decision(self, id: str, timeout: float | None = None) -> Approval:
        """Waits until an approval is no longer pending, also while the hub is away."""
        approval = await self.do(actions.ShowApproval(id), wait=math.inf if timeout is None else timeout)
        if approval.state == "pending":
            raise TimedOut("no_decision", f"Nobody has decided {id} yet. Wait again.")
        return approval

    async def seek_approval(
        self,
        deed: str,
        details: Any = None,
        *,
        seconds: float = 3600,
        kind: ApprovalKind = "action",
        cause: str | None = None,
    ) -> Approval:
        """Asks, waits for the decision through any outage or pause, and spends it. Act only if the result is `granted`.

        Cancelling the call withdraws the request.
        """
        while True:
            approval = await self.do(actions.RequestApproval(deed, details, seconds, kind), wait=math.inf, cause=cause)
            try:
                if answer := await self._spend(approval.id, deed, details):
                    return answer
            except asyncio.CancelledError:
                self.caller.start(actions.WithdrawApproval(approval.id, _STOPPED_WAITING), tidying=True)
                raise

    async def _spend(self, id: str, deed: str, details: Any) -> Approval | None:
        """None if another who asked the same has spent or withdrawn it."""
        while (approval := await self.decision(id)).state == "approved":
            try:
                return await self.do(actions.UseApproval(id, deed, details), wait=math.inf)
            except Refused as refusal:
                if refusal.code == "paused":
                    await self.squad_change(_PAUSE_HEARD_SECONDS)
                    await self.checkpoint()
                elif not refusal.code.startswith("approval_"):
                    raise
        is_spent = approval.state == "used" and approval.kind != "sender" and not approval.lasting
        return None if is_spent or approval.reason == _STOPPED_WAITING else approval

    async def use_approval(self, id: str, deed: str, details: Any = None, *, request_id: str | None = None) -> Approval:
        """Call it just before acting, and act only if it returns."""
        return await self.do(actions.UseApproval(id, deed, details), request_id=request_id)

    async def withdraw_approval(self, id: str, reason: str = "", *, request_id: str | None = None) -> Approval:
        return await self.do(actions.WithdrawApproval(id, reason), request_id=request_id)

    async def approvals(self) -> list[Approval]:
        """Those that are pending or unused, oldest first. Other members' personal ones are left out."""
        found = [one async for one in self._every(actions.ListApprovals(), lambda one: one.id)]
        return sorted(found, key=lambda approval: approval.asked_at)

    async def approve(
        self, id: str, *, digest: str | None = None, lasting: bool = False, request_id: str | None = None
    ) -> Approval:
        """With `lasting`, a personal approval holds for the rest of its asker's run."""
        return await self.do(actions.Approve(id, digest, lasting), request_id=request_id)

    async def deny(self, id: str, reason: str = "", *, request_id: str | None = None) -> Approval:
        return await self.do(actions.Deny(id, reason), request_id=request_id)

    async def set_policy(
        self,
        member: str,
        *,
        claims: int | None = None,
        rate: int | None = None,
        spend: float | None = None,
        clear: bool = False,
        reset_spent: bool = False,
    ) -> Policy:
        """Limits that are left out stay as they are, unless `clear` removes them."""
        return await self.do(actions.SetPolicy(member, claims, rate, spend, clear, reset_spent))

    async def policies(self) -> list[Policy]:
        return await self.do(actions.ListPolicies())

    async def report_spend(self, dollars: float, *, request_id: str | None = None) -> Policy:
        """Adds what was spent since the last report."""
        return await self.do(actions.ReportSpend(dollars), request_id=request_id)
