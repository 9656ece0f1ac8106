"""Reading what history holds about changes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.wire.history import Page, Record, Search
from squadbus.changes.attestation import Attestation, verify
from squadbus.changes.findings import Authorship, Cause, Signed
from squadbus.changes.forge import Change
from squadbus.changes.policy import Policy
from squadbus.changes.signing import ATTESTATION, CLOSED, COMMITS, MERGE, key
from squadbus.changes.statement import DRIVER, OPERATOR, Statement
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent
from squadbus.sdk.paging import ask_each, pages


def roles_of(agent: Agent, address: str) -> frozenset[str]:
    """Those granted to the address's member."""
    member = agent.squad.members.get(member_of(address))
    return frozenset(member.roles if member else ())


def is_revoked(agent: Agent, attestation: Attestation) -> bool:
    """A signer's clock proves nothing, so a revocation also voids what was signed before it."""
    signer = attestation.signer
    member = agent.squad.members.get(signer.member)
    return member is None or member.id != signer.member_id or agent.session.trust.revoked_at(signer) is not None


def withheld(statement: Statement) -> Statement:
    """Without its signer's own words."""
    words = "(withheld, since your person has not allowed this member)" if statement.predicate.summary else ""
    return replace(statement, predicate=replace(statement.predicate, summary=words, evidence=()))


def may_close(agent: Agent, policy: Policy, address: str, proposers: Iterable[str]) -> bool:
    roles = roles_of(agent, address)
    own = member_of(address) in map(member_of, proposers)
    return own or policy.rules.may_merge(address, roles) or OPERATOR in roles


async def lookup(
    agent: Agent, hears: Callable[[str], bool], policy: Policy, change: Change
) -> list[Signed | Cause | Authorship]:
    """All that is recorded under the change's name, commits and contents, and about each commit that those name."""
    name = key("change", policy.rules.repository, change.name)
    asked: set[str] = set()
    wanted = {name, change.head, *change.commits, *change.contents}
    records: dict[str, Record] = {}
    opened: dict[str, Attestation | Cause] = {}
    for _ in range(2):
        records |= {record.id: record for record in await _about(agent, wanted - asked)}
        opened |= {
            id: _open(agent, record)
            for id, record in records.items()
            if record.kind == ATTESTATION and id not in opened
        }
        asked |= wanted
        wanted = _commits_in_question(opened.values())
    await agent.session.directory.refresh()

    proposals = [
        (records[id], found)
        for id, found in opened.items()
        if isinstance(found, Attestation) and found.statement.predicate.role == DRIVER
    ]
    heads = {found.statement.commit for record, found in proposals if name in record.about}
    proposers = [found.signer.address for _, found in proposals]
    endings = [
        record.position
        for record in records.values()
        if (record.kind in (MERGE, CLOSED) and name in record.about)
        or (record.kind == MERGE and heads & {*record.about} - {*change.commits})
        if may_close(agent, policy, record.sender, proposers)
    ]

    def weigh(record: Record, found: Attestation | Cause) -> Signed | Cause:
        if isinstance(found, Cause):
            return found
        signer = found.signer
        filed = name in record.about and record.sender == signer.address and record.position > max(endings, default=0)
        statement = found.statement if hears(signer.member) else withheld(found.statement)
        return Signed(statement, signer.member, roles_of(agent, signer.member), is_revoked(agent, found), filed)

    weighed = [weigh(records[id], opened[id]) for id in sorted(opened, key=lambda id: records[id].position)]
    return [*weighed, *_cited_as_work(records.values(), change, proposals)]


async def proposals_of(agent: Agent, repository: str, commit: str) -> list[Attestation]:
    """Oldest first."""
    found = verified(agent, await _about(agent, [commit], ATTESTATION))
    return [
        each
        for each in found
        if (each.statement.repository, each.statement.commit, each.statement.predicate.role)
        == (repository, commit, DRIVER)
    ]


