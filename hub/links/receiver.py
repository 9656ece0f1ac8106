"""Stores one lane's parcels from a linked squad, each frame once.

A frame is stored with a mark that says where its own hub had it. The last mark on a subject is therefore exactly how
far that subject has come, and is written by the same fsync as the frame.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from squadbus.base.errors import Refused
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.hub.links.connection import LinkConnection
from squadbus.hub.links.link_policy import LinkPolicy
from squadbus.hub.links.packets import Carried, Chunk, Parcel, ParcelAck

_MARK = "Link-Mark"


class Receiver:
    def __init__(self, hub: Connection, link: LinkConnection, policy: Callable[[], LinkPolicy]) -> None:
        self._hub, self._link, self._policy = hub, link, policy
        self._marks: dict[str, tuple[int, ...]] = {}
        self._latest: asyncio.Queue[tuple[Parcel, str]] = asyncio.Queue(1)

    def take(self, parcel: Parcel, session: str) -> None:
        """It takes the place of any that waits, whose sender has given up on it."""
        if self._latest.full():
            self._latest.get_nowait()
        self._latest.put_nowait((parcel, session))

    async def run(self) -> None:
        while True:
            parcel, session = await self._latest.get()
            self._link.send(ParcelAck(parcel.lane, session, parcel.number, await self._store_parcel(parcel)))

    async def _store_parcel(self, parcel: Parcel) -> tuple[int, ...]:
        policy, refused = self._policy(), []
        if parcel.chunk is not None and policy.takes_chunk(parcel.chunk.subject):
            await self._store_chunk(parcel.chunk)
        by_subject = defaultdict(list)
        for carried in parcel.frames:
            try:
                by_subject[policy.mail_in(parcel.lane, carried.to, bytes(carried.frame))].append(carried)
            except Refused as refusal:
                policy.trust.refused[refusal.code] += 1
                refused.append(carried.sequence)
        async with asyncio.TaskGroup() as tasks:
            for subject, frames in by_subject.items():
                tasks.create_task(self._store(subject, frames))
        return tuple(refused)

    async def _store(self, subject: str, frames: list[Carried]) -> None:
        if subject not in self._marks:
            last = await streams.last(self._hub, subjects.stream_of(subject), subject)
            self._marks[subject] = tuple(map(int, ((last and last.header(_MARK)) or "0 0").split()))
        for carried in frames:
            sequence, time = self._marks[subject]
            # A restore takes their sequences back and a corrected clock their times, so a repeat must fail on both.
            if carried.sequence > sequence or carried.time > time:
                mark = {_MARK: f"{carried.sequence} {carried.time}"}
                await streams.store(self._hub, subject, bytes(carried.frame), headers=mark)
                self._marks[subject] = carried.sequence, carried.time

    async def _store_chunk(self, chunk: Chunk) -> None:
        if await streams.last(self._hub, subjects.FILES, chunk.subject) is None:
            await streams.store(self._hub, chunk.subject, chunk.data)
