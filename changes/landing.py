"""Gathers the live facts, asks the gate, and acts on exactly the commit that it judged."""

import time
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.changes.checks import CleanCheckout
from squadbus.changes.findings import Authorship, Cause, Decision, Findings, Signed
from squadbus.changes.forge import USUAL_TRUNKS, Change, Forge, Prepared, RequiredCheck, moved
from squadbus.changes.gate import GateClosed, judge_merge, judge_promotion, promotion_of
from squadbus.changes.policy import INTEGRATION, POLICY_PATH, VERIFIED, Policy, parse_policy
from squadbus.changes.signing import Landed
from squadbus.changes.trees import with_trailers

__all__ = ["GateClosed", "Judged", "Landed", "Repository"]

RECHECKS_MAX = 3

# Every record about a change, or why one is unreadable.
Lookup = Callable[[Policy, Change], Awaitable[Sequence[Signed | Cause | Authorship]]]
# Hears of each check that the gate ran: the commit, the check, its output if it failed, and a merge's base and head.
Report = Callable[[Policy, str, str, str | None, tuple[str, str] | None], Awaitable[object]]
# Refuses if the caller may not land this.
Permit = Callable[["Judged"], Awaitable[None]]


class Branches(NamedTuple):
    integration: str
    verified: str | None


class Snapshot(NamedTuple):
    """What many changes can be judged against. It is for listing them: a merge reads everything afresh."""

    tips: dict[str, str]
    policy: Policy
    required: list[RequiredCheck]


class Judged(NamedTuple):
    change: Change
    policy: Policy
    decision: Decision

    def require_allowed(self) -> None:
        if not self.decision.allowed:
            raise GateClosed(self.decision)


async def _nothing(*_: object) -> None:
    pass


