"""Offering and claiming handoffs."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from datetime import date
from functools import cached_property
from typing import Any

from squadbus.base.clock import steady_seconds
from squadbus.base.errors import Refused, TimedOut
from squadbus.bus.nats.connection import Received
from squadbus.bus.rpc.calls import Reply
from squadbus.bus.rpc.client import result_of
from squadbus.control import handoff_actions as actions
from squadbus.control.deadlines import in_local_zone
from squadbus.control.governance_actions import Check
from squadbus.control.lifecycle import OUTCOMES
from squadbus.control.rows import EvidenceKind, Handoff, HandoffState
from squadbus.control.squad_actions import GetOwned, GetStatus, Status
from squadbus.sdk.approving import Approving
from squadbus.sdk.attachments import Attachables
from squadbus.sdk.batching import Batching
from squadbus.sdk.claims import Claim
from squadbus.sdk.leases import UNCONFIRMED
from squadbus.sdk.reserving import Reserving, is_about, several

_PUSH_SECONDS = 0.5


class Offered:
    """A handoff that you have offered."""

    __slots__ = ("_agent", "_pushed", "id", "state")

    def __init__(self, agent: "Working", moved: actions.Moved, pushed: "asyncio.Future[Reply] | None") -> None:
        self.id, self.state = moved.id, moved.state
        self._agent, self._pushed = agent, pushed

    def __repr__(self) -> str:
        return f"Offered(id={self.id!r})"

    async def outcome(self, timeout: float | None = None) -> Handoff:
        """Waits until it is done, blocked, orphaned or cancelled."""
        pushed, self._pushed = self._pushed, None
        if pushed is not None:
            # The hub sends the first outcome unasked, which saves a call when the work is quick.
            seconds = _PUSH_SECONDS if timeout is None else min(timeout, _PUSH_SECONDS)
            timer = asyncio.get_running_loop().call_later(seconds, _stop_waiting, pushed)
            fresh = not pushed.done()
            reply = await pushed
            timer.cancel()
            handoff = result_of(actions.Show(self.id), reply) if reply.later else None
            if handoff is not None and (fresh or not handoff.is_open):  # an older one may have been retried since
                return handoff
            timeout = None if timeout is None else timeout - seconds
        return await self._agent.outcome(self.id, timeout)


def _stop_waiting(pushed: "asyncio.Future[Reply]") -> None:
    if not pushed.done():
        pushed.set_result(Reply(0))


def _filters(
    only_from: Iterable[str] | None, not_from: Iterable[str]
) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Sorted, so that a set gives the same command each time that a request id is repeated."""
    return None if only_from is None else tuple(sorted(several(only_from))), tuple(sorted(several(not_from)))


