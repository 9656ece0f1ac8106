"""Merging and promoting on the bus: who may, which changes wait, and telling their authors."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

import msgspec

from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.bus.wire.history import Search
from squadbus.changes import records, requests, signing
from squadbus.changes.findings import Cause, Decision
from squadbus.changes.landing import Judged, Landed, Repository
from squadbus.changes.policy import POLICY_PATH, Policy
from squadbus.changes.signing import key
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent

_GONE = ("already_merged", "change_closed", "unknown_branch", "unknown_change")
MAIL_CHARACTERS_MAX = 4000


class OpenChange(msgspec.Struct, frozen=True):
    name: str
    head: str
    author: str
    merge_when_ready: bool
    approvals: dict[str, str]
    lacks: list[Cause]
    checks_to_run: tuple[str, ...] = ()

    @property
    def waits_to_merge(self) -> bool:
        return self.merge_when_ready and not self.lacks


class Merging:
    def __init__(self, agent: Agent, repository: Repository, hears: Callable[[str], bool] = lambda _: True) -> None:
        self.agent, self.repository, self.hears = agent, repository, hears
        self._lookup = partial(records.lookup, agent, hears)
        self._report = partial(signing.sign_result, agent)
        self._open = records.OpenChanges(agent)

    async def check(self, name: str, *, publish: bool = False, run: bool = False) -> Decision:
        """With `run`, the policy's commands are run on the merged tree now, and a failure is raised."""
        judged = await self.repository.check(name, self._lookup, publish=publish, rerun=run)
        await requests.settle_requests(self.agent, judged)
        if run and not judged.change.obstacle:
            await self.repository.run_checks(judged, self._report)
        return judged.decision

    async def merge(self, name: str) -> Landed:
        return await self._merge(name, when_ready=False)

    async def promote(self) -> Landed:
        landed = await self.repository.promote(self._lookup, partial(self._permit, when_ready=False), self._report)
        if landed.commit != landed.previous:
            await self._record(signing.PROMOTION, landed)
        return landed

    async def close(self, name: str) -> str:
        """Withdraws a change, and the requests to review it. Its branch stays, and so do its rejections."""
        _, policy = await self.repository.policy()
        with suppress(Refused):
            name = (await self.repository.change(name))[0].name
        for proposal in await self._open.read(policy):
            if (found := proposal.statement.predicate.change) in (name, f"#{name}"):
                assert found is not None
                if not await self._close(policy, found, proposal.signer.address, f"{self.agent.name} closed {found}"):
                    raise Refused("not_author", f"Only {proposal.signer.member} or a merger may close {found}.")
                return found
        raise Refused("unknown_change", f"{name} is not open. `squadbus change open` lists those that are.")

    async def open_changes(self) -> list[OpenChange]:
        """With what each lacks. It closes those that were merged or deleted elsewhere, and outdated requests."""
        return [entry async for entry in self._survey()]

    async def serve(self, seconds: float) -> AsyncIterator[Landed | Cause]:
        """Merges what was proposed to merge when ready, for ever. It yields each merge, and each trouble once.

        It looks after each attestation, and at the forge every so many `seconds`.
        """
        known: set[Cause] = set()
        while True:
            troubles = set()
            try:
                position = (await self.agent.ask_history(Search(limit=1))).position
                async for result in self._merge_ready():
                    if isinstance(result, Landed) or result not in known:
                        yield result
                    if isinstance(result, Cause):
                        troubles.add(result)
                await self.agent.ask_history(Search(after=position, kind=signing.ATTESTATION, limit=1), wait=seconds)
            except SquadbusError as error:
                troubles.add(trouble := Cause(error.code, error.message))
                if trouble not in known:
                    yield trouble
                await asyncio.sleep(seconds)
            known = troubles

    async def require_merger(self) -> None:
        await self.agent.session.directory.refresh()
        if not self._may_merge(policy := (await self.repository.policy())[1], self.agent.name):
            raise self._not_merger(policy)

    async def _merge_ready(self) -> AsyncIterator[Landed | Cause]:
        async for entry in self._survey():
            if entry.waits_to_merge:
                try:
                    yield await self._merge(entry.name, when_ready=True)
                except SquadbusError as error:
                    trouble = Cause(error.code, f"{entry.name} did not merge: {error.message}")
                    if error.code == "check_failed":  # That is on record, so it is neither run nor told again.
                        await self._tell(entry.author, trouble.message)
                    yield trouble

    async def _survey(self) -> AsyncIterator[OpenChange]:
        _, policy = await self.repository.policy()
        waiting = await requests.open_requests(self.agent, policy.rules.repository)
        proposals = {str(one.statement.predicate.change): one for one in await self._open.read(policy)}
        snapshot = None
        for name, proposal in proposals.items():
            author, judged = proposal.signer.address, None
            try:
                snapshot = snapshot or await self.repository.snapshot(proposals)
                judged = await self.repository.check_against(snapshot, name, self._lookup)
                decision = judged.decision
            except Refused as refusal:
                decision = Decision(proposal.statement.commit, [Cause(refusal.code, refusal.message)])
            if decision.causes and decision.causes[0].code in _GONE:
                await self._close(policy, name, author, decision.causes[0].message)
                continue
            if judged:
                its_own = [request for request in waiting if request.data["name"] == judged.change.name]
                await requests.settle_requests(self.agent, judged, its_own)
            wanted = bool(decision.proposal and decision.proposal.said.merge_when_ready)
            entry = OpenChange(
                name, decision.commit, author, wanted, decision.approvals, decision.causes, decision.to_run
            )
            yield entry
            if entry.waits_to_merge:  # The caller may have merged it, which takes long and moves the base.
                snapshot = None

    async def _merge(self, name: str, *, when_ready: bool) -> Landed:
        agent, authors = self.agent, set[str]()

        async def permit(judged: Judged) -> None:
            await self._permit(judged, when_ready=when_ready)
            authors.update([judged.decision.proposal.said.signer] if judged.decision.proposal else [])

        landed = await self.repository.merge(name, self._lookup, permit, self._report)
        await self._record(signing.MERGE, landed)
        news = f"{landed.change} has merged into {landed.branch} as {landed.commit[:12]}."
        news += "".join(f" {signer} ({role}) approved it." for role, signer in landed.approvals.items())
        with suppress(SquadbusError):  # It has merged, whatever happens here.
            waiting = await requests.open_requests(agent, landed.repository, landed.change)
            await requests.answer_requests(agent, waiting, news, claimed=True)
            await requests.cancel_requests(agent, [each for each in waiting if each.owner != agent.name], news)
        for author in authors:
            await self._tell(author, news)
        return landed

    async def _permit(self, judged: Judged, *, when_ready: bool) -> None:
        if when_ready:
            judged.require_allowed()
        if not (self._may_merge_when_ready(judged) if when_ready else self._may_merge(judged.policy, self.agent.name)):
            raise self._not_merger(judged.policy)
        if self.agent.session.me.agent and self.agent.pauses:
            raise Refused("paused", f"{self.agent.name} is paused, so it lands nothing.")

    def _may_merge(self, policy: Policy, address: str) -> bool:
        return policy.rules.may_merge(address, records.roles_of(self.agent, address))

    def _may_merge_when_ready(self, judged: Judged) -> bool:
        """A proposer's right to merge serves its own member's agents too. It never runs code on another's machine."""
        if not (proposal := judged.decision.proposal) or not proposal.said.merge_when_ready:
            return False
        lent = proposal.member == member_of(self.agent.name) and self._may_merge(judged.policy, proposal.said.signer)
        return lent or self._may_merge(judged.policy, self.agent.name)

    def _not_merger(self, policy: Policy) -> Refused:
        if (mergers := policy.rules.mergers) is None:
            advice = f"To let others, or agents, list them as `mergers` in {POLICY_PATH}."
            return Refused("not_operator", f"Only an operator, in person, may merge here. {advice}")
        return Refused("not_merger", f"{self.agent.name} is not among the policy's `mergers`: {', '.join(mergers)}.")

    async def _close(self, policy: Policy, name: str, proposer: str, reason: str) -> bool:
        agent, repository = self.agent, policy.rules.repository
        if not records.may_close(agent, policy, agent.name, [proposer]):
            return False
        await requests.cancel_requests(agent, await requests.open_requests(agent, repository, name), reason)
        await agent.note(signing.CLOSED, reason, about=[key("repository", repository), key("change", repository, name)])
        return True

    async def _tell(self, address: str, news: str) -> bool:
        if len(news) > MAIL_CHARACTERS_MAX:  # A check's output ends with its summary.
            news = f"{news[: MAIL_CHARACTERS_MAX // 2]}\n…\n{news[-MAIL_CHARACTERS_MAX // 2 :]}"
        try:
            if address != self.agent.name:
                await self.agent.send(address, news)
        except SquadbusError:
            return False
        return True

    async def _record(self, kind: str, landed: Landed) -> None:
        try:
            await signing.record(self.agent, kind, landed)
        except SquadbusError as error:
            done = f"{landed.branch} of {landed.repository} is now at {landed.commit}"
            raise Unreachable("unrecorded", f"{done}, but history may not show it: {error.message}") from None


def narrate_merge(landed: Landed) -> str:
    return f"Merged {landed.head[:12]} into {landed.branch}, which is now at {landed.commit}"
