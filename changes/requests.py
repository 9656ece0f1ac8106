"""Asking for reviews. Each is a handoff, which stays open only while it is of use."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.changes.landing import Judged
from squadbus.changes.records import roles_of
from squadbus.control.handoff_actions import Complete
from squadbus.control.rows import Handoff
from squadbus.identity.names import member_of
from squadbus.presence.model import Presence
from squadbus.sdk.agent import Agent
from squadbus.sdk.work import Offered

REVIEW_TEXT = """\
Review {name} of {repository} as {role}, at exactly commit {head}, against {base} at {base_tip}.
In a clone that has fetched it, `git diff {base_tip}...{head}` shows the change.
Then sign your verdict, with the attest tool if you have it, or else with:
  squadbus change attest {head} --role {role} --verdict approve|reject --summary TEXT
If you have claimed this handoff, complete it afterwards."""
REVIEW_LEASE_SECONDS = 1800
_AT_HAND = ("idle", "working", "waiting")


async def open_requests(agent: Agent, repository: str, name: str | None = None) -> list[Handoff]:
    start = _title(name) if name else "Review "
    ids = [listed.id async for listed in agent.handoffs(open=True) if listed.title.startswith(start)]
    return [
        handoff
        for handoff in await asyncio.gather(*map(agent.handoff, ids))  # A list leaves out their data.
        if isinstance(data := handoff.data, dict)
        and {"name", "role", "head"} <= data.keys()
        and data.get("repository") == repository
        and name in (None, data["name"])
    ]


async def offer_review(agent: Agent, judged: Judged, role: str, **terms: Any) -> Offered:
    change, (rules, _), _ = judged
    facts = {"repository": rules.repository, "name": change.name, "role": role, "head": change.head}
    facts |= {"base": change.base, "base_tip": change.base_tip}
    title = f"{_title(change.name)}{change.head[:12]} as {role}"
    # Whoever merges or reviews the change is the one at hand when this request loses its use.
    closers = {agent.session.me.member} | {
        name for name, member in agent.squad.members.items() if rules.takes_part(name, member.roles)
    }
    terms.setdefault("lease", REVIEW_LEASE_SECONDS)
    terms.setdefault("closers", sorted(closers))
    return await agent.offer(title, REVIEW_TEXT.format(**facts), data=facts, **terms)


async def cancel_requests(agent: Agent, requests: Sequence[Handoff], reason: str) -> None:
    for request in requests:
        with suppress(Refused):  # It has just closed, or it is not ours to close.
            await agent.cancel(request.id, shorten(reason, 200))


async def settle_requests(agent: Agent, judged: Judged, requests: Sequence[Handoff] | None = None) -> list[Handoff]:
    """Cancels those for an earlier head, and those that nobody has taken for a role that is filled. Gives the rest."""
    change, policy, decision = judged
    if requests is None:
        requests = await open_requests(agent, policy.rules.repository, change.name)
    outdated = [request for request in requests if request.data["head"] != change.head]
    current = [request for request in requests if request not in outdated]
    needless = [request for request in current if request.data["role"] in decision.approvals and not request.owner]
    await cancel_requests(agent, outdated, f"{change.name} has moved to {change.head[:12]}")
    await cancel_requests(agent, needless, "it has been approved")
    return [request for request in current if request not in needless]


async def answer_requests(agent: Agent, requests: Sequence[Handoff], result: str, *, claimed: bool = False) -> None:
    """Completes those that wait for this agent, or with `claimed`, those that it owns."""
    for request in requests:
        with suppress(Refused):
            if claimed and request.owner == agent.name:
                await agent.do(Complete(request.id, request.fence, result))
            elif not claimed and request.state == "offered" and request.to in (None, agent.name):
                await (await agent.claim(request.id)).complete(result)


def why_not_reviewer(agent: Agent, judged: Judged, address: str, role: str) -> Refused | None:
    rules = judged.policy.rules
    if not rules.holds(address, roles_of(agent, address), role):
        return Refused(
            "role_not_granted", f"{address} does not hold the role {role}. {rules.how_to_hold(address, role)}"
        )
    if rules.party(address) in map(rules.party, judged.decision.authors):
        return Refused(
            "self_review", f"{address} is not independent of the author. It takes another {rules.independence}."
        )
    return None


async def choose_reviewers(
    agent: Agent, judged: Judged, roles: Sequence[str], taken: Mapping[str, str]
) -> dict[str, str]:
    """One for each role that anybody can fill. `taken` has those that other roles already use."""
    rules, decision = judged.policy.rules, judged.decision
    roster = [each for each in await agent.who() if member_of(each.name) in agent.squad.members]
    own = next((each for each in roster if each.name == agent.name), Presence(agent.name, "unknown"))

    def preference(each: Presence) -> tuple[bool, ...]:
        is_person, at_hand = each.name == member_of(each.name), each.state in _AT_HAND
        ready = at_hand and bool(each.vendor) and each.wakeable is not False  # Other agents may be any program.
        knows_it = each.name in decision.reviewers and (is_person or at_hand)
        here = each.repository == own.repository
        return knows_it, ready, is_person, at_hand, here, each.vendor != own.vendor, each.state == "idle"

    roster.sort(key=preference, reverse=True)
    able = {
        role: [each.name for each in roster if not why_not_reviewer(agent, judged, each.name, role)] for role in roles
    }
    # Only its signer can take a rejection back.
    chosen = {
        signed.said.role: signed.said.signer
        for signed in decision.rejections
        if signed.said.signer in able.get(signed.said.role, ())
    }
    for role in sorted(set(roles) - chosen.keys(), key=lambda role: (len(set(map(rules.party, able[role]))), role)):
        used = set(map(rules.party, [*taken.values(), *chosen.values()]))
        if name := next((name for name in able[role] if rules.party(name) not in used), None):
            chosen[role] = name
    return chosen


def _title(name: str) -> str:
    return f"Review {name[:200]} at "
