"""Two scripted coordinators for the same six jobs. Neither is a model: they differ only in what they read and do."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from squadbus import Agent
from squadbus.control.governance_actions import Job

T = TypeVar("T")


@dataclass
class Meter:
    """Counts a coordinator's SDK calls and the JSON that they return, which a model would have to read."""

    calls: int = 0
    bytes_read: int = 0
    preparation_seconds: float = 0.0
    recoveries: int = 0

    async def call(self, call: Awaitable[T]) -> T:
        started = time.monotonic()
        result = await self.wait(call)
        self.preparation_seconds += time.monotonic() - started
        return result

    async def wait(self, call: Awaitable[T]) -> T:
        result = await call
        self.calls += 1
        self.bytes_read += len(msgspec.json.encode(result, enc_hook=lambda offered: {"id": offered.id}))
        return result


async def rereading(agent: Agent, meter: Meter, batch: str, jobs: list[Job], worker: Callable[[], str]) -> None:
    """Like a conversation: before each step it reads the roster and every handoff, and works out what is next."""

    async def every_handoff() -> list:
        return [handoff async for handoff in agent.handoffs()]

    while True:
        await meter.call(agent.who())
        everything = [await meter.call(agent.handoff(one.id)) for one in await meter.call(every_handoff())]
        ours = {handoff.title: handoff for handoff in everything if handoff.batch == batch}
        if orphan := next((handoff for handoff in ours.values() if handoff.state == "orphaned"), None):
            meter.recoveries += 1
            current = await meter.call(agent.retry(orphan.id, to=worker()))
        elif job := next((job for job in jobs if job.title not in ours), None):
            terms = {"data": job.data, "lease": job.lease, "evidence": job.evidence, "attachments": job.files}
            current = await meter.call(agent.offer(job.title, batch=batch, to=worker(), **terms))
        else:
            return
        await meter.wait(agent.outcome(current.id))


async def dispatching(agent: Agent, meter: Meter, batch: str, jobs: list[Job], worker: Callable[[], str]) -> None:
    """It offers the batch once, and from then on lets the hub say what is next."""
    await meter.call(agent.offer_batch(batch, jobs))
    while (await meter.call(agent.status(batch))).next:
        sent = await meter.call(agent.dispatch(batch, worker()))
        if (await meter.wait(agent.outcome(sent.id))).state == "orphaned":
            meter.recoveries += 1
            await meter.call(agent.retry(sent.id))
    await meter.call(agent.batch(batch))
