"""Change control on the bus: attestations are notes in history, and a review is a handoff."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import psutil

from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.base.process import ProcessId
from squadbus.bus.wire.history import Record
from squadbus.changes.attestation import Attestation, seal, verify
from squadbus.changes.findings import Cause, Decision, Signed
from squadbus.changes.landing import Landed, Repository
from squadbus.changes.policy import Policy, sha256
from squadbus.changes.statement import CI, DRIVER, Evidence, Origin, Predicate, Verdict, state
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent
from squadbus.sdk.work import Offered

ATTESTATION = "attestation"
QUERIES_AT_ONCE = 16
EARLIER_HEADS = 3
REVIEW_TEXT = """\
Review {name} of {repository} as {role}, at exactly commit {head}, against {base} at {base_tip}.
Then sign your verdict, with the attest tool if you have it, or else with:
  squadbus change attest {head} --role {role} --verdict approve|reject --summary TEXT
Then complete this handoff."""


class _Launch(msgspec.Struct):
    """The part of a supervisor's launch record that an attestation cites."""

    id: str
    process: ProcessId
    model: str | None = None
    instructions_sha256: str | None = None


def _key(kind: str, value: str) -> str:
    return f"{kind}:{sha256(value.encode())}"


class ChangeControl:
    """One connected person or agent, at work on one repository."""

    def __init__(self, agent: Agent, repository: Repository) -> None:
        self.agent, self.repository = agent, repository

    async def propose(self, name: str, origin: Origin | None = None) -> Attestation:
        """Sign the change's live head as your own work."""
        change, policy = await self.repository.change(name)
        key = _key("change", f"{policy.rules.repository} {change.name}")
        return await self._sign(change.head, policy, origin, [key], role=DRIVER, verdict="approve")

    async def request_review(self, name: str, role: str, **terms: Any) -> Offered:
        """The terms are those of `Agent.offer`."""
        change, policy = await self.repository.change(name)
        _require_known(role, policy)
        facts = {"repository": policy.rules.repository, "name": change.name, "role": role, "head": change.head}
        facts |= {"base": change.base, "base_tip": change.base_tip}
        title = f"Review {change.name[:200]} at {change.head[:12]} as {role}"
        return await self.agent.offer(title, REVIEW_TEXT.format(**facts), data=facts, **terms)

    async def attest(
        self,
        commit: str,
        role: str,
        verdict: Verdict,
        *,
        check: str | None = None,
        summary: str = "",
        evidence: Iterable[Evidence] = (),
        origin: Origin | None = None,
    ) -> Attestation:
        """Sign a verdict on the commit that you examined, given by its full id. `origin` is your own word."""
        _, policy = await self.repository.policy(self.repository.integration)
        if (role == CI) != (check is not None):
            raise Refused("invalid", f"The role {CI} attests a named check, and no other role does.")
        if role != CI:
            _require_known(role, policy)
        await self._require_role(role, "role_not_granted")
        said = {"role": role, "verdict": verdict, "check": check, "summary": summary, "evidence": tuple(evidence)}
        return await self._sign(commit, policy, origin, [], **said)

    async def check(self, name: str, *, publish: bool = False) -> Decision:
        *_, decision = await self.repository.check(name, self._lookup, publish=publish)
        return decision

    async def merge(self, name: str) -> Landed:
        await self._require_gatekeeper()
        return await self._record("merge", await self.repository.merge(name, self._lookup))

    async def promote(self) -> Landed:
        await self._require_gatekeeper()
        landed = await self.repository.promote(self._lookup)
        return landed if landed.commit == landed.previous else await self._record("promotion", landed)

    async def _require_gatekeeper(self) -> None:
        await self._require_role("operator", "not_operator")
        if self.agent.session.me.agent and self.agent.pauses:
            raise Refused("paused", f"{self.agent.name} is paused, so it lands nothing.")

    async def _require_role(self, role: str, code: str) -> None:
        member = self.agent.session.me.member
        squad = await self.agent.session.directory.refresh()
        held = squad.members[member].roles if member in squad.members else ()
        if role not in held:
            advice = f"An operator can run `squadbus grant {member} {role}`."
            raise Refused(code, f"{member} lacks the role {role} (it holds: {', '.join(held) or 'none'}). {advice}")

    async def _sign(self, commit: str, policy: Policy, own: Origin | None, keys: list[str], **said: Any) -> Attestation:
        agent = self.agent
        credential = agent.session.credential
        own = msgspec.structs.replace(own or Origin(), source="self_reported", launch=None)
        origin = await self._launch_origin() or own
        said |= {"signer": agent.name, "chain": credential.chain, "signed_at": time.time(), "origin": origin}
        predicate = Predicate(policy_sha256=policy.digest, **said)
        attestation = seal(state(policy.rules.repository, commit, predicate), credential)
        about = {*keys, commit, agent.name, member_of(agent.name)}
        if origin.model:
            about.add(_key("model", origin.model))
        await agent.note(ATTESTATION, describe(attestation), about=about, data=attestation.envelope)
        return attestation

    async def _launch_origin(self) -> Origin | None:
        """A launch record counts only if this very process runs under the one that it names."""
        for record in reversed(await self.agent.history(kind="launch", about=self.agent.name, limit=20)):
            with suppress(msgspec.ValidationError):
                launch = msgspec.convert(record.data, _Launch)
                process = member_of(record.sender) == member_of(self.agent.name) and launch.process.find()
                if process and (process == psutil.Process() or process in psutil.Process().parents()):
                    return Origin("launch_record", launch.model, launch.instructions_sha256, launch.id)
        return None

    async def _lookup(self, repository: str, commits: Sequence[str], name: str | None) -> list[Signed | Cause]:
        agent, wanted = self.agent, list(commits)
        if name:  # So that a refusal can say that the approvals are of an earlier head.
            proposals = await agent.history(kind=ATTESTATION, about=_key("change", f"{repository} {name}"), limit=20)
            heads = dict.fromkeys(found.statement.commit for found in _verified(agent, reversed(proposals)))
            wanted += [head for head in heads if head not in commits][:EARLIER_HEADS]
        turns = asyncio.Semaphore(QUERIES_AT_ONCE)

        async def about(commit: str) -> list[Record]:
            async with turns:
                return await agent.history(kind=ATTESTATION, about=commit, after=0, limit=2**31)

        records = [record for found in await asyncio.gather(*map(about, wanted)) for record in found]
        await agent.session.directory.refresh()
        return [self._weigh(record) for record in records]

    def _weigh(self, record: Record) -> Signed | Cause:
        try:
            attestation = verify(record.data, self.agent.home.profile.root)
        except Refused as refusal:
            return Cause(refusal.code, f"record {record.id} from {record.sender}: {refusal.message}")
        signer = attestation.signer
        member = self.agent.squad.members.get(signer.member)
        roles = frozenset(member.roles if member else ())
        return Signed(attestation.statement, signer.member, roles, is_revoked(self.agent, attestation))

    async def _record(self, kind: str, landed: Landed) -> Landed:
        text = f"{landed.branch} of {landed.repository} is now at {landed.commit}"
        try:
            await self.agent.note(kind, text, about={landed.commit, landed.head}, data=msgspec.to_builtins(landed))
        except SquadbusError as error:
            raise Unreachable("unrecorded", f"{text}, but history may not show it: {error.message}") from None
        return landed


