"""Reading history, and adding notes to it."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import msgspec

from squadbus.bus import subjects
from squadbus.bus.calls import Result
from squadbus.bus.frames import Item, encode_item
from squadbus.bus.history import CATCHING_UP, Delivery, HistoryAction, Record, Search, Track
from squadbus.bus.notes import NOTE_ITEM, Note
from squadbus.client import Client
from squadbus.identity.errors import Refused, Unreachable
from squadbus.identity.names import clean_name

_FOLLOW_SECONDS = 10
_PAGE = 1000


class Recording(Client):
    on_history_progress: Callable[[str], None] | None = None  # hears how long work is getting on

    async def note(
        self, kind: str, text: str = "", *, about: Iterable[str] = (), data: Any = None, **options: Any
    ) -> str:
        """Stores a signed fact that the whole squad may read, and returns its id."""
        station = self.station
        n = station.author.next_number()
        item = encode_item(Item(n, Note(text, tuple(about), data), **self._context(options)), NOTE_ITEM)
        await station.outbox.put(subjects.note(clean_name(kind, "kind of note"), station.me.member_id), item)
        return f"{station.author.tag}-{n}"

    async def history(self, *, limit: int = 100, **filters: Any) -> list[Record]:
        """The latest records that match, oldest first; with `after`, the first. The filters are `Search`'s fields."""
        records: list[Record] = []
        while len(records) < limit:
            page = await self.ask_history(Search(limit=min(limit - len(records), _PAGE), **filters))
            forward = filters.get("after") is not None
            records = records + page.records if forward else page.records + records
            if not page.more:
                break
            filters |= {"after": page.position} if forward else {"before": records[0].position}
        return records

    async def replay(self, *, after: int = 0, **filters: Any) -> AsyncIterator[Record]:
        """Every record that matches, in order, up to the present. It holds one page at a time."""
        end = (await self.ask_history(Search(limit=1))).position + 1
        search = Search(after=after, **{"limit": _PAGE, "before": end} | filters)
        while True:
            page = await self.ask_history(search)
            for record in page.records:
                yield record
            if not page.more:
                return
            search = msgspec.structs.replace(search, after=page.position)

    async def follow(self, **filters: Any) -> AsyncIterator[Record]:
        """What `history` gives, and then each new record that matches. It outlasts a hub that is down for a while."""
        search = Search(**filters)
        while True:
            try:
                page = await self.ask_history(search, wait=0 if search.after is None else _FOLLOW_SECONDS)
            except Unreachable:
                await self.station.connection.before_retry()
                continue
            for record in page.records:
                yield record
            search = msgspec.structs.replace(search, after=page.position, limit=_PAGE)

    async def delivery(self, id: str) -> Delivery:
        """When a message was stored, shown and answered."""
        if found := await self.ask_history(Track((id,))):
            return found[0]
        raise Refused("unknown_message", f"There is no message {id} that you may read. `squadbus history` lists them.")

    async def ask_history(self, action: HistoryAction[Result], *, wait: float = 0) -> Result:
        """Like `do`, but it waits for as long as the hub's index takes to catch up."""
        while True:
            try:
                return await self.do(action, wait=wait)
            except Refused as refusal:
                if refusal.code != CATCHING_UP:
                    raise
                if self.on_history_progress is not None:
                    self.on_history_progress(refusal.message.removesuffix(". Ask again."))
