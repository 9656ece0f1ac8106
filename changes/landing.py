"""Gathers the live facts, asks the gate, and acts on exactly the commit that it judged."""

import time
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from squadbus.base.errors import Refused
from squadbus.changes.findings import Cause, Decision, Findings, Signed
from squadbus.changes.forge import Change, Forge
from squadbus.changes.gate import judge_merge, judge_promotion
from squadbus.changes.policy import POLICY_PATH, Policy, parse_policy

INTEGRATION = "integration"
VERIFIED = "main"

# Given a repository, commits and perhaps a change's name: every record about them, or why one is unreadable.
Lookup = Callable[[str, Sequence[str], str | None], Awaitable[Sequence[Signed | Cause]]]


class GateClosed(Refused):
    """`code` is the first cause's, and `message` lists them all."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.causes[0].code, "\n".join(cause.message for cause in decision.causes))
        self.decision = decision


class Landed(msgspec.Struct, frozen=True):
    repository: str
    branch: str
    previous: str
    commit: str
    head: str
    approvals: dict[str, str]


class Repository(msgspec.Struct, frozen=True):
    forge: Forge
    integration: str = INTEGRATION
    verified: str = VERIFIED

    async def policy(self, branch: str) -> tuple[str, Policy]:
        """The branch's tip, and the policy at that very commit."""
        tip = await to_thread(self.forge.tip, branch)
        return tip, await self._policy_at(tip, branch)

    async def change(self, name: str) -> tuple[Change, Policy]:
        """The change's live head, and the policy of the base. The change's own copy is never read."""
        change = await to_thread(self.forge.change, name, self.integration)
        return change, await self._policy_at(change.base_tip, change.base)

    async def check(self, name: str, lookup: Lookup, *, publish: bool = False) -> tuple[Change, Policy, Decision]:
        if name in (self.integration, self.verified):
            raise Refused("protected_branch", f"{name} is a protected branch, not a change. Branch off it first.")
        change, policy = await self.change(name)
        records = await lookup(policy.rules.repository, list({change.head, *change.commits}), change.name)
        decision = judge_merge(change, policy, await self._findings(records, change.head, change.base), time.time())
        if publish:
            await to_thread(self.forge.show_roles, change.head, decision.roles)
        return change, policy, decision

    async def merge(self, name: str, lookup: Lookup) -> Landed:
        change, policy, decision = await self.check(name, lookup, publish=True)
        if not decision.allowed:
            raise GateClosed(decision)
        trailers = [f"Approved-by: {signer} ({role})" for role, signer in decision.approvals.items()]
        trailers += [f"Reviewed-head: {change.head}", f"Policy-sha256: {policy.digest}"]
        message = f"Merge {change.name} into {change.base}\n\n" + "\n".join(trailers)
        commit = await to_thread(self.forge.merge, change, message)
        return Landed(policy.rules.repository, change.base, change.base_tip, commit, change.head, decision.approvals)

    async def promote(self, lookup: Lookup) -> Landed:
        """The tip is what is on trial here, so the required checks are those of the verified branch."""
        previous, policy = await self.policy(self.verified)
        tip = await to_thread(self.forge.tip, self.integration)
        if tip != previous:
            records = await lookup(policy.rules.repository, [tip], None)
            decision = judge_promotion(tip, policy, await self._findings(records, tip, self.verified), time.time())
            if not decision.allowed:
                raise GateClosed(decision)
            await to_thread(self.forge.advance, self.verified, previous, tip)
        return Landed(policy.rules.repository, self.verified, previous, tip, tip, {})

    async def _policy_at(self, commit: str, branch: str) -> Policy:
        return parse_policy(await to_thread(self.forge.read, commit, POLICY_PATH), branch)

    async def _findings(self, records: Sequence[Signed | Cause], commit: str, branch: str) -> Findings:
        return Findings(
            signed=[record for record in records if isinstance(record, Signed)],
            unreadable=[record for record in records if isinstance(record, Cause)],
            checks=await to_thread(self.forge.checks, commit),
            required_checks=await to_thread(self.forge.required_checks, branch),
        )