class Working(Batching, Approving, Reserving):
    async def offer(
        self,
        title: str,
        text: str = "",
        *,
        data: Any = None,
        to: str | None = None,
        capability: str | None = None,
        batch: str | None = None,
        lease: float = actions.DEFAULT_LEASE_SECONDS,
        attempts: int = 1,
        priority: int = 0,
        after: Iterable[str] = (),
        deadline: str | date | None = None,
        approval: bool = False,
        evidence: Iterable[EvidenceKind] = (),
        checker: str | None = None,
        closers: Iterable[str] = (),
        attachments: Attachables = (),
        request_id: str | None = None,
        cause: str | None = None,
        trace: str | None = None,
    ) -> Offered:
        """Offers work to one agent, to any agent with a capability, or to anyone."""
        when = in_local_zone(str(deadline)) if deadline else None
        action = actions.Offer(
            title,
            text,
            data,
            to,
            capability,
            batch,
            lease,
            attempts,
            priority,
            several(after),
            when,
            approval,
            several(evidence),
            checker,
            several(closers),
        )
        pending = self.caller.start(action, request_id=request_id, **await self._extras(attachments, cause, trace))
        pushed = self.caller.second_answer(pending)
        return Offered(self, result_of(action, await self.caller.finish(pending)), pushed)

    async def claim(
        self,
        id: str | None = None,
        *,
        batch: str | None = None,
        mine: bool = False,
        addressed: bool = False,
        only_from: Iterable[str] | None = None,
        not_from: Iterable[str] = (),
        wait: float = 0,
        request_id: str | None = None,
        cause: str | None = None,
    ) -> Claim:
        """Takes exactly this handoff, or the next in this batch. With `wait`, it waits for work and through a pause.

        `only_from` and `not_from` name members, such as `bob` or `eve@beta`, and apply to all of a handoff's authors.
        """
        action, claims = actions.Claim(id, batch, mine, addressed, *_filters(only_from, not_from)), self._claims
        asked = steady_seconds()
        pending = self.caller.start(
            action, mode="wait" if wait > 0 else "now", request_id=request_id, cause=cause or self.cause
        )
        self._hold_up(+1)
        try:
            reply = await self.caller.finish(pending, wait, unwanted=self._give_back)
        finally:
            self._hold_up(-1)
        grant = result_of(action, reply)
        if reply.replayed:  # the grant may be long over, so its lease is not known to be good
            return claims.get((grant.id, grant.fence)) or self._keep(grant, UNCONFIRMED)
        age = max(0, time.time() - self.caller.granted_at(pending))
        return self._keep(grant, max(asked, steady_seconds() - age))

    async def count_claimable(
        self,
        batch: str | None = None,
        *,
        id: str | None = None,
        mine: bool = False,
        addressed: bool = False,
        only_from: Iterable[str] | None = None,
        not_from: Iterable[str] = (),
    ) -> int:
        """How many handoffs `claim` could take with these filters; 0 in a pause. It writes nothing to the ledger."""
        return await self.do(actions.CountClaimable(batch, mine, addressed, *_filters(only_from, not_from), id))

    async def ask_for_work(
        self,
        batch: str | None = None,
        *,
        only_from: Iterable[str] | None = None,
        not_from: Iterable[str] = (),
        stop: bool = False,
    ) -> None:
        """From now on, a `wake` notice comes when there is work that this agent could claim while it owns none.

        One agent is woken for each offer. One that lets the work lie for a minute must ask again.
        """
        await self.do(actions.AskForWork(batch, *_filters(only_from, not_from), stop))

    async def still_offered(self, ids: Iterable[str]) -> set[str]:
        """Which of these handoffs are still on offer to this agent. Notices of the others are not worth showing."""
        wanted = sorted(set(ids))
        pages = (self.do(actions.StillOffered(tuple(wanted[at : at + 1000]))) for at in range(0, len(wanted), 1000))
        return {id for page in await asyncio.gather(*pages) for id in page}

    async def claims(self, *, only_from: Iterable[str] | None = None, not_from: Iterable[str] = ()) -> list[Claim]:
        """Everything this agent owns, also from before a restart. Each of them is renewed from now on.

        A claim that another process made gets a new fence, so that process loses it if it is still running.
        The filters only withhold the words of predecessors.
        """
        filters = _filters(only_from, not_from)
        async with self._adopting:
            owned = await self.do(GetOwned())
            await asyncio.gather(
                *(
                    self._adopt(actions.Adopt(one.id, one.fence or 0, *filters))
                    for one in owned
                    if (one.id, one.fence) not in self._claims
                )
            )
        return list(self._claims.values())

    async def handoff(self, id: str) -> Handoff:
        return await self.do(actions.Show(id))

    async def outcome(self, id: str, timeout: float | None = None) -> Handoff:
        """Waits until any handoff is done, blocked, orphaned or cancelled."""
        handoff = await self.do(actions.Show(id), wait=float("inf") if timeout is None else timeout)
        if handoff.state not in OUTCOMES:
            raise TimedOut("no_outcome", f"{id} is still {handoff.state}. Wait again, or cancel it.")
        return handoff

    def handoffs(
        self,
        *,
        batch: str | None = None,
        state: HandoffState | None = None,
        open: bool = False,
        untaken: bool = False,
        newest_first: bool = False,
        after: str | None = None,
        limit: int = 1000,
    ) -> AsyncIterator[Handoff]:
        """In the order offered, without their instructions and data. `limit` is how many are fetched at a time."""
        action = actions.ListHandoffs(batch, state, open, after, limit, untaken, newest_first)
        return self._every(action, lambda handoff: handoff.id)

    async def retry(
        self,
        id: str,
        *,
        to: str | None = None,
        text: str = "",
        data: Any = None,
        attachments: Attachables = (),
        request_id: str | None = None,
        cause: str | None = None,
    ) -> actions.Moved:
        """Offers a blocked or orphaned handoff again. `text` is added to its instructions."""
        return await self.do(
            actions.Retry(id, to, text, data), attachments=attachments, request_id=request_id, cause=cause
        )

    async def amend(
        self,
        id: str,
        *,
        title: str | None = None,
        text: str | None = None,
        data: Any = None,
        to: str | None = None,
        capability: str | None = None,
        anyone: bool = False,
        after: Iterable[str] | None = None,
        priority: int | None = None,
        deadline: str | date | None = None,
        checker: str | None = None,
        attachments: Attachables = (),
        request_id: str | None = None,
    ) -> actions.Moved:
        """Replaces what you give. Once a handoff is claimed, only its priority, deadline and checker can change."""
        first, when = None if after is None else several(after), in_local_zone(str(deadline)) if deadline else None
        action = actions.Amend(id, title, text, data, to, capability, anyone, first, priority, when, checker)
        return await self.do(action, attachments=attachments, request_id=request_id)

    async def check(
        self, id: str, *, accept: bool, reason: str = "", changes: bool = False, request_id: str | None = None
    ) -> actions.Moved:
        """As a handoff's checker, makes it done or blocks it. With `changes`, it goes back to its owner instead."""
        return await self.do(Check(id, accept, reason, changes), request_id=request_id)

    async def cancel(self, id: str, reason: str = "", *, request_id: str | None = None) -> actions.Moved:
        return await self.do(actions.Cancel(id, reason), request_id=request_id)

    async def status(
        self, batch: str | None = None, *, only_from: Iterable[str] | None = None, not_from: Iterable[str] = ()
    ) -> Status:
        return await self.do(GetStatus(batch, *_filters(only_from, not_from)))

    @cached_property
    def _claims(self) -> dict[tuple[str, int | None], Claim]:
        self._listen_for_notices(self._on_notice)
        self._cleanup.push_async_callback(self._let_go)
        return {}

    @cached_property
    def _adopting(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def _adopt(self, action: actions.Adopt) -> None:
        asked = steady_seconds()
        try:
            self._keep(await self.do(action), asked)
        except Refused as refusal:
            if refusal.code != "stale_fence":  # it has ended this moment
                raise

    def _keep(self, grant: actions.Grant, since: float) -> Claim:
        claim = self._claims[grant.id, grant.fence] = Claim(self, grant, since, self._forget)
        self._count_claims()
        return claim

    def _forget(self, claim: Claim) -> None:
        del self._claims[claim.id, claim.fence]
        self._drop_reservations_for(claim.id, lambda id: any(id == owned for owned, _ in self._claims))
        self._count_claims()

    def _count_claims(self) -> None:
        self._claims_held = len(self._claims)
        self.heartbeat.set_busy(self._claims_held > 0)
        self._hold_up(0)

    def _on_notice(self, received: Received) -> None:
        for claim in list(self._claims.values()):
            if is_about(received, claim.id):
                claim.renew_now()

    def _give_back(self, reply: Reply) -> None:
        """The claim was granted just as its caller was cancelled, so nobody will work on it."""
        grant = result_of(actions.Claim(), reply)
        if (grant.id, grant.fence) not in self._claims:
            self.caller.start(actions.Release(grant.id, grant.fence, "its claimer stopped waiting"), tidying=True)

    async def _let_go(self) -> None:
        for claim in list(self._claims.values()):
            claim.abandon()
