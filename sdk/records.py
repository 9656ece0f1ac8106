"""Reading history, and adding notes to it."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

import msgspec

from squadbus.bus import subjects
from squadbus.bus.frames import Item, encode_item
from squadbus.bus.history import Delivery, Record, Search, Track
from squadbus.bus.notes import NOTE_ITEM, Note
from squadbus.client import Client
from squadbus.identity.names import clean_name

_FOLLOW_SECONDS = 10


class Recording(Client):
    async def note(
        self, kind: str, text: str = "", *, about: Iterable[str] = (), data: Any = None, **options: Any
    ) -> str:
        """Stores a signed fact that the whole squad may read, and returns its id."""
        station = self.station
        n = station.author.next_number()
        item = encode_item(Item(n, Note(text, tuple(about), data), **self._context(options)), NOTE_ITEM)
        await station.outbox.put(subjects.note(clean_name(kind, "kind of note"), station.me.member_id), item)
        return f"{station.author.tag}-{n}"

    async def history(self, **filters: Any) -> list[Record]:
        """The latest records that match, oldest first. The filters are `Search`'s fields."""
        return (await self.do(Search(**filters))).records

    async def follow(self, **filters: Any) -> AsyncIterator[Record]:
        """What `history` gives, and then each new record that matches."""
        search = Search(**filters)
        while True:
            page = await self.do(search, wait=0 if search.after is None else _FOLLOW_SECONDS)
            for record in page.records:
                yield record
            search = msgspec.structs.replace(search, after=page.position, limit=1000)

    async def delivery(self, id: str) -> Delivery:
        """When a message was stored, shown and answered."""
        return (await self.do(Track((id,))))[0]
