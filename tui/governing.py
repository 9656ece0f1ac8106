"""Steering governed work: approvals, checks, batches, reservations and limits."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused
from squadbus.control import governance_actions as governed
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.sdk.agent import Agent
from squadbus.tui.forms import REASON, Field, Form, Move, batch_of
from squadbus.tui.listings import describe_limits
from squadbus.tui.picture import Picture
from squadbus.tui.row_models import Group, Thing

_LIMITS = {"claims": "open at once", "rate": "offers and claims a minute", "spend": "reported dollars"}


def _approve(thing: Thing | None, picture: Picture) -> Form | None:
    if not isinstance(thing, Approval) or thing.state != "pending":
        return None

    async def submit(agent: Agent) -> str:
        return f"Approved {(await agent.do(governed.Approve(thing.id, thing.digest))).id}."

    return Form(f"Approve {thing.id}", [], submit, thing)


def _deny(thing: Thing | None, picture: Picture) -> Form | None:
    if not isinstance(thing, Approval):
        return None

    async def submit(agent: Agent, reason: str) -> str:
        return f"Denied {(await agent.do(governed.Deny(thing.id, reason))).id}."

    return Form(f"Deny {thing.id}", [REASON], submit, thing)


def _check(accept: bool) -> Callable[[Thing | None, Picture], Form | None]:
    def form(thing: Thing | None, picture: Picture) -> Form | None:
        if not isinstance(thing, Handoff) or thing.state != "unproven" or thing.checker != picture.me:
            return None

        async def submit(agent: Agent, reason: str) -> str:
            moved = await agent.do(governed.Check(thing.id, accept, reason))
            return f"{moved.id} is {moved.state}."

        return Form(f"{'Accept' if accept else 'Reject'} {thing.id}", [REASON], submit, thing)

    return form


def _dispatch(thing: Thing | None, picture: Picture) -> Form | None:
    if not (isinstance(thing, Group) and (batch := batch_of(thing)) and thing.counts.get("offered")):
        return None

    async def submit(agent: Agent, to: str) -> str:
        sent = await agent.do(governed.Dispatch(batch, to))
        return f"Sent {sent.id} to {sent.to}."

    worker = Field("To", hint="the worker", required=True, suggestions=tuple(picture.roster))
    return Form(f"Dispatch the next handoff of {batch}", [worker], submit)


def _release(thing: Thing | None, picture: Picture) -> Form | None:
    if not isinstance(thing, Reservation):
        return None

    async def submit(agent: Agent) -> str:
        await agent.do(governed.Unreserve(thing.id))
        return f"Released {thing.id}."

    return Form(f"Release {thing.id}", [], submit, thing)


def _offer_batch(thing: Thing | None, picture: Picture) -> Form:
    async def submit(agent: Agent, path: str, name: str) -> str:
        offered = await agent.offer_batch(name or Path(path).stem, Path(os.path.expanduser(path)))  # noqa: PTH111 (Path's raises)
        return f"Offered {len(offered.ids):,} in batch {offered.batch}."

    file = Field("File", hint="JSON, JSON lines, YAML or CSV", required=True)
    return Form("Offer a batch from a file", [file, Field("Batch", hint="the file's name")], submit)


def _limit(thing: Thing | None, picture: Picture) -> Form:
    async def submit(agent: Agent, member: str, *typed: str) -> str:
        now = next((policy for policy in await agent.policies() if policy.member == member.lower()), None)
        wanted = {name: text.lower() or getattr(now, name, None) for name, text in zip(_LIMITS, typed, strict=True)}
        limits = {name: value for name, value in wanted.items() if value != "none"}
        try:
            action = msgspec.convert({"member": member, "clear": True} | limits, governed.SetPolicy, strict=False)
        except msgspec.ValidationError as error:
            raise Refused("invalid", f"That is not a limit: {error}") from None
        policy = await agent.do(action)
        return f"{policy.member}: {describe_limits(policy)}."

    member = thing.name if isinstance(thing, Group) and thing.kind == "member" else ""
    fields = [Field("Member", member, required=True, suggestions=tuple(picture.members))]
    fields += [Field(name.title(), hint=f"{meaning}, or none; empty keeps it") for name, meaning in _LIMITS.items()]
    return Form("Set a member's limits", fields, submit)


# Where two share a key, no thing allows both.
DECISIONS = (
    Move("a", "approve", "Approve the action that an agent asks for", _approve),
    Move("d", "deny", "Deny the action that an agent asks for", _deny),
    Move("a", "accept", "Accept work that you are to check", _check(True)),
    Move("d", "reject", "Reject work that you are to check", _check(False)),
    Move("x", "release", "Release a reservation", _release),
    Move("s", "dispatch", "Send a batch's next handoff to a worker", _dispatch),
)
SETTINGS = (
    Move("b", "batch file", "Offer a batch from a file", _offer_batch),
    Move("l", "limits", "Set a member's limits on claims, rate and spend", _limit),
)
