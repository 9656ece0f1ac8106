"""Sends one lane's parcels to a linked squad, one at a time, and the files that must be there before them."""

from collections.abc import Iterable

from cachetools import LRUCache

from squadbus.base.errors import Refused
from squadbus.bus.files import chunk_subjects
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Attachment
from squadbus.hub.links.connection import LinkConnection
from squadbus.hub.links.packets import Carried, Chunk, Lane, Parcel, ParcelAck

_RESEND_SECONDS = 10.0
_FILES_REMEMBERED = 1000


class Sender:
    def __init__(self, lane: Lane, hub: Connection, link: LinkConnection) -> None:
        self._lane, self._hub, self._link = lane, hub, link
        # By location, so that a file carries on after a break.
        self._chunks_across: LRUCache[str, int] = LRUCache(_FILES_REMEMBERED)

    async def send(self, frames: list[Carried], chunk: Chunk | None = None) -> ParcelAck | None:
        """One try. None means that it is time for another, perhaps after a long wait for the link."""
        return await self._link.request(lambda n: Parcel(self._lane, n, frames, chunk), ParcelAck, _RESEND_SECONDS)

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
            stored = await streams.fetch_expected(self._hub, subjects.FILES, {"seq": 1, "next_by_subj": chunks[index]})
            if stored is None:
                break
            if await self.send([], Chunk(chunks[index], stored.data)) is None:
                return False
            self._chunks_across[location] = index + 1
        return True