def _require_known(role: str, policy: Policy) -> None:
    if role not in policy.rules.roles:
        raise Refused("unknown_role", f"The policy has no role {role!r}. It has: {', '.join(policy.rules.roles)}.")


def is_revoked(agent: Agent, attestation: Attestation) -> bool:
    """A signer's clock proves nothing, so a revocation also voids what was signed before it."""
    signer = attestation.signer
    member = agent.squad.members.get(signer.member)
    return member is None or member.id != signer.member_id or agent.session.trust.revoked_at(signer) is not None


def describe(attestation: Attestation) -> str:
    statement, said = attestation.statement, attestation.statement.predicate
    verdict = "authored" if said.role == DRIVER else f"{said.check or said.role}: {said.verdict}"
    return f"{statement.repository} {statement.commit[:12]} {verdict}, signed by {said.signer}"


async def attestations(
    agent: Agent, *, commit: str | None = None, signer: str | None = None, model: str | None = None, limit: int = 100
) -> list[Attestation]:
    """The latest that verify and match, oldest first. `signer` is an agent's address, or a member's name."""
    about = commit or signer or (model and _key("model", model))
    found: list[Attestation] = []
    before = None
    while len(found) < limit and (page := await agent.history(kind=ATTESTATION, about=about, before=before)):
        before = page[0].position
        # The keys of a note are only its sender's claim. What was signed decides.
        found[:0] = [
            each
            for each in _verified(agent, page)
            if commit in (None, each.statement.commit)
            and signer in (None, each.signer.address, each.signer.member)
            and model in (None, each.statement.predicate.origin.model)
        ]
    return found[-limit:]


def _verified(agent: Agent, records: Iterable[Record]) -> Iterable[Attestation]:
    for record in records:
        with suppress(Refused):
            yield verify(record.data, agent.home.profile.root)
