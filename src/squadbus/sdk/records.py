"""Reading history, and adding notes to it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import stop
from squadbus.bus.rpc.calls import Result
from squadbus.bus.wire import subjects
from squadbus.bus.wire.export import Export, ExportPage
from squadbus.bus.wire.frames import Item, encode_item
from squadbus.bus.wire.history import (
    CATCHING_UP,
    SHORTEST_SECRET,
    Delivery,
    GetIndexHealth,
    HistoryAction,
    Record,
    Redact,
    Redacted,
    Search,
    Track,
)
from squadbus.bus.wire.notes import NOTE_ITEM, Note
from squadbus.identity.keys import random_token
from squadbus.identity.names import clean_name
from squadbus.sdk.causes import Chain, trace
from squadbus.sdk.client import Client

if TYPE_CHECKING:  # these load the rules, which an agent has no use for
    from squadbus.control.audit.past import Past
    from squadbus.control.audit.verifier import Verdict
    from squadbus.verification import Progress

_FOLLOW_SECONDS = 10
_PAGE = 1000


class Recording(Client):
    on_history_progress: Callable[[str], None] | None = None  # hears how long work is getting on

    async def note(
        self, kind: str, text: str = "", *, about: str | Iterable[str] = (), data: Any = None, **options: Any
    ) -> str:
        """Stores a signed fact that the whole squad may read, and returns its id."""
        self.squad.require_room()
        session, keys = self.session, (about,) if isinstance(about, str) else tuple(about)
        options = self._context(await self._uploaded(options))
        n = session.author.next_number()
        item = encode_item(Item(n, Note(text, keys, data), **options), NOTE_ITEM)
        await session.outbox.put(subjects.note(clean_name(kind, "kind of note"), session.me.member_id), item)
        return f"{session.author.tag}-{n}"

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
        filters = {"after": after, "limit": _PAGE, "before": end} | filters
        search = Search(**filters)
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
                await self.session.connection.before_retry()
                continue
            for record in page.records:
                yield record
            search = msgspec.structs.replace(search, after=page.position, limit=_PAGE)

    async def delivery(self, id: str) -> Delivery:
        """When a message was stored, shown and answered."""
        if found := await self.ask_history(Track((id,))):
            return found[0]
        raise Refused("unknown_message", f"There is no message {id} that you may read. `squadbus history` lists them.")

    async def why(self, agent: str, at: int | None = None) -> Chain:
        """Follows the last thing that an agent did by the time `at` back to the person or offer that started it."""
        address = await self.full_name(agent)
        kinds = ("mail", "turn", "handoff")
        acts = [act for kind in kinds for act in await self.history(sender=address, kind=kind, until=at, limit=1)]
        if not acts:
            raise Refused(
                "nothing_recorded", f"History has no turn, mail or work of {address} that you may read by then."
            )
        return await trace(self.history, max(acts, key=lambda act: act.position))

    async def status_at(self, at: int, batch: str | None = None) -> "Past":
        """The squad's state at a past millisecond. It reads the whole ledger up to then."""
        from squadbus.control.audit.past import fold

        async def events() -> AsyncIterator[Record]:
            count = 0
            async for record in self.replay(kind="ledger", until=at):
                if (count := count + 1) % 20_000 == 0 and self.on_history_progress is not None:
                    self.on_history_progress(f"Replayed {count:,} events")
                yield record

        return await fold(self.squad.name, events(), at, self.name, batch)

    async def export(self, progress: "Progress | None" = None) -> AsyncGenerator[ExportPage, None]:
        """Every stored frame, a page at a time. Written one to a line, their `lines` verify offline."""
        await self.history(limit=1)  # by then the hub has put on record which frames came in invalid
        done, coming = 0, asyncio.create_task(self.do(Export()))
        try:
            while True:
                page = await coming
                if page.through is not None:
                    coming = asyncio.create_task(self.do(Export(page.through, page.until)))
                    await asyncio.sleep(0.001)  # it goes out now, so that the hub reads while our caller works
                done += len(page.lines) - 1
                if progress is not None:
                    progress(done, done + page.frames_left)
                yield page
                if page.through is None:
                    return
        finally:
            await stop(coming)

    async def verify(self, progress: "Progress | None" = None) -> "Verdict":
        """Checks here, not on the hub, every signature, the ledger's chain and each recorded decision."""
        from squadbus.verification import verify_pages

        async with aclosing(self.export(progress)) as pages:
            return await verify_pages(pages, self.home.profile.root)

    async def redact(self, secret: str | None = None, *, id: str | None = None, dry_run: bool = False) -> Redacted:
        """Erases a secret wherever the hub stores it, or all that one message or note says. It cannot be undone."""
        if secret is not None and len(secret) < SHORTEST_SECRET:
            raise Refused("invalid", f"A secret needs {SHORTEST_SECRET} characters or more. Redact its message by id.")
        await self.ask_history(GetIndexHealth())  # the call below waits for ever, so learn first that someone is there
        return await self.ask_history(Redact(secret, id, dry_run), wait=float("inf"))

    async def full_name(self, typed: str) -> str:
        """The address that a name means. One that has left the roster is taken as typed, since history still has it."""
        try:
            return (await self.session.directory.find(typed, self.session.me.member)).address
        except Refused as refusal:
            name = typed.strip().lower()
            if refusal.code in ("unknown_recipient", "not_shared"):
                for address in (name, f"{self.session.me.member}/{name}"):
                    if await self.history(agent=address, limit=1):
                        return address
            raise

    async def ask_history(self, action: HistoryAction[Result], *, wait: float = 0) -> Result:
        """Like `do`, but it waits for as long as the hub's index takes to catch up."""
        request_id = random_token()  # by which the hub knows when this was first asked
        while True:
            try:
                return await self.do(action, wait=wait, request_id=request_id)
            except Refused as refusal:
                if refusal.code != CATCHING_UP:
                    raise
                if self.on_history_progress is not None:
                    self.on_history_progress(refusal.message.removesuffix(". Ask again."))