class Repository:
    """Changes land on `integration`, which promotion copies to `verified`. By default the policy names both."""

    def __init__(self, forge: Forge, integration: str | None = None, verified: str | None = None) -> None:
        self.forge = forge
        self._integration, self._verified = integration, verified
        self._branches: Branches | None = None

    async def branches(self) -> Branches:
        if self._branches is None:
            found = Branches(self._integration, VERIFIED) if self._integration else await self._discover()
            verified = self._verified or found.verified
            self._branches = Branches(found.integration, None if verified == found.integration else verified)
        return self._branches

    async def policy(self, branch: str | None = None) -> tuple[str, Policy]:
        """The branch's tip, and the policy at that very commit. By default, of the branch that changes land on."""
        branch = branch or (await self.branches()).integration
        tip = await to_thread(self.forge.tip, branch)
        return tip, await self._policy_at(tip, branch)

    async def change(self, name: str, *, opening: tuple[str | None, str | None] | None = None) -> tuple[Change, Policy]:
        """The change's live head, and the policy of the base. The change's own copy is never read.

        `opening` is the title and body for a pull request, in case it has none yet.
        """
        base = await self.base_of(name)
        if opening:
            change = await to_thread(self.forge.open_change, name, base, *opening)
        else:
            change = await to_thread(self.forge.change, name, base)
        return change, await self._policy_at(change.base_tip, change.base)

    async def base_of(self, name: str) -> str:
        if name in (branches := await self.branches()):
            raise Refused("protected_branch", f"{name} is a protected branch, not a change. Branch off it first.")
        return branches.integration

    async def check(self, name: str, lookup: Lookup, *, publish: bool = False, rerun: bool = False) -> Judged:
        judged = await self.judge(*await self.change(name), lookup, rerun=rerun)
        if publish:
            await to_thread(self.forge.show_roles, judged.change.head, judged.decision.roles)
        return judged

    async def judge(self, change: Change, policy: Policy, lookup: Lookup, *, rerun: bool = False) -> Judged:
        findings = await self._findings(change, policy, lookup)
        return Judged(change, policy, judge_merge(change, policy, findings, time.time(), rerun=rerun))

    async def snapshot(self, names: Collection[str]) -> Snapshot:
        base = (await self.branches()).integration
        tips = await to_thread(self.forge.tips, base, names)
        policy = await self._policy_at(tips[base], base)
        return Snapshot(tips, policy, await to_thread(self.forge.required_checks, base))

    async def check_against(self, snapshot: Snapshot, name: str, lookup: Lookup) -> Judged:
        tips, policy, required = snapshot
        change = await to_thread(self.forge.change, name, await self.base_of(name), tips)
        findings = await self._findings(change, policy, lookup, required)
        return Judged(change, policy, judge_merge(change, policy, findings, time.time()))

    async def check_promotion(self, lookup: Lookup) -> Judged:
        """The tip is what is on trial here, so the policy and the required checks are those of the verified branch."""
        integration, verified = await self.branches()
        if verified is None:
            advice = "To promote it to another, set `promote_to` in the policy."
            raise Refused("no_promotion", f"Changes land straight on {integration}. {advice}")
        previous, policy = await self.policy(verified)
        change = replace(promotion_of(await to_thread(self.forge.tip, integration)), base=verified, base_tip=previous)
        findings = await self._findings(change, policy, lookup)
        return Judged(change, policy, judge_promotion(change.head, policy, findings, time.time()))

    async def run_checks(self, judged: Judged, report: Report = _nothing) -> Prepared | None:
        """Runs the policy's commands on the result of merging, and refuses if one fails."""
        change, policy, decision = judged
        if not decision.to_run:
            return None
        prepared = await to_thread(self.forge.prepare, change, *_commit_for(judged))
        await _run(decision.to_run, policy, prepared, report, (change.base_tip, change.head))
        return prepared

    async def merge(self, name: str, lookup: Lookup, permit: Permit = _nothing, report: Report = _nothing) -> Landed:
        async def allowed() -> Judged:
            judged = await self.check(name, lookup, rerun=True)
            await permit(judged)
            await to_thread(self.forge.show_roles, judged.change.head, judged.decision.roles)
            judged.require_allowed()
            return judged

        judged = await allowed()
        for _ in range(RECHECKS_MAX):
            if not (prepared := await self.run_checks(judged, report)):
                break
            # Checks take time. Meanwhile a reviewer may have objected, or another change may have landed.
            checked, judged = judged, await allowed()
            if _landing(judged) == _landing(checked):
                break
        else:
            raise moved("base_moved", checked.change.base, checked.change.base_tip)
        commit = await to_thread(self.forge.merge, judged.change, *_commit_for(judged), prepared)
        return replace(_landing(judged), commit=commit)

    async def promote(self, lookup: Lookup, permit: Permit = _nothing, report: Report = _nothing) -> Landed:
        change, policy, decision = judged = await self.check_promotion(lookup)
        await permit(judged)
        if change.head != change.base_tip:
            judged.require_allowed()
            if decision.to_run:
                await _run(decision.to_run, policy, await to_thread(self.forge.fetch, change.head), report, None)
                findings = await self._findings(change, policy, lookup)
                again = Judged(change, policy, judge_promotion(change.head, policy, findings, time.time()))
                await permit(again)
                again.require_allowed()
            await to_thread(self.forge.advance, change.base, change.base_tip, change.head)
        return replace(_landing(judged), commit=change.head, change=None)

    async def _discover(self) -> Branches:
        """From the policy on the default branch, which nobody can replace just by pushing a new branch."""
        fault = None
        default = await to_thread(self.forge.default_branch)
        for branch in dict.fromkeys(filter(None, (self._verified, default, *USUAL_TRUNKS, INTEGRATION))):
            try:
                rules = (await self.policy(branch))[1].rules
            except Refused as refusal:
                if refusal.code not in ("unknown_branch", "policy_missing", "policy_malformed"):
                    raise
                if fault is None or (fault.code == "unknown_branch" and refusal.code != fault.code):
                    fault = refusal
                continue
            if fault and fault.code == "policy_malformed" and branch != INTEGRATION:
                continue
            return Branches(rules.branch or INTEGRATION, rules.promote_to or (None if rules.branch else VERIFIED))
        assert fault is not None
        raise fault

    async def _policy_at(self, commit: str, branch: str) -> Policy:
        return parse_policy(await to_thread(self.forge.read, commit, POLICY_PATH), branch)

    async def _findings(
        self, change: Change, policy: Policy, lookup: Lookup, required: list[RequiredCheck] | None = None
    ) -> Findings:
        records = await lookup(policy, change)
        if required is None:
            required = await to_thread(self.forge.required_checks, change.base)
        named = [RequiredCheck(name) for name in policy.rules.checks if name not in policy.rules.commands]
        return Findings(
            signed=[record for record in records if isinstance(record, Signed)],
            unreadable=[record for record in records if isinstance(record, Cause)],
            checks=await to_thread(self.forge.checks, change.head, [*named, *required]),
            required_checks=required,
            authors=[record for record in records if isinstance(record, Authorship)],
        )


def _landing(judged: Judged) -> Landed:
    """The record, but for the new commit."""
    change, (rules, _), decision = judged
    where = rules.repository, change.base, change.base_tip, "", change.head
    return Landed(*where, decision.approvals, rules.independence, change.name, decision.to_run, decision.overrides)


def _commit_for(judged: Judged) -> tuple[str, bool]:
    """Its message, and whether it is squashed."""
    change, policy, _ = judged
    squash = policy.rules.merge_method == "squash"
    message = (squash and change.description.strip()) or f"Merge {change.name} into {change.base}"
    return with_trailers(message, _landing(judged).trailers(policy)), squash


async def _run(
    checks: Iterable[str], policy: Policy, prepared: Prepared, report: Report, merges: tuple[str, str] | None
) -> None:
    rules = policy.rules
    for name in checks:
        check = CleanCheckout(prepared.repository, rules.commands[name], seconds=rules.check_minutes * 60)
        failure = await check(prepared.commit)
        await report(policy, prepared.commit, name, failure, merges)
        if failure is not None:
            where = "the merged tree" if merges else prepared.commit[:12]
            raise Refused("check_failed", f"check {name}: failed on {where}.\n{failure}")