class OpenChanges:
    """The changes of one repository that were proposed, and have not merged or closed. It reads each record once."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._position = 0
        self._proposals: dict[str, list[Record]] = {}

    async def read(self, policy: Policy) -> list[Attestation]:
        """The newest proposal of each."""
        agent = self._agent
        async for record in agent.replay(after=self._position, about=key("repository", policy.rules.repository)):
            self._position = record.position
            for name in (about for about in record.about if about.startswith("change:")):
                proposers = [proposal.sender for proposal in self._proposals.get(name, ())]
                if record.kind == ATTESTATION:
                    self._proposals.setdefault(name, []).append(record)
                elif record.kind in (MERGE, CLOSED) and may_close(agent, policy, record.sender, proposers):
                    self._proposals.pop(name, None)
        newest = (next(verified(agent, reversed(records)), None) for records in self._proposals.values())
        return [found for found in newest if found and found.statement.predicate.change]


async def attestations(
    agent: Agent, *, commit: str | None = None, signer: str | None = None, model: str | None = None, limit: int = 100
) -> list[Attestation]:
    """The latest that verify and match, oldest first. `signer` is an agent's address, or a member's name.

    `commit` may be any commit of a change, or the one that merged it: what was said of the change's head is found too.
    """

    def matches(found: Attestation) -> bool:
        by_signer = signer in (None, found.signer.address, found.signer.member)
        return by_signer and model in (None, found.statement.predicate.origin.model)

    # The keys of a note are only its sender's claim. What was signed decides.
    if commit:
        links = [record.data for record in await _about(agent, [commit]) if record.kind in (MERGE, COMMITS)]
        commits = {commit, *(str(link.get("head"))[:64] for link in links if isinstance(link, dict))}
        related = (
            found
            for found in verified(agent, await _about(agent, commits, ATTESTATION))
            if commits & {found.statement.commit, *(found.statement.predicate.merges or ())[1:]}
        )
        return list(filter(matches, related))[-limit:]
    search = Search(kind=ATTESTATION, about=signer or (model and key("model", model)))
    latest: list[Attestation] = []

    def earlier(page: Page) -> Search | None:
        return replace(search, before=page.records[0].position) if page.more and len(latest) < limit else None

    async for page in pages(agent.ask_history, search, earlier):
        latest[:0] = filter(matches, verified(agent, page.records))
    return latest[-limit:]


def verified(agent: Agent, records: Iterable[Record]) -> Iterator[Attestation]:
    for record in records:
        with suppress(Refused):
            yield verify(record.data, agent.home.profile.root)


async def _about(agent: Agent, keys: Iterable[str], kind: str | None = None) -> list[Record]:
    answers = await ask_each(lambda key: agent.history(kind=kind, about=key, after=0, limit=2**31), keys)
    found = {record.id: record for records in answers for record in records}
    return sorted(found.values(), key=lambda record: record.position)


def _open(agent: Agent, record: Record) -> Attestation | Cause:
    try:
        return verify(record.data, agent.home.profile.root)
    except Refused as refusal:
        return Cause(refusal.code, f"record {record.id} from {record.sender}: {refusal.message}")


def _commits_in_question(opened: Iterable[Attestation | Cause]) -> set[str]:
    """A proposed commit may have been rejected, and a rejected one approved after all."""
    statements = [found.statement for found in opened if isinstance(found, Attestation)]
    return {each.commit for each in statements if each.predicate.role == DRIVER or each.predicate.verdict == "reject"}


def _cited_as_work(
    records: Iterable[Record], change: Change, proposals: Iterable[tuple[Record, Attestation]]
) -> Iterator[Authorship]:
    """Whoever first gave a commit as evidence of a handoff wrote it. After it was proposed, they only looked at it."""
    proposed = {record.id: found.statement.commit for record, found in proposals}
    unclaimed = set(change.commits)
    for record in sorted(records, key=lambda record: record.position):
        unclaimed.discard(proposed.get(record.id, ""))
        if record.kind == "handoff" and record.event and isinstance(record.data, dict):
            for evidence in record.data.get("proof") or ():
                if evidence["kind"] == "commit" and evidence["digest"] in unclaimed:
                    unclaimed.remove(evidence["digest"])
                    yield Authorship(
                        evidence["by"], f"gave {evidence['digest'][:12]} as their work on {record.about[0]}"
                    )
