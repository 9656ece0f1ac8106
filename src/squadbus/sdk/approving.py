"""Approvals, and limits on members."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from squadbus.base.errors import TimedOut
from squadbus.control import governance_actions as actions
from squadbus.control.rows import Approval, Policy
from squadbus.sdk.client import Client

T = TypeVar("T")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 1.0


async def look_until(look: Callable[[], Awaitable[T]], settled: Callable[[T], bool], timeout: float | None) -> T:
    """Looks less and less often, and returns the last that it saw."""
    clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE_SECONDS
    deadline = float("inf") if timeout is None else clock() + timeout
    while not settled(seen := await look()) and clock() < deadline:
        await asyncio.sleep(min(pause, deadline - clock()))
        pause = min(pause * 1.3, _LONGEST_PAUSE_SECONDS)
    return seen


class Approving(Client):
    async def request_approval(
        self, deed: str, details: Any = None, *, seconds: float = 3600, **options: Any
    ) -> Approval:
        """Asks the operators for leave to do exactly this. The decision comes as a notice, or from `decision`."""
        return await self.do(actions.RequestApproval(deed, details, seconds), **options)

    async def decision(self, id: str, timeout: float | None = None) -> Approval:
        """Waits until an approval is no longer pending."""
        approval = await look_until(
            lambda: self.do(actions.ShowApproval(id)), lambda seen: seen.state != "pending", timeout
        )
        if approval.state == "pending":
            raise TimedOut("no_decision", f"No operator has decided {id} yet. Wait again.")
        return approval

    async def use_approval(self, id: str, deed: str, details: Any = None, **options: Any) -> Approval:
        """Call it just before acting, and act only if it returns."""
        return await self.do(actions.UseApproval(id, deed, details), **options)

    async def approvals(self) -> list[Approval]:
        """Those that are pending or unused, oldest first."""
        found: list[Approval] = []
        while page := await self.do(actions.ListApprovals(found[-1].id if found else None)):
            found += page
        return sorted(found, key=lambda approval: approval.asked_at)

    async def approve(self, id: str, *, digest: str | None = None, **options: Any) -> Approval:
        return await self.do(actions.Approve(id, digest), **options)

    async def deny(self, id: str, reason: str = "", **options: Any) -> Approval:
        return await self.do(actions.Deny(id, reason), **options)

    async def set_policy(self, member: str, **limits: Any) -> Policy:
        """The limits are `claims`, `rate` and `spend`; `clear` and `reset_spent` start afresh."""
        return await self.do(actions.SetPolicy(member, **limits))

    async def policies(self) -> list[Policy]:
        return await self.do(actions.ListPolicies())

    async def report_spend(self, dollars: float, **options: Any) -> Policy:
        """Adds what was spent since the last report."""
        return await self.do(actions.ReportSpend(dollars), **options)
