"""The load: `python -m tests.faults.clients JOURNALS SEED ROLE ADDRESS PEER...`, with SQUADBUS_HOME set.

Every client sends and reads mail. The planner, an operator, also offers and pauses; the owners claim and complete.
"""

import asyncio
import itertools
import os
import random
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import squadbus
from squadbus import Refused, Unreachable
from squadbus.control.handoff_actions import Complete, Renew
from squadbus.control.squad_actions import Pause, Resume
from tests.faults.journal import Journal

BATCHES = ("left", "right")
HOME_SQUAD = "acme"
CHANNEL = "#load"
LEASE_SECONDS = 0.5
_MOST_ON_OFFER = 10
_PATIENCE_SECONDS = 2  # shorter than some faults, so that outcomes are sometimes unknown
_TURNED_AWAY = ("nothing_to_claim", "paused", "locks_unavailable", "disk_full", "too_many_refusals")
HOLD = "hold"  # while this file is among the journals, clients begin nothing new


def agent_name(address):
    return address.partition("@")[0].partition("/")[2] or None


async def until_known(attempt):
    while True:
        with suppress(Unreachable):
            return await attempt()
        await asyncio.sleep(0.05)


@contextmanager
def _unless_full():
    try:
        yield
    except Refused as refusal:
        if "disk_full" not in str(refusal):
            raise


def note_received(journal, message):
    if message.sender.partition("@")[0] != "hub":
        journal.note("received", key=message.text, detail="repeat" if message.possible_repeat else "")


class Load:
    def __init__(self, agent, journal, rng, peers):
        self.agent, self.journal, self.rng, self.peers = agent, journal, rng, peers
        self._numbers = itertools.count(1)
        self._home = f"@{HOME_SQUAD}" if "@" in journal.name else ""  # what a visitor adds to the others' names

    def new_id(self):
        return f"{self.agent.session.author.session}-{next(self._numbers)}"

    async def _go_ahead(self):
        while (self.journal.folder / HOLD).exists():
            await asyncio.sleep(0.05)

    async def send(self):
        while True:
            await self._go_ahead()
            to, began = self.rng.choice([*self.peers, CHANNEL]), time.monotonic()
            text = f"{to} {self.new_id()}"
            with suppress(Unreachable), _unless_full():
                sent = await self.agent.send(to if to == CHANNEL else to + self._home, text)
                self.journal.note("named", began, text, detail=sent.id)
                for reader in self.peers if to == CHANNEL else [to]:
                    self.journal.note("sent", began, text, detail=reader)
            await asyncio.sleep(self.rng.uniform(0, 0.1))

    async def read(self):
        await until_known(self.agent.mailbox)
        async for message in self.agent.inbox():
            note_received(self.journal, message)

    async def offer(self):
        while True:
            status = await until_known(self.agent.status)
            for _ in range(_MOST_ON_OFFER - status.counts.get("offered", 0)):
                await self._go_ahead()
                with _unless_full():
                    await self._offer_one()
            await asyncio.sleep(0.05)

    async def _offer_one(self):
        title, began = self.new_id(), time.monotonic()
        terms = {"batch": self.rng.choice(BATCHES), "lease": LEASE_SECONDS, "attempts": 100, "request_id": title}
        offered = await until_known(lambda: self.agent.offer(title, **terms))
        self.journal.note("offered", began, offered.id, detail=title)

    async def pause(self):
        while True:
            await asyncio.sleep(self.rng.uniform(1, 3))
            target = self.rng.choice([peer for peer in self.peers if "@" not in peer])
            await self._go_ahead()
            await self._pause_once(self.rng.choice([{}, {"batch": self.rng.choice(BATCHES)}, {"target": target}]))

    async def _pause_once(self, scope):
        pausing, resuming, began = self.new_id(), self.new_id(), time.monotonic()
        pause = await until_known(lambda: self.agent.do(Pause(**scope), request_id=pausing))
        self.journal.note("paused", began, pause.scope)
        await asyncio.sleep(self.rng.uniform(0.2, 0.8))
        squad = await until_known(self.agent.session.directory.refresh)
        is_shown = any(shown.scope == pause.scope for shown in squad.pauses)
        self.journal.note("resuming", key=pause.scope, detail="" if is_shown else "missing")
        await until_known(lambda: self.agent.do(Resume(**scope), request_id=resuming))

    async def own(self):
        async with asyncio.TaskGroup() as laggards:
            while True:
                if (claim := await self._claim()) is None:
                    await asyncio.sleep(0.05)
                elif self.rng.random() < 0.1:
                    laggards.create_task(self._come_back_late(claim))
                else:
                    await self._work(claim)

    async def _claim(self):
        await self._go_ahead()
        request, began, wait = self.new_id(), time.monotonic(), self.rng.choice([0, 0, 0, 0.2])
        batch = self.rng.choice(BATCHES) + self._home if self._home else None
        try:
            claim = await until_known(lambda: self.agent.claim(batch=batch, wait=wait, request_id=request))
        except Refused as refusal:
            if refusal.code not in _TURNED_AWAY:
                raise
            self.journal.note(f"refused:{refusal.code}", began)
            return None
        self.journal.note("granted", began, claim.id, claim.fence, claim.batch.partition("@")[0])
        return claim

    async def _work(self, claim):
        """Some jobs outlast their lease, and so depend on its renewal."""
        for _ in range(self.rng.choice([1, 1, 2, 2, 3, 15])):
            began = time.monotonic()
            if claim.held:
                self.journal.note("worked", began, claim.id, claim.fence)
            await asyncio.sleep(0.04)
        await self._try(claim, "completed")
        claim.abandon()

    async def _come_back_late(self, claim):
        """An owner that stalls past its lease, and then carries on as though nothing had happened."""
        claim.abandon()
        await asyncio.sleep(LEASE_SECONDS * self.rng.uniform(0.8, 4))
        await self._try(claim, "renewed")
        await self._try(claim, "completed")

    async def _try(self, claim, kind):
        await self._go_ahead()
        request, began = self.new_id(), time.monotonic()
        action = Complete(claim.id, claim.fence, request) if kind == "completed" else Renew(claim.id, claim.fence)
        try:
            await until_known(lambda: self.agent.do(action, request_id=request))
        except Refused as refusal:
            if "stale_fence" not in str(refusal):  # also one that was too many to keep
                raise
            self.journal.note("refused:stale_fence", began, claim.id, claim.fence)
        else:
            self.journal.note(kind, began, claim.id, claim.fence, request)


async def main(journals, seed, role, address, *peers):
    journal = Journal(Path(journals), address)
    name = agent_name(address)
    asyncio.get_running_loop().add_reader(sys.stdin.fileno(), os._exit, 0)  # the harness has gone
    agent = await until_known(lambda: squadbus.connect(name, patience=_PATIENCE_SECONDS).__aenter__())
    load = Load(agent, journal, random.Random(seed), peers)
    work = [load.offer, load.pause] if role == "planner" else [load.own, load.own]
    await asyncio.gather(*(task() for task in (load.send, load.read, *work)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
