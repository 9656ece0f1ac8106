"""Sends one lane's parcels to a linked squad, one at a time, and the files that must be there before them."""

import asyncio
import itertools
from collections.abc import Iterable

from squadbus.base.errors import Refused
from squadbus.base.tasks import wait_for
from squadbus.bus.files import FILES, chunk_subjects
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire.frames import Attachment
from squadbus.hub.links.connection import LinkConnection
from squadbus.hub.links.packets import Carried, Chunk, Lane, Parcel, ParcelAck

_RESEND_SECONDS = 10.0
_FILES_REMEMBERED = 1000


class Sender:
    def __init__(self, lane: Lane, hub: Connection, line: LinkConnection) -> None:
        self._lane, self._hub, self._line = lane, hub, line
        self._numbers = itertools.count(1)
        self._under_way = ("", 0)
        self._stowed: ParcelAck | None = None
        self._news = asyncio.Event()
        self._chunks_across: dict[str, int] = {}  # by location, so that a file carries on after a break
        line.on_restart.add(self._news.set)

    def on_stowed(self, stowed: ParcelAck) -> None:
        if (stowed.session, stowed.number) == self._under_way:
            self._stowed = stowed
            self._news.set()

    async def send(self, frames: list[Carried], chunk: Chunk | None = None) -> ParcelAck | None:
        """One try. None means that it is time for another, perhaps after a long wait for the link."""
        self._under_way, self._stowed = (self._line.session, next(self._numbers)), None
        self._news.clear()
        if self._line.is_up:
            self._line.send(Parcel(self._lane, self._under_way[1], frames, chunk))
        await wait_for(self._news, _RESEND_SECONDS)
        return self._stowed

    async def send_files(self, attachments: Iterable[Attachment], member_ids: frozenset[str]) -> bool:
        """Only those that our own members stored. One that is not here is left out, and its reader is told so."""
        for attachment in dict.fromkeys(attachments):
            try:
                chunks = chunk_subjects(attachment)
            except Refused:
                continue
            if chunks[0].rpartition(".")[2] in member_ids and not await self._send_file(attachment.location, chunks):
                return False
        return True

    async def _send_file(self, location: str, chunks: list[str]) -> bool:
        for index in range(self._chunks_across.get(location, 0), len(chunks)):
            if (stored := await streams.fetch(self._hub, FILES, {"seq": 1, "next_by_subj": chunks[index]})) is None:
                break
            if await self.send([], Chunk(chunks[index], stored.data)) is None:
                return False
            self._chunks_across[location] = index + 1
            if len(self._chunks_across) > _FILES_REMEMBERED:
                del self._chunks_across[next(iter(self._chunks_across))]
        return True
