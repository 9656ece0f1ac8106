"""Signing attestations and storing them in history, beside the records of what merged."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
import psutil

from squadbus.base.process import ProcessId
from squadbus.base.text import one_line, shorten
from squadbus.changes.attestation import Attestation, seal
from squadbus.changes.policy import Policy, queue_policy, sha256
from squadbus.changes.statement import (
    CI,
    DRIVER,
    OPERATOR,
    SUMMARY_CHARACTERS_MAX,
    Evidence,
    Independence,
    Origin,
    Predicate,
    state,
)
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent

# The kinds of note.
ATTESTATION, MERGE, PROMOTION, CLOSED, COMMITS = "attestation", "merge", "promotion", "change_closed", "change_commits"
KEYS_PER_NOTE = 32


class Landed(msgspec.Struct, frozen=True):
    """The record of a merge or a promotion."""

    repository: str
    branch: str
    previous: str
    commit: str
    head: str
    approvals: dict[str, str]
    independence: Literal[Independence, "none"] = "member"
    change: str | None = None
    checks_run: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()

    def trailers(self, policy: Policy) -> list[tuple[str, str]]:
        return [
            *(("Approved-by", f"{signer} ({role})") for role, signer in self.approvals.items()),
            *(("Rejection-overridden", one_line(override)) for override in self.overrides),
            *(("Checked", name) for name in self.checks_run),
            ("Independence", self.independence),
            ("Reviewed-head", self.head),
            ("Policy-sha256", policy.digest),
        ]


class _Launch(msgspec.Struct):
    """The part of a supervisor's launch record that an attestation cites."""

    id: str
    process: ProcessId
    model: str | None = None
    instructions_sha256: str | None = None


def key(kind: str, *values: str) -> str:
    """What history finds a note by."""
    return f"{kind}:{sha256(' '.join(values).encode(errors='replace'))}"


async def sign(
    agent: Agent, policy: Policy, commit: str, *, origin: Origin | None = None, about: Iterable[str] = (), **said: Any
) -> Attestation:
    """`said` are the fields of a `Predicate`. `origin` is the signer's own word, which a launch record replaces."""
    credential, repository = agent.session.credential, policy.rules.repository
    own = msgspec.structs.replace(origin or Origin(), source="self_reported", launch=None)
    predicate = Predicate(
        signer=agent.name,
        chain=credential.chain,
        signed_at=time.time(),
        origin=await _launch_origin(agent) or own,
        policy_sha256=policy.digest,
        independence=policy.rules.independence,
        **said,
    )
    attestation = seal(state(repository, commit, predicate), credential)
    keys = {*about, commit, agent.name, member_of(agent.name), *predicate.contents, *(predicate.merges or ())[1:]}
    if predicate.origin.model:
        keys.add(key("model", predicate.origin.model))
    if predicate.change:
        keys.add(key("change", repository, predicate.change))
    await agent.note(ATTESTATION, describe(attestation), about=keys, data=attestation.envelope)
    return attestation


async def sign_verdict(
    agent: Agent, repository: str, commit: str, approve: bool, summary: str, model: str | None = None
) -> Attestation:
    """A review of exactly this commit, for the merge queue whose `name` is `repository`."""
    verdict = "approve" if approve else "reject"
    origin = Origin(model=shorten(one_line(model), 200) if model else None)
    summary = shorten(summary, SUMMARY_CHARACTERS_MAX)
    return await sign(
        agent, queue_policy(repository), commit, origin=origin, summary=summary, role="reviewer", verdict=verdict
    )


async def sign_result(
    agent: Agent, policy: Policy, commit: str, check: str, failure: str | None, merges: tuple[str, str] | None
) -> Attestation:
    """The result of a check that the gate ran. Its output may hold secrets, so history gets only a digest of it."""
    evidence = () if failure is None else (Evidence("output", sha256(failure.encode(errors="replace"))),)
    verdict = "approve" if failure is None else "reject"
    said = {"summary": "Run by the gate.", "evidence": evidence, "merges": merges}
    return await sign(agent, policy, commit, origin=None, about=(), role=CI, check=check, verdict=verdict, **said)


async def record(agent: Agent, kind: str, landed: Landed) -> None:
    about = {landed.commit, landed.head, key("repository", landed.repository)}
    if landed.change:
        about.add(key("change", landed.repository, landed.change))
    text = f"{landed.branch} of {landed.repository} is now at {landed.commit}"
    await agent.note(kind, text, about=about, data=msgspec.to_builtins(landed))


async def record_commits(agent: Agent, head: str, commits: Sequence[str]) -> None:
    """So that what was said of a head can be found from each commit that led to it."""
    earlier = [commit for commit in commits if commit != head]
    for start in range(0, len(earlier), KEYS_PER_NOTE):
        about = earlier[start : start + KEYS_PER_NOTE]
        await agent.note(COMMITS, f"Earlier commits of {head[:12]}", about=about, data={"head": head})


def describe(attestation: Attestation) -> str:
    statement, said = attestation.statement, attestation.statement.predicate
    verdict = "authored" if said.role == DRIVER else f"{said.check or said.role}: {said.verdict}"
    if said.role == OPERATOR:
        verdict = "rejection overridden"
    return f"{statement.repository} {statement.commit[:12]} {verdict}, signed by {said.signer}"


async def _launch_origin(agent: Agent) -> Origin | None:
    """A launch record counts only if this very process runs under the one that it names."""
    for found in reversed(await agent.history(kind="launch", about=agent.name, limit=20)):
        with suppress(msgspec.ValidationError):
            launch = msgspec.convert(found.data, _Launch)
            process = member_of(found.sender) == member_of(agent.name) and launch.process.find()
            if process and (process == psutil.Process() or process in psutil.Process().parents()):
                return Origin("launch_record", launch.model, launch.instructions_sha256, launch.id)
    return None
