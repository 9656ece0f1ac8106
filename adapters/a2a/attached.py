"""An outside A2A agent's place in the squad: it takes the mail and handoffs that are meant for it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from squadbus.adapters.a2a.outbound_mail import OutboundMail
from squadbus.adapters.a2a.outbound_tasks import OutboundTasks
from squadbus.adapters.a2a.outside import Outside
from squadbus.adapters.senders import load_senders
from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import Background
from squadbus.bus.wire.mail import Letter
from squadbus.control.rows import Handoff
from squadbus.identity.home import Home
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent
from squadbus.sdk.claims import Claim
from squadbus.sdk.mail import Message

log = logging.getLogger(__name__)

_RETRY_SECONDS, _CLAIM_SECONDS = 2, 30
_PASSING = frozenset({"paused", "locks_unavailable", "claim_limit", "rate_limit", "lease_unconfirmed"})


def folder_of(home: Home, name: str) -> Path:
    return home.path / "gateway" / "attached" / name


class Attached:
    def __init__(self, agent: Agent, outside: Outside, parallel: int) -> None:
        self._agent, self._outside, self._parallel = agent, outside, parallel
        self._outbound_tasks = OutboundTasks(
            agent, outside, folder_of(agent.home, agent.name.partition("/")[2]) / "tasks"
        )
        self._slots = asyncio.Semaphore(parallel)
        self._busy = 0
        self._forwarding: set[Letter] = set()
        self._in_order: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by sender
        self._to_look_at: dict[str, bool] = {}  # a handoff that has a task here -> whether there is news of it
        self._has_room = asyncio.Event()
        self._background = Background()

    async def run(self) -> None:
        """Until it is cancelled. Outside tasks go on meanwhile, and the next run finds them."""
        agent = self._agent
        agent.heartbeat.gate_is_ours = False
        self._count(0)
        mailbox = await agent.mailbox()
        outbound_mail = OutboundMail(agent, self._outside, mailbox)
        try:
            for id in (*self._outbound_tasks.unfinished(), *(claim.id for claim in await agent.claims())):
                self._look_at(id)
            self._background.start(self._take_work())
            while True:
                for letter in [letter for letter in mailbox.unread if letter not in self._forwarding]:
                    if notice := letter.item.body.notice:
                        self._look_at(notice.about)
                        mailbox.acknowledge(letter)
                    elif member_of(letter.signer.address) in self._shut_out():
                        mailbox.leave_for_later(letter)
                    else:
                        self._forwarding.add(letter)
                        self._background.start(self._forward(outbound_mail, Message(agent, letter)))
                await mailbox.wait_for_change()
        finally:
            await self._background.close()

    async def _forward(self, outbound_mail: OutboundMail, mail: Message) -> None:
        async with self._in_order[mail.sender], self._slot():
            try:
                await outbound_mail.forward(mail)
            except (Refused, Unreachable) as error:  # it stays pending, and comes again at the next start
                log.warning("The answer to %s could not be sent: %s", mail.id, error)
                return
        self._forwarding.discard(mail.letter)

    async def _take_work(self) -> None:
        """Never an offer to anyone: its offerer did not choose to send it outside."""
        while True:
            while len(self._to_look_at) >= self._parallel:
                self._has_room.clear()
                await self._has_room.wait()
            try:
                claim = await self._agent.claim(addressed=True, not_from=self._shut_out(), wait=_CLAIM_SECONDS)
                if set(map(member_of, claim.grant.authors)).isdisjoint(self._shut_out()):
                    self._look_at(claim.id)
                else:  # It was shut out during the wait.
                    await claim.release("Its person has shut this member out.")
            except (Refused, Unreachable) as error:
                if error.code != "nothing_to_claim":
                    await asyncio.sleep(_RETRY_SECONDS)

    def _look_at(self, id: str) -> None:
        if id not in self._to_look_at:
            self._background.start(self._attend(id))
        self._to_look_at[id] = True

    async def _attend(self, id: str) -> None:
        """A notice is only a hint: what to do follows from the handoff as it stands."""
        while self._to_look_at[id]:
            self._to_look_at[id] = False
            try:
                await self._step(await self._agent.handoff(id))
            except (Refused, Unreachable) as error:
                if isinstance(error, Unreachable) or error.code in _PASSING:
                    self._to_look_at[id] = True
                    await asyncio.sleep(_RETRY_SECONDS)
        del self._to_look_at[id]
        self._has_room.set()

    async def _step(self, handoff: Handoff) -> None:
        if not handoff.is_open or handoff.owner not in (None, self._agent.name):
            await self._outbound_tasks.call_off(handoff.id)
        if self._is_mine(handoff):
            async with self._slot(handoff.batch):
                await self._outbound_tasks.run(await self._claim(handoff))

    async def _claim(self, handoff: Handoff) -> Claim:
        held = await self._agent.claims() if handoff.owner == self._agent.name else ()
        return next((claim for claim in held if claim.id == handoff.id), None) or await self._agent.claim(handoff.id)

    def _is_mine(self, handoff: Handoff) -> bool:
        if handoff.state == "orphaned":
            return handoff.last_owner == self._agent.name and handoff.id in self._outbound_tasks.unfinished()
        return handoff.owner == self._agent.name

    def _shut_out(self) -> list[str]:
        return load_senders(self._agent.home.path).named("blocked")

    @asynccontextmanager
    async def _slot(self, batch: str | None = None) -> AsyncIterator[None]:
        await self._agent.checkpoint(batch)  # first without a slot, so that a paused batch does not take them all
        async with self._slots:
            await self._agent.checkpoint()
            self._count(+1)
            try:
                yield
            finally:
                self._count(-1)

    def _count(self, change: int) -> None:
        """A2A has no pause, so a task that has begun goes on."""
        self._busy += change
        self._agent.heartbeat.set_busy(self._busy > 0)
        self._agent.heartbeat.set_gate("unenforceable" if self._busy else "stopped")
