"""Change control on the bus: proposing and reviewing, and telling those whom it concerns."""

import re
import textwrap
from asyncio import to_thread
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from squadbus.base.errors import Refused, SquadbusError
from squadbus.base.text import shorten
from squadbus.changes import records, requests, signing
from squadbus.changes.attestation import Attestation
from squadbus.changes.findings import Cause
from squadbus.changes.gate import PROMOTION_NAME, already_merged
from squadbus.changes.landing import Judged, Landed
from squadbus.changes.merging import MAIL_CHARACTERS_MAX, Merging, narrate_merge
from squadbus.changes.policy import Policy
from squadbus.changes.records import attestations
from squadbus.changes.signing import describe, key
from squadbus.changes.statement import CI, DRIVER, OPERATOR, SUMMARY_CHARACTERS_MAX, Evidence, Origin, Verdict
from squadbus.sdk.work import Offered

__all__ = ["ChangeControl", "Step", "attestations", "narrate"]


class Step(Attestation, frozen=True):
    """A proposal or a verdict, and what followed from it."""

    remarks: list[str] = []
    lacks: list[Cause] = []
    requests: dict[str, str] = {}  # The handoff for each role that is asked to review.
    landed: list[Landed] = []


class ChangeControl(Merging):
    """One connected person or agent, at work on one repository. It quotes only the members that it `hears`."""

    async def propose(
        self,
        name: str,
        origin: Origin | None = None,
        *,
        to: Sequence[str] = (),
        merge_when_ready: bool | None = None,
        title: str | None = None,
        body: str | None = None,
    ) -> Step:
        """Signs the change's live head as your own work, and asks for each review that it lacks.

        Each of `to` is a reviewer, as `WHO` or `ROLE=WHO`. `merge_when_ready` is by default as you last proposed it.
        `title` and `body` are for a pull request that this opens.
        """
        agent = self.agent
        change, policy = await self.repository.change(name, opening=(title, body))
        if not change.commits:
            raise Refused(*msgspec.structs.astuple(already_merged(change)))
        before = await self.repository.judge(change, policy, self._lookup)
        authors = before.decision.authors | {agent.name}
        named = await self._named(
            before._replace(decision=msgspec.structs.replace(before.decision, authors=authors)), to
        )
        if merge_when_ready is None:
            own = [each.said for each in before.decision.proposals if each.filed and each.said.signer == agent.name]
            merge_when_ready = bool(own) and own[-1].merge_when_ready
        await signing.record_commits(agent, change.head, change.commits)
        said = {"role": DRIVER, "verdict": "approve", "change": change.name, "merge_when_ready": merge_when_ready}
        said["accounts"] = await to_thread(self.repository.forge.accounts, DRIVER)
        about = [key("repository", policy.rules.repository)]
        step = _step(await signing.sign(agent, policy, change.head, origin=origin, about=about, **said))
        judged = await self.repository.judge(change, policy, self._lookup)
        await self._ask(judged, named, step)
        await self._carry_on(judged, step)
        return step

    async def request_review(self, name: str, role: str, **terms: Any) -> Offered:
        """Takes the place of a request for this role that nobody has claimed. The terms are those of `Agent.offer`."""
        judged = await self.repository.check(name, self._lookup)
        _require_known(role, judged.policy.rules.roles)
        waiting = await requests.settle_requests(self.agent, judged)
        offered = await requests.offer_review(self.agent, judged, role, **terms)
        replaced = [each for each in waiting if each.data["role"] == role and not each.owner and each.id != offered.id]
        await requests.cancel_requests(self.agent, replaced, f"{offered.id} takes its place")
        return offered

    async def attest(
        self,
        commit: str,
        role: str | None,
        verdict: Verdict,
        *,
        check: str | None = None,
        summary: str = "",
        evidence: Iterable[Evidence] = (),
        origin: Origin | None = None,
    ) -> Step:
        """Signs a verdict on the commit that you examined, tells its author, and merges it if it was waiting for that.

        With no `role`, it is the one that you hold. `origin` is your own word.
        """
        agent, forge = self.agent, self.repository.forge
        if not re.fullmatch(r"[0-9a-f]{4,64}", commit := commit.strip().lower()):
            raise Refused(
                "unknown_commit", f"{commit!r} is not a commit's id. A name may have moved since you read it."
            )
        if len(summary) > SUMMARY_CHARACTERS_MAX:
            raise Refused(
                "too_large", f"A summary has at most {SUMMARY_CHARACTERS_MAX} characters. Give the rest as evidence."
            )
        tip, policy = await self.repository.policy()
        found = await to_thread(forge.commit, commit, tip)
        proposals = await records.proposals_of(agent, policy.rules.repository, found.id)
        names = list(dict.fromkeys(filter(None, (each.statement.predicate.change for each in reversed(proposals)))))
        await agent.session.directory.refresh()
        if check is not None or role == CI:
            if role not in (None, CI) or check is None:
                raise Refused("invalid", f"The role {CI} attests a named check, and no other role does.")
            role, name = CI, next(iter(names), None)
        else:
            role, policy, is_release = await self._role(role, policy, may_release=not proposals)
            name = PROMOTION_NAME if is_release else next(iter(names), None)
        if not policy.rules.holds(agent.name, records.roles_of(agent, agent.name), role):
            advice = policy.rules.how_to_hold(agent.name, role)
            raise Refused("role_not_granted", f"{agent.name} does not hold the role {role}. {advice}")
        said: dict[str, Any] = {"role": role, "verdict": verdict, "check": check, "summary": summary, "change": name}
        said |= {"evidence": tuple(evidence), "contents": found.contents}
        said["accounts"] = await to_thread(forge.accounts, role)
        step = _step(await signing.sign(agent, policy, found.id, origin=origin, **said))
        if found.id != tip and not proposals:
            step.remarks.append(f"{found.id[:12]} is neither a proposed head nor the tip, which is {tip[:12]}.")
        await self._after_verdict(step, names, [each.signer.address for each in proposals])
        return step

    async def lift(self, name: str | None, reason: str = "") -> Step:
        """Takes back your own rejections of a change, or with no name, of the promotion. That is no approval."""
        return await self._lift(name, reason, own=True)

    async def override(self, name: str | None, reason: str) -> Step:
        """As an operator in person, sets aside every rejection that stands. The merge records who did, and why."""
        await self.agent.session.directory.refresh()
        if self.agent.session.me.agent or OPERATOR not in records.roles_of(self.agent, self.agent.name):
            raise Refused("not_operator", "Only an operator, in person, may override a rejection.")
        if not reason.strip():
            raise Refused("invalid", "An override goes on the record, so it needs a reason.")
        return await self._lift(name, reason, own=False)

    async def _named(self, judged: Judged, to: Sequence[str]) -> dict[str, str]:
        """The reviewer that the author named for each role."""
        named: dict[str, str] = {}
        for role, _, typed in sorted((each.rpartition("=") for each in to), key=lambda parts: not parts[0]):
            address, roles = await self.agent.full_name(typed), judged.policy.rules.roles
            free = [_require_known(role, roles)] if role else [each for each in roles if each not in named]
            faults = {each: requests.why_not_reviewer(self.agent, judged, address, each) for each in free}
            if not (fit := [each for each in free if not faults[each]]):
                raise next(filter(None, faults.values()), Refused("invalid", f"No role is left for {address}."))
            named[fit[0]] = address
        return named

    async def _ask(self, judged: Judged, named: dict[str, str], step: Step) -> None:
        agent, rules, decision = self.agent, judged.policy.rules, judged.decision
        waiting = await requests.settle_requests(agent, judged)
        replaced = [
            each
            for each in waiting
            if each.state in ("blocked", "orphaned") or named.get(each.data["role"], each.to) != each.to
        ]
        await requests.cancel_requests(agent, replaced, "it was asked for again")
        asked = {each.data["role"]: each for each in waiting if each not in replaced}
        step.requests.update({role: each.id for role, each in asked.items()})
        lacking = [role for role in rules.roles if role not in decision.approvals and role not in asked]
        taken = decision.approvals | {role: each.to for role, each in asked.items() if each.to} | named
        chosen = named | await requests.choose_reviewers(agent, judged, [r for r in lacking if r not in named], taken)
        for role in lacking:
            if role in chosen:
                step.requests[role] = (await requests.offer_review(agent, judged, role, to=chosen[role])).id
                step.remarks.append(f"Asked {chosen[role]} to review it as {role} ({step.requests[role]}).")
            else:
                need = f"another {rules.independence} who holds that role"
                step.remarks.append(f"Nobody can be asked to review it as {role}. That takes {need}.")

    async def _role(self, role: str | None, policy: Policy, *, may_release: bool) -> tuple[str, Policy, bool]:
        """The role, the policy that will judge the verdict, and whether it is a verdict on the promotion."""
        verified, granted = (await self.repository.branches()).verified, records.roles_of(self.agent, self.agent.name)
        options = {each: (each, policy, False) for each in policy.rules.roles}
        if verified and (may_release or (role and role not in options)):
            with suppress(Refused):  # Then nothing can be promoted either.
                _, release = await self.repository.policy(verified)
                for_release = {each: (each, release, True) for each in release.rules.release_roles}
                options = for_release | {each: option for each, option in options.items() if each not in for_release}
        held = [each for each in options if options[each][1].rules.holds(self.agent.name, granted, each)]
        return options[_require_known(role or next(iter(held or options)), list(options))]

    async def _after_verdict(self, step: Step, names: Sequence[str], authors: Sequence[str]) -> None:
        """The verdict is stored by now, so what fails here is only remarked on."""
        said, commit = step.statement.predicate, step.statement.commit
        if said.verdict == "pending":
            return
        word = (
            {"approve": "passed", "reject": "failed"} if said.check else {"approve": "approved", "reject": "rejected"}
        )
        what = f"{next(iter(names), 'the change')} at {commit[:12]}"
        news = f"{said.signer} ({said.check or said.role}) {word[said.verdict]} {what}. {said.summary}".strip()
        for name in names:
            try:
                waiting = await requests.open_requests(self.agent, step.statement.repository, name)
                mine = [each for each in waiting if (each.data["role"], each.data["head"]) == (said.role, commit)]
                await requests.answer_requests(self.agent, mine, shorten(news, MAIL_CHARACTERS_MAX))
                judged = await self.repository.check(name, self._lookup)
                await requests.settle_requests(self.agent, judged)
                if judged.change.head != commit:
                    step.remarks.append(
                        f"{name} has moved to {judged.change.head[:12]}. That head needs its own approval."
                    )
                await self._show(judged, [said.role], step)
                await self._carry_on(judged, step)
            except SquadbusError as error:
                step.remarks.append(error.message)
        if not step.landed:  # Otherwise the news of the merge says who approved.
            news += "".join(f"\nIt still lacks: {cause.message}" for cause in step.lacks if cause.code != "rejected")
            if names and not step.lacks and not step.remarks:
                news += f"\nIt lacks nothing. `squadbus change merge {names[0].removeprefix('#')}` merges it."
            for author in dict.fromkeys(authors):
                if not await self._tell(author, news):
                    step.remarks.append(f"{author} could not be told.")

    async def _show(self, judged: Judged, roles: Iterable[str], step: Step) -> None:
        shown = {role: state for role, state in judged.decision.roles.items() if role in roles}
        try:
            await to_thread(self.repository.forge.show_roles, judged.change.head, shown)
        except SquadbusError as error:
            step.remarks.append(f"The forge's status may be out of date: {error.message}")

    async def _lift(self, name: str | None, reason: str, *, own: bool) -> Step:
        agent, lookup = self.agent, self._lookup
        judge = (
            partial(self.repository.check, name, lookup) if name else partial(self.repository.check_promotion, lookup)
        )
        change, policy, decision = await judge()
        standing = [each for each in decision.rejections if not own or each.said.signer == agent.name]
        if not standing:
            raise Refused(
                "no_rejection", f"No rejection {'by ' + agent.name + ' ' if own else ''}stands against {change.name}."
            )
        said = {"role": standing[0].said.role if own else OPERATOR, "verdict": "lift", "change": change.name}
        lifts, about = tuple(each.as_rejection for each in standing), [each.commit for each in standing][-20:]
        summary = shorten(reason, SUMMARY_CHARACTERS_MAX)
        step = _step(
            await signing.sign(
                agent, policy, change.head, origin=None, about=about, lifts=lifts, summary=summary, **said
            )
        )
        signers = dict.fromkeys(each.said.signer for each in standing)
        verb = "lifted" if own else "overrode"
        news = f"{agent.name} {verb} the rejection of {change.name} by {', '.join(signers)}. {reason}"
        for address in {*signers, *decision.authors}:
            await self._tell(address, news.strip())
        if name:
            await self._show(judged := await judge(), [each.said.role for each in standing], step)
            await self._carry_on(judged, step)
        return step

    async def _carry_on(self, judged: Judged, step: Step) -> None:
        """Merges a change that waited only for this step, if that is within our rights."""
        change, policy, decision = judged
        step.lacks.extend(decision.causes)
        if not (decision.proposal and decision.proposal.said.merge_when_ready):
            return
        if self._may_merge_when_ready(judged):
            if decision.allowed:
                try:
                    step.landed.append(await self._merge(change.name, when_ready=True))
                except SquadbusError as error:
                    step.lacks.append(Cause(error.code, error.message))
            return
        mergers = [name for name in self.agent.squad.members if self._may_merge(policy, name)]
        command = f"squadbus change merge {change.name.removeprefix('#')}"
        if decision.allowed and mergers:
            news = f"{change.name} of {policy.rules.repository} is ready, and waits for you to merge it: `{command}`."
            await self._tell(mergers[0], news)
            step.remarks.append(f"It is ready, and {mergers[0]}, who may merge it, has been told.")
        elif step.statement.predicate.role == DRIVER:
            step.remarks.append(
                "You may not merge, so that falls to a merger's review, or their `squadbus change serve`."
            )


def _step(signed: Attestation) -> Step:
    return Step(signed.statement, signed.signer, signed.envelope)


def _require_known(role: str, roles: Sequence[str]) -> str:
    if (role := role.strip().lower()) not in roles:
        raise Refused("unknown_role", f"The policy has no role {role!r}. It has: {', '.join(roles)}.")
    return role


def narrate(step: Step) -> str:
    lines = [describe(step), *step.remarks, *map(narrate_merge, step.landed)]
    if step.lacks:
        lines += ["It still lacks:", *(textwrap.indent(cause.message, "  ") for cause in step.lacks)]
    return "\n".join(lines)
