"""What both executors do under a claim: ask agents, wait out pauses, and get approvals."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from squadbus.base.errors import Refused, TimedOut
from squadbus.base.text import shorten
from squadbus.sdk.agent import Agent
from squadbus.sdk.claims import Claim
from squadbus.sdk.mail import Message

T = TypeVar("T")
RUN_MAIL = "squadbus.run/1"  # vendor adapters deny an agent its own tools until it has answered such mail


class Unanswered(Exception):
    pass


class NotApproved(Exception):
    pass


async def read_job(claim: Claim, kind: type[T]) -> T | None:
    """The handoff's data. If it is no such job, the handoff is blocked with the reason."""
    try:
        return msgspec.convert(claim.data, kind)
    except msgspec.ValidationError as error:
        await block(claim, "invalid_job", f"Its data is not a {kind.__name__}: {error}")
        return None


async def block(claim: Claim, cause: str, detail: str) -> None:
    await claim.block(shorten(f"{cause}: {detail}", 1000))


async def consult(
    agent: Agent,
    claim: Claim,
    who: str,
    role: str,
    text: str,
    seconds: float,
    passing_over: Callable[[str], bool] = lambda _: False,
) -> str:
    """Returns the agent's answer. Silence during a pause does not count: it is asked again afterwards.

    A reply that is `passing_over` is the answer only if no other comes in time.
    """
    data, replies = {"schema": RUN_MAIL, "role": role, "seconds": seconds}, list[str]()

    def is_answer(reply: Message) -> bool:
        replies.append(reply.text)
        return not passing_over(reply.text)

    try:
        address = (await agent.session.directory.find(who, agent.session.me.member)).address
    except Refused as refusal:
        raise Unanswered(refusal.message) from None
    while True:
        while agent.squad.pauses_on(address):
            await agent.squad_change()
        await claim.checkpoint()
        try:
            return (await agent.ask(address, text, timeout=seconds, data=data, cause=claim.id, until=is_answer)).text
        except TimedOut:
            if agent.squad.pauses_on(address):
                continue
            if replies:
                return replies[-1]
            raise Unanswered(f"{address} did not answer within {seconds:g} s.") from None


async def once_running(agent: Agent, claim: Claim, attempt: Callable[[], Awaitable[T]]) -> T:
    """For a command that the hub refuses during a pause, which it may know of before we do."""
    while True:
        await claim.checkpoint()
        try:
            return await attempt()
        except Refused as refusal:
            if refusal.code != "paused":
                raise
            await agent.session.directory.refresh()


async def spend_approval(agent: Agent, claim: Claim, deed: str, details: Any, seconds: float = 3600) -> None:
    """Returns once an operator has approved exactly this, and the approval is used up."""
    agent.report("waiting", activity=f"for an approval for {claim.id}")
    try:
        approval = await agent.seek_approval(deed, details, seconds=seconds, cause=claim.id)
    except Refused as refusal:
        if refusal.code in ("too_large", "too_many_approvals"):
            raise NotApproved(refusal.message) from None
        raise
    finally:
        agent.report(None, activity="")
    if not approval.granted:
        raise NotApproved(f"{approval.id} is {approval.state}. {approval.reason}".strip())
