"""Offering and claiming handoffs."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import cached_property
from typing import Any

from squadbus.base.errors import TimedOut
from squadbus.bus.nats.connection import Received
from squadbus.bus.rpc.calls import Reply
from squadbus.bus.rpc.client import result_of
from squadbus.bus.wire import subjects
from squadbus.bus.wire.links import Linked
from squadbus.control import handoff_actions as actions
from squadbus.control.deadlines import in_local_zone
from squadbus.control.governance_actions import Check
from squadbus.control.lifecycle import OUTCOMES
from squadbus.control.rows import Handoff
from squadbus.control.squad_actions import GetOwned, GetStatus, Status
from squadbus.identity.names import HUB
from squadbus.sdk.approving import Approving
from squadbus.sdk.batching import Batching
from squadbus.sdk.claims import Claim
from squadbus.sdk.reserving import Reserving, several

_ITEM_OPTIONS = ("request_id", "cause", "trace", "attachments")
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
    async def offer(self, title: str, text: str = "", **terms: Any) -> Offered:
        """The terms are `Offer`'s fields (`to`, `capability`, `batch`, `lease`, `data`, ...), and `request_id`."""
        options = {name: terms.pop(name) for name in _ITEM_OPTIONS if name in terms}
        if terms.get("deadline"):
            terms["deadline"] = in_local_zone(str(terms["deadline"]))
        action = actions.Offer(title, text, **terms)
        pending = self.caller.start(action, **self._context(await self._uploaded(options)))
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
        context = self._context({"request_id": request_id, "cause": cause})
        pending = self.caller.start(action, mode="wait" if wait > 0 else "now", **context)
        self._hold_up(+1)
        try:
            reply = await self.caller.finish(pending, wait, unwanted=self._give_back)
        finally:
            self._hold_up(-1)
        grant = result_of(action, reply)
        if reply.replayed:  # the grant may be long over, so its lease is not known to be good
            return claims.get((grant.id, grant.fence)) or self._keep(grant, since=0)
        return self._keep(grant, since=self.caller.granted_at(pending))

    async def count_claimable(
        self,
        batch: str | None = None,
        *,
        mine: bool = False,
        addressed: bool = False,
        only_from: Iterable[str] | None = None,
        not_from: Iterable[str] = (),
    ) -> int:
        """How many handoffs `claim` could take with these filters; 0 in a pause. It writes nothing to the ledger."""
        return await self.do(actions.CountClaimable(batch, mine, addressed, *_filters(only_from, not_from)))

    async def claims(self) -> list[Claim]:
        """Everything this agent owns, also from before a restart. Each of them is renewed from now on."""
        owned = await self.do(GetOwned())
        for brief in owned:
            if (brief.id, brief.fence) not in self._claims:
                handoff = await self.handoff(brief.id)
                if handoff.owner == self.name and (handoff.id, handoff.fence) not in self._claims:
                    self._keep(actions.Grant.of(handoff), since=0)
        return list(self._claims.values())

    async def handoff(self, id: str) -> Handoff:
        return await self.do(actions.Show(id))

    async def outcome(self, id: str, timeout: float | None = None) -> Handoff:
        """Waits until any handoff is done, blocked, orphaned or cancelled."""
        handoff = await self.do(actions.Show(id), wait=float("inf") if timeout is None else timeout)
        if handoff.state not in OUTCOMES:
            raise TimedOut("no_outcome", f"{id} is still {handoff.state}. Wait again, or cancel it.")
        return handoff

    def handoffs(self, **filters: Any) -> AsyncIterator[Handoff]:
        """In the order offered. The filters are `batch`, `state` and `open`."""
        return self._every(actions.ListHandoffs(**filters), lambda handoff: handoff.id)

    async def retry(
        self, id: str, *, to: str | None = None, text: str = "", data: Any = None, **options: Any
    ) -> actions.Moved:
        return await self.do(actions.Retry(id, to, text, data), **options)

    async def check(self, id: str, *, accept: bool, reason: str = "", **options: Any) -> actions.Moved:
        """As a handoff's checker, makes it done, or blocks it with the reason."""
        return await self.do(Check(id, accept, reason), **options)

    async def cancel(self, id: str, reason: str = "", **options: Any) -> actions.Moved:
        return await self.do(actions.Cancel(id, reason), **options)

    async def status(
        self, batch: str | None = None, *, only_from: Iterable[str] | None = None, not_from: Iterable[str] = ()
    ) -> Status:
        return await self.do(GetStatus(batch, *_filters(only_from, not_from)))

    @cached_property
    def _claims(self) -> dict[tuple[str, int | None], Claim]:
        self.session.connection.subscribe(subjects.live(self._notices), self._on_notice)
        self._listen_abroad(())
        self.session.directory.on_change.add(lambda before: self._listen_abroad(before.links.values()))
        self._cleanup.push_async_callback(self._let_go)
        return {}

    @property
    def _notices(self) -> str:
        return subjects.mail(self.session.me.member_id, self.session.me.agent, HUB)

    def _listen_abroad(self, earlier: Iterable[Linked]) -> None:
        for squad in {link.squad for link in self.squad.links.values()} - {link.squad for link in earlier}:
            self.session.connection.subscribe(subjects.live(subjects.arrival(self._notices, squad)), self._on_notice)

    def _keep(self, grant: actions.Grant, since: float) -> Claim:
        claim = self._claims[grant.id, grant.fence] = Claim(self, grant, since, self._forget)
        self._count_claims()
        return claim

    def _forget(self, claim: Claim) -> None:
        del self._claims[claim.id, claim.fence]
        self._count_claims()

    def _count_claims(self) -> None:
        self._claims_held = len(self._claims)
        self.heartbeat.set_busy(self._claims_held > 0)
        self._hold_up(0)

    def _on_notice(self, received: Received) -> None:
        """Only a hint, so it needs no checking: the renewal's signed answer decides."""
        for claim in list(self._claims.values()):
            if b'"about":"%s"' % claim.id.encode() in received.data:
                claim.renew_now()

    def _give_back(self, reply: Reply) -> None:
        """The claim was granted just as its caller was cancelled, so nobody will work on it."""
        grant = result_of(actions.Claim(), reply)
        if (grant.id, grant.fence) not in self._claims:
            self.caller.start(actions.Release(grant.id, grant.fence, "its claimer stopped waiting"), tidying=True)

    async def _let_go(self) -> None:
        for claim in list(self._claims.values()):
            claim.abandon()
