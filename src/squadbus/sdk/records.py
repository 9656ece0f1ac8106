"""Reading history, and adding notes to it."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from squadbus.base.errors import Refused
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
    Page,
    Record,
    Redact,
    Redacted,
    Search,
    Track,
)
from squadbus.bus.wire.notes import NOTE_ITEM, Note
from squadbus.identity.keys import random_token
from squadbus.identity.names import clean_name
from squadbus.sdk.attachments import Attachables
from squadbus.sdk.causes import Chain, explain
from squadbus.sdk.client import Client
from squadbus.sdk.paging import pages, prefetched

if TYPE_CHECKING:  # these load the rules, which an agent has no use for
    from squadbus.control.audit.past import Past
    from squadbus.control.audit.verifier import Verdict
    from squadbus.verification import Progress

_FOLLOW_SECONDS = 10
_PAGE = 1000


class Recording(Client):
    on_history_progress: Callable[[str], None] | None = None  # hears how long work is getting on

    async def note(
        self,
        kind: str,
        text: str = "",
        *,
        about: str | Iterable[str] = (),
        data: Any = None,
        attachments: Attachables = (),
        cause: str | None = None,
        trace: str | None = None,
    ) -> str:
        """Stores a signed fact that the whole squad may read, and returns its id."""
        session, keys = self.session, (about,) if isinstance(about, str) else tuple(about)
        extras = await self._extras(attachments, cause, trace)
        n = session.author.next_number()
        item = encode_item(Item(n, Note(text, keys, data), **extras), NOTE_ITEM)
        await session.outbox.put(subjects.note(clean_name(kind, "kind of note"), session.me.member_id), item)
        return f"{session.author.tag}-{n}"

    async def history(
        self,
        *,
        limit: int = 100,
        after: int | None = None,
        before: int | None = None,
        since: int | None = None,
        until: int | None = None,
        id: str | None = None,
        kind: str | None = None,
        agent: str | None = None,
        sender: str | None = None,
        to: str | None = None,
        channel: str | None = None,
        thread: str | None = None,
        about: str | None = None,
        text: str | None = None,
        event: str | None = None,
        skip_kinds: Iterable[str] = (),
        skip_events: Iterable[str] = (),
    ) -> list[Record]:
        """The latest records that match, oldest first; with `after`, the first. `Search` describes the filters."""
        search = Search(
            after, before, min(limit, _PAGE), since, until, id, kind, agent, sender, to, channel, thread, about, text
        )
        search = replace(search, event=event, skip_kinds=tuple(skip_kinds), skip_events=tuple(skip_events))
        records: list[Record] = []

        def following(page: Page) -> Search | None:
            if not page.more or len(records) >= limit:
                return None
            rest = replace(search, limit=min(limit - len(records), _PAGE))
            return replace(rest, before=records[0].position) if after is None else replace(rest, after=page.position)

        async for page in pages(self.ask_history, search if limit > 0 else None, following):
            records = page.records + records if after is None else records + page.records
        return records

    async def replay(
        self,
        *,
        after: int = 0,
        before: int | None = None,
        since: int | None = None,
        until: int | None = None,
        id: str | None = None,
        kind: str | None = None,
        agent: str | None = None,
        sender: str | None = None,
        to: str | None = None,
        channel: str | None = None,
        thread: str | None = None,
        about: str | None = None,
        text: str | None = None,
        event: str | None = None,
        skip_kinds: Iterable[str] = (),
        skip_events: Iterable[str] = (),
    ) -> AsyncIterator[Record]:
        """Every record that matches, in order, up to the present. It holds one page at a time."""
        search = Search(after, before, _PAGE, since, until, id, kind, agent, sender, to, channel, thread, about, text)
        search = replace(search, event=event, skip_kinds=tuple(skip_kinds), skip_events=tuple(skip_events))

        def following(page: Page) -> Search | None:
            return replace(search, after=page.position) if page.more else None

        async for page in pages(self.ask_history, search, following):
            if page.more and search.before is None:  # or a busy squad would keep it from ending
                search = replace(search, before=(await self.ask_history(Search(limit=1))).position + 1)
            for record in page.records:
                yield record

    async def follow(
        self,
        *,
        limit: int = 100,
        after: int | None = None,
        before: int | None = None,
        since: int | None = None,
        until: int | None = None,
        id: str | None = None,
        kind: str | None = None,
        agent: str | None = None,
        sender: str | None = None,
        to: str | None = None,
        channel: str | None = None,
        thread: str | None = None,
        about: str | None = None,
        text: str | None = None,
        event: str | None = None,
        skip_kinds: Iterable[str] = (),
        skip_events: Iterable[str] = (),
    ) -> AsyncIterator[Record]:
        """What `history` gives, and then each new record that matches. It outlasts a hub that is down for a while."""
        search = Search(after, before, limit, since, until, id, kind, agent, sender, to, channel, thread, about, text)
        search = replace(search, event=event, skip_kinds=tuple(skip_kinds), skip_events=tuple(skip_events))

        async def ask(search: Search) -> Page:
            wait = 0 if search.after is None else _FOLLOW_SECONDS
            return await self.session.connection.patiently(partial(self.ask_history, search, wait=wait))

        async for page in pages(ask, search, lambda page: replace(search, after=page.position, limit=_PAGE)):
            for record in page.records:
                yield record

    async def delivery(self, id: str) -> Delivery:
        """When a message was stored, shown and answered."""
        if found := await self.ask_history(Track((id,))):
            return found[0]
        raise Refused("unknown_message", f"There is no message {id} that you may read. `squadbus history` lists them.")

    async def why(self, subject: str, at: int | None = None) -> Chain:
        """Follows a handoff, a commit, a file or an agent's last act by the time `at` back to what started it."""
        return await explain(self, subject, at)

    async def status_at(self, at: int, batch: str | None = None) -> "Past":
        """The squad's state at a past millisecond."""
        from squadbus.control.audit.past import state_at

        return await state_at(self, self.squad.name, at, batch, self.on_history_progress)

    async def export(self, progress: "Progress | None" = None) -> AsyncGenerator[ExportPage, None]:
        """Every stored frame, a page at a time. Written one to a line, their `lines` verify offline."""
        await self.history(limit=1)  # by then the hub has put on record which frames came in invalid
        done, exported = 0, pages(self.do, Export(), lambda page: page.through and Export(page.through, page.until))
        async with aclosing(prefetched(exported)) as ahead:
            async for page in ahead:
                done += len(page.lines) - 1
                if progress is not None:
                    progress(done, done + page.frames_left)
                yield page

    async def verify(self, progress: "Progress | None" = None) -> "Verdict":
        """Checks here, not on the hub, every signature, the ledger's chain and each recorded decision."""
        from squadbus.verification import verify_pages

        async with aclosing(self.export(progress)) as exported:
            return await verify_pages(exported, self.home.profile.root)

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
