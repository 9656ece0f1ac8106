"""The actions on governed work: approvals, checks, batches, reservations and limits."""

import os
from functools import partial
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused
from squadbus.control import governance_actions as governed
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.views.forms import REASON, Field, Form, ViewAction, batch_of
from squadbus.views.items import Group, Item
from squadbus.views.live import Live
from squadbus.views.state import ViewState
from squadbus.views.wording import describe_limits

_LIMITS = {"claims": "open at once", "rate": "offers and claims a minute", "spend": "reported dollars"}


def _approve(item: Item | None, state: ViewState, lasting: bool = False) -> Form | None:
    if not (isinstance(item, Approval) and item.state == "pending" and item.is_decided_by(*state.viewer)):
        return None
    if lasting and item.kind != "permission":
        return None
    how_long = " for this run" * lasting

    async def submit(live: Live, request_id: str) -> str:
        await live.agent.approve(item.id, digest=item.digest, lasting=lasting, request_id=request_id)
        return f"Approved {item.id}{how_long}."

    return Form(f"Approve {item.id}{how_long}", [], submit, item, is_verdict=True)


def _deny(item: Item | None, state: ViewState) -> Form | None:
    if not (isinstance(item, Approval) and item.is_open and item.is_decided_by(*state.viewer)):
        return None

    async def submit(live: Live, request_id: str, reason: str) -> str:
        await live.agent.deny(item.id, reason, request_id=request_id)
        return f"Denied {item.id}."

    return Form(f"Deny {item.id}", [REASON], submit, item)


def _check(item: Item | None, state: ViewState, *, accept: bool = False, changes: bool = False) -> Form | None:
    if not isinstance(item, Handoff) or item.state != "unproven" or item.checker != state.me:
        return None

    async def submit(live: Live, request_id: str, reason: str) -> str:
        moved = await live.agent.check(item.id, accept=accept, reason=reason, changes=changes, request_id=request_id)
        return f"Sent {moved.id} back for changes." if changes else f"{moved.id} is {moved.state}."

    if changes:
        return Form(f"Request changes to {item.id}", [Field("Changes", required=True, is_prose=True)], submit, item)
    return Form(f"{'Accept' if accept else 'Reject'} {item.id}", [REASON], submit, item, is_verdict=accept)


def _dispatch(item: Item | None, state: ViewState) -> Form | None:
    if not (isinstance(item, Group) and (batch := batch_of(item)) and item.counts.get("offered")):
        return None

    async def submit(live: Live, request_id: str, to: str) -> str:
        sent = await live.agent.dispatch(batch, to, request_id=request_id)
        return f"Sent {sent.id} to {sent.to}."

    worker = Field("To", hint="the worker", required=True, suggestions=tuple(state.roster))
    return Form(f"Dispatch the next handoff of {batch}", [worker], submit)


def _release(item: Item | None, state: ViewState) -> Form | None:
    if not isinstance(item, Reservation):
        return None

    async def submit(live: Live, request_id: str) -> str:
        await live.agent.do(governed.Unreserve(item.id), request_id=request_id)
        return f"Released {item.id}."

    return Form(f"Release {item.id}", [], submit, item)


def _offer_batch(item: Item | None, state: ViewState) -> Form:
    async def submit(live: Live, request_id: str, typed: str, name: str) -> str:
        path = Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's own raises for an unknown user)
        offered = await live.agent.offer_batch(name or path.stem, path, request_id=request_id)
        return f"Offered {len(offered.ids):,} in batch {offered.batch}."

    file = Field("File", hint="JSON, JSON lines, YAML or CSV", required=True)
    return Form("Offer a batch from a file", [file, Field("Batch", hint="the file's name")], submit)


def _limit(item: Item | None, state: ViewState) -> Form | None:
    if not state.viewer.is_operator:
        return None

    async def submit(live: Live, request_id: str, member: str, *typed: str) -> str:
        now = next((policy for policy in await live.agent.policies() if policy.member == member.lower()), None)
        wanted = {name: text.lower() or getattr(now, name, None) for name, text in zip(_LIMITS, typed, strict=True)}
        limits = {name: value for name, value in wanted.items() if value != "none"}
        try:
            action = msgspec.convert({"member": member, "clear": True} | limits, governed.SetPolicy, strict=False)
        except msgspec.ValidationError as error:
            raise Refused("invalid", f"That is not a limit: {error}") from None
        policy = await live.agent.do(action, request_id=request_id)
        return f"{policy.member}: {describe_limits(policy)}."

    member = item.name if isinstance(item, Group) and item.kind == "member" else ""
    fields = [Field("Member", member, required=True, suggestions=tuple(state.members))]
    fields += [Field(name.title(), hint=f"{meaning}, or none; empty keeps it") for name, meaning in _LIMITS.items()]
    return Form("Set a member's limits", fields, submit)


# Where two share a key, no item allows both.
DECISIONS = (
    ViewAction("a", "approve", "Approve what an agent asks for", _approve),
    ViewAction("A", "approve for run", "Approve it for the rest of the agent's run", partial(_approve, lasting=True)),
    ViewAction("d", "deny", "Deny what an agent asks for", _deny),
    ViewAction("a", "accept", "Accept work that you are to check", partial(_check, accept=True)),
    ViewAction("c", "request changes", "Send work back to its owner", partial(_check, changes=True)),
    ViewAction("d", "reject", "Reject work that you are to check", _check),
    ViewAction("x", "release", "Release a reservation", _release),
    ViewAction("s", "dispatch", "Send a batch's next handoff to a worker", _dispatch),
)
SETTINGS = (
    ViewAction("b", "batch file", "Offer a batch from a file", _offer_batch),
    ViewAction("l", "limits", "Set a member's limits on claims, rate and spend", _limit),
)
