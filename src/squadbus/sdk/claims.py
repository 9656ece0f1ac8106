"""Owning a handoff."""

import asyncio
import os
from collections.abc import Callable, Iterable
from typing import Any, Self

from squadbus.base.clock import steady_seconds
from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.bus.rpc.calls import Action
from squadbus.control.governance_actions import AddEvidence, AddStep, GetSteps
from squadbus.control.handoff_actions import Block, Complete, Grant, Moved, Progress, Release, Renew, Transfer
from squadbus.sdk.attachments import Attachables, attach_all
from squadbus.sdk.client import Client
from squadbus.sdk.evidence import Citable, cite
from squadbus.sdk.leases import Lease

_LOSS_CODES = ("stale_fence", "not_owner", "revoked", "login_refused")


class Claim:
    """It renews itself until it is finished, it is lost, or its agent disconnects.

    `async with claim:` cancels the block, and raises, as soon as the claim is lost or cannot be renewed in time.
    """

    def __init__(self, agent: Client, grant: Grant, since: float, on_end: Callable[["Claim"], None]) -> None:
        self.id, self.fence, self.title, self.text = grant.id, grant.fence, grant.title, grant.text
        self.data, self.batch, self.offerer = grant.data, grant.batch, grant.offerer
        self.attachments, self.predecessors = grant.attachments, grant.predecessors
        self.grant = grant
        self.loss: Refused | None = None  # why it was lost, once that is certain
        self._agent, self._on_end = agent, on_end
        self._ended = False
        self._lease = Lease(grant.lease, since)
        self._guard: asyncio.Timeout | None = None  # while it is used in `async with`
        self._finishes = 0  # under way or done: a renewal that crosses one is refused, and that is no loss
        self._renewer: asyncio.Task[None] | None = None
        # Most claims end before their first renewal, and a timer costs less than a task.
        self._timer = asyncio.get_running_loop().call_later(self._lease.seconds_to_renewal, self.renew_now)

    def __repr__(self) -> str:
        return f"Claim(id={self.id!r}, fence={self.fence}, title={self.title!r})"

    @property
    def held(self) -> bool:
        """Whether the lease is known to be good at this moment."""
        return not self._ended and self._lease.seconds_left > 0

    async def checkpoint(self) -> None:
        """Call it before each step: it waits out a pause, and raises unless this claim is still good."""
        await self._agent.checkpoint(self.batch)
        if self.loss is not None:
            raise self.loss
        if not self.held:
            await self.renew()

    async def renew(self) -> None:
        asked = steady_seconds()
        await self._do(Renew(self.id, self.fence))
        self._lease.confirm(asked)
        self._set_guard()

    async def complete(
        self,
        result: str = "",
        *,
        data: Any = None,
        evidence: Iterable[Citable] = (),
        folder: str | os.PathLike[str] = ".",
        branch: str | None = None,
        attachments: Attachables = (),
        request_id: str | None = None,
        cause: str | None = None,
    ) -> Moved:
        """Each piece of evidence is `commit:REVISION` or `KIND:PATH`, looked up from `folder`."""
        citations: tuple[str, ...] = ()
        if evidence:
            cited = await cite(self._agent, self.id, evidence, folder, completing=True)
            citations, branch = tuple(cited.citations), branch or cited.branch
            attachments = [*await attach_all(self._agent.session, attachments or ()), *cited.files]
        action = Complete(self.id, self.fence, result, data, citations, branch)
        return await self.finish(action, attachments=attachments, request_id=request_id, cause=cause)

    async def add_evidence(
        self, *evidence: Citable, folder: str | os.PathLike[str] = ".", request_id: str | None = None
    ) -> None:
        cited = await cite(self._agent, self.id, evidence, folder, completing=False)
        action = AddEvidence(self.id, self.fence, tuple(cited.citations))
        await self._do(action, attachments=cited.files, request_id=request_id)

    async def progress(self, text: str, *, request_id: str | None = None) -> None:
        """Says where the work stands, to whoever looks at the handoff."""
        self._agent.heartbeat.progress()
        await self._do(Progress(self.id, self.fence, shorten(text, 500)), request_id=request_id)

    async def add_step(self, data: Any, *, starts_work: bool = False) -> None:
        """Records progress, which the next owner reads with `steps`. A step that starts work is refused in a pause."""
        await self._do(AddStep(self.id, self.fence, data, starts_work))

    async def steps(self) -> list[Any]:
        return await self._agent.do(GetSteps(self.id))

    async def block(self, reason: str, *, resume: bool = False, request_id: str | None = None) -> Moved:
        """With `resume`, a retry comes back to this agent alone, unless it names another."""
        return await self.finish(Block(self.id, self.fence, reason, resume), request_id=request_id)

    async def release(self, reason: str = "", *, request_id: str | None = None) -> Moved:
        return await self.finish(Release(self.id, self.fence, reason), request_id=request_id)

    async def transfer(self, to: str, *, request_id: str | None = None) -> Moved:
        """You own it, and it goes on renewing, until the other agent claims it."""
        return await self._agent.do(Transfer(self.id, self.fence, to), request_id=request_id)

    async def finish(
        self,
        action: Action[Moved],
        *,
        attachments: Attachables = (),
        request_id: str | None = None,
        cause: str | None = None,
    ) -> Moved:
        """Sends an action that ends this claim."""
        self._finishes += 1
        self._set_guard()
        try:
            moved: Moved = await self._do(action, attachments=attachments, request_id=request_id, cause=cause)
        except BaseException:
            self._finishes -= 1
            self._set_guard()
            raise
        self.loss = None
        self.abandon()
        return moved

    def abandon(self) -> None:
        """Stops renewing. Unless it was finished, the handoff is orphaned when its lease runs out."""
        if not self._ended:
            self._ended = True
            self._timer.cancel()
            if self._renewer is not None and self._renewer is not asyncio.current_task():
                self._renewer.cancel()
            self._on_end(self)

    def renew_now(self) -> None:
        """Finds out at once whether the claim still holds, and goes on renewing from then."""
        if self._renewer is not None:
            self._renewer.cancel()
        self._timer.cancel()
        self._renewer = self._agent._background.start(self._lease.keep(self.renew, at_once=True))

    async def __aenter__(self) -> Self:
        await self.checkpoint()
        self._guard = await asyncio.timeout(self._lease.seconds_left).__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        guard, self._guard = self._guard, None
        assert guard is not None
        self.abandon()
        try:
            await guard.__aexit__(*exception)
        except TimeoutError:
            message = f"The lease on {self.id} could not be renewed in time. Stop, and claim it again by its id."
            raise self.loss or Refused("lease_unconfirmed", message) from None

    async def _do(self, action: Action[Any], **options: Any) -> Any:
        try:
            return await self._agent.do(action, **options)
        except Refused as refusal:
            if refusal.code in _LOSS_CODES and not self._ended:
                self.loss = refusal
                self._set_guard()
                self.abandon()
            raise

    def _set_guard(self) -> None:
        if self._guard is not None and not self._guard.expired():
            seconds = 0 if self.loss else self._lease.seconds_left
            self._guard.reschedule(None if self._finishes else asyncio.get_running_loop().time() + seconds)
