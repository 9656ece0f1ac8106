"""The history service's process. A question waits until the index holds everything stored before it was asked."""

import asyncio
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

import msgspec

from squadbus.base.errors import Refused, best_effort
from squadbus.base.files import private_folder
from squadbus.base.tasks import wait_for
from squadbus.bus.directory import Directory
from squadbus.bus.nats.connection import Connection
from squadbus.bus.rpc.server import Request, RpcServer
from squadbus.bus.wire.export import Export, ExportPage
from squadbus.bus.wire.frames import Author, Trust, now_ms
from squadbus.bus.wire.history import (
    CATCHING_UP,
    Deleted,
    DeleteStored,
    Delivery,
    GetIndexHealth,
    IndexHealth,
    Redact,
    Redacted,
    Search,
    Track,
)
from squadbus.hub.activity import Activity
from squadbus.hub.alerts import Announcer
from squadbus.hub.extents import extents
from squadbus.hub.folder import HubFolder
from squadbus.hub.history import database
from squadbus.hub.history.allowance import Allowance, index_unwritable
from squadbus.hub.history.deliveries import track, track_from
from squadbus.hub.history.erasure import delete_database, finish_erasing, forget_redacted, make_forget
from squadbus.hub.history.exporting import export_page
from squadbus.hub.history.index import Index
from squadbus.hub.history.indexer import Indexer
from squadbus.hub.history.questions import Key, Questions, key_of
from squadbus.hub.history.redactor import Redactor
from squadbus.hub.integrity.known import all_extents
from squadbus.hub.integrity.watch import StreamWatch
from squadbus.hub.links.inquiries import answer_inquiries, with_shown_abroad
from squadbus.hub.storage.deletion import Deletion, accounts_named
from squadbus.identity.certificates import Signer

_SLICE_SECONDS = 0.2
_FOLLOW_SECONDS = 0.05
_SHARE_SECONDS = 0.1  # one member's part of a step, so that its searches cannot hold up another's
_REST_SECONDS = 1.0
_LAST_LOOK_SECONDS = 1.0
_WORTH_A_REBUILD_BYTES = 1024 * 1024
_BUSY_BYTES_PER_SECOND = 200_000
_BUSY_SLICE_SECONDS = 0.02
_MOST_SECONDS_BEHIND = 60  # it gives way to a burst, but this far behind it works at full speed
_READS_ALL = ("operator", "auditor")
_ACTIONS = Search, Track, GetIndexHealth, Export, Redact, DeleteStored
_DISK_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


async def serve(folder: HubFolder, connection: Connection, trust: Trust, ready: Callable[[], None]) -> None:
    path = private_folder(folder.indexes) / database.NAME
    try:
        async with AsyncExitStack() as stack:
            directory = await stack.enter_async_context(Directory(connection, trust))
            await finish_erasing(connection, Announcer(connection, Author(folder.credential)), trust)
            await stack.enter_async_context(forget_redacted(connection, "history", path))
            index = stack.enter_context(database.opened(path))
            await HistoryService(folder, connection, trust, directory, index).run(ready)
    except* sqlite3.DatabaseError as errors:
        if errors.subgroup(lambda error: getattr(error, "sqlite_errorname", "").startswith(_DISK_ERRORS)):
            raise index_unwritable() from None
        delete_database(path)
        raise Refused("index_rebuilding", f"History's index is being rebuilt: {errors.exceptions[0]}") from None


class HistoryService:
    def __init__(
        self, folder: HubFolder, connection: Connection, trust: Trust, directory: Directory, index: Index
    ) -> None:
        self._connection, self._trust, self._directory, self._index = connection, trust, directory, index
        self._author = author = Author(folder.credential)
        self._announcer = announcer = Announcer(connection, author)
        self._rpc_server = rpc_server = RpcServer(connection, author, trust, "history", _ACTIONS)
        self._indexer = Indexer(connection, announcer, trust, directory, index)
        self._redactor = Redactor(connection, announcer, trust, directory, index, self._catch_up, self._note_progress)
        self._watch = StreamWatch(folder, connection, author, trust, directory, index)
        self._allowance, self._activity = Allowance(folder), Activity(connection, rpc_server.has_calls)
        self._progress: str | None = None  # of the redaction or deletion that is under way
        self._erasing: Key | None = None
        self._has_deleted = False
        self._size_when_stalled: int | None = None
        self._asked = Questions()
        self._following: dict[Key, Request] = {}
        self._awaiting_pass: list[tuple[float, asyncio.Event]] = []
        self._spent: defaultdict[str, float] = defaultdict(float)  # on each member's questions, in this step
        self._last_look = (0.0, 0)
        self._jobs = asyncio.TaskGroup()
        directory.on_change.add(lambda _: rpc_server.has_calls.set())

    async def run(self, ready: Callable[[], None]) -> None:
        await self._watch.begin()
        stored, reached = await extents(self._connection), self._index.progress.sequences
        if any(name not in stored or stored[name].last < reached[name] for name in reached):
            raise sqlite3.DatabaseError("it does not match the streams")
        try:
            await self._rpc_server.serve(self._directory.squad.members.values())
            ready()
            async with self._jobs:
                self._jobs.create_task(answer_inquiries(self._connection, self._track_from))
                self._jobs.create_task(self._watch.scan_daily())
                self._jobs.create_task(self._watch.watch_nodes())
                while True:
                    await self._rpc_server.serve(self._directory.squad.members.values())
                    self._take_calls()
                    await self._step()
        except asyncio.CancelledError:
            with best_effort():
                async with asyncio.timeout(_LAST_LOOK_SECONDS):
                    self._watch.compare(await all_extents(self._connection))
            raise
        finally:
            self._watch.save()
            await self._rpc_server.close()

    async def _step(self) -> None:
        indexer, wanted = self._indexer, bool(self._asked or self._following or self._awaiting_pass)
        busy = await self._look() and not wanted
        if not indexer.working:
            await indexer.begin()
        allowance = self._allowance.left(indexer.bytes_taken)
        if not allowance and (indexer.working or self._index.is_expiring):
            await self._stall()
            return
        self._size_when_stalled = None
        await indexer.work(_BUSY_SLICE_SECONDS if busy and self._may_give_way() else _SLICE_SECONDS, allowance)
        if self._index.is_expiring:
            if self._index.size > allowance:  # clearing words out needs room for a second copy of them
                raise sqlite3.DatabaseError("there is no room to clear expired mail out of it")
            self._index.expire(_SLICE_SECONDS)
        if wanted:
            await self._directory.refresh()  # a role counts from the moment it is granted or taken away
            self._spent.clear()
            self._answer_asked()
            self._answer_followers()
            self._rpc_server.flush()
            while self._awaiting_pass and self._indexer.has_all_from(self._awaiting_pass[0][0]):
                self._awaiting_pass.pop(0)[1].set()
        has_work = indexer.working or self._index.is_expiring
        if not (self._asked or self._awaiting_pass) and ((busy and self._may_give_way()) or not has_work):
            if self._activity.is_quiet:
                self._index.shrink()
            poll = max(_FOLLOW_SECONDS, len(indexer.extents) / 1000)  # listing many streams is work too
            await self._activity.rest(poll if self._following else _REST_SECONDS)

    async def _look(self) -> bool:
        """Whether the bus is busy. History yields by resting: a low priority would starve it on a busy machine."""
        before = self._indexer.extents
        self._watch.compare(await self._indexer.look())
        if self._indexer.extents != before or self._indexer.working:
            self._activity.note()
        (then, size_then), now = self._last_look, time.monotonic()
        self._last_look = now, sum(extent.size for extent in self._indexer.extents.values())
        return self._last_look[1] - size_then > _BUSY_BYTES_PER_SECOND * (now - then)

    async def _stall(self) -> None:
        """With no room to index, it still answers what needs no index, deletions above all."""
        size = self._last_look[1]
        if size < (self._size_when_stalled or 0) - _WORTH_A_REBUILD_BYTES:
            raise sqlite3.DatabaseError("it holds much that has been deleted")
        self._size_when_stalled = max(size, self._size_when_stalled or 0)
        for request in self._asked.ready(lambda *_: True):
            self._rpc_server.refuse(request, index_unwritable())
        self._rpc_server.flush()
        await wait_for(self._rpc_server.has_calls, _REST_SECONDS)

    def _may_give_way(self) -> bool:
        return self._indexer.seconds_behind < _MOST_SECONDS_BEHIND

    async def _catch_up(self) -> None:
        self._awaiting_pass.append((time.monotonic(), done := asyncio.Event()))
        self._rpc_server.has_calls.set()
        await done.wait()

    async def _track_from(self, squad: str, ids: list[str]) -> list[Delivery]:
        await self._catch_up()
        return [found for id in ids if (found := track_from(self._index, id, squad))]

    def _take_calls(self) -> None:
        for request in self._rpc_server.take():
            key = key_of(request)
            self._following.pop(key, None)
            match request.action:
                case GetIndexHealth():
                    self._jobs.create_task(self._respond(request, self._health))
                case Export() as export:
                    self._jobs.create_task(self._respond(request, partial(self._export, request.signer, export)))
                case Redact() | DeleteStored() if self._erasing is not None:
                    if self._erasing != key:
                        message = "Another redaction or deletion is under way. Try again."
                        self._rpc_server.refuse(request, Refused("redacting", message))
                case Redact() | DeleteStored() as action:
                    self._erasing = key
                    self._jobs.create_task(self._erase(request, action))
                case _:
                    self._asked.add(request, time.monotonic())
        self._rpc_server.flush()

    async def _respond(self, request: Request, work: Callable[[], Awaitable[object]]) -> None:
        try:
            self._rpc_server.answer(request, await work())
        except Refused as refusal:
            self._rpc_server.refuse(request, refusal)
        self._rpc_server.flush()

    async def _health(self) -> IndexHealth:
        await self._indexer.look()
        progress, behind = self._index.progress, self._indexer.frames_behind
        refused, kinds = dict(self._trust.refused + Counter(progress.refused)), tuple(sorted(progress.kinds))
        return IndexHealth(
            progress.records, behind, self._index.size, refused, self._progress, kinds, self._watch.losses
        )

    async def _export(self, signer: Signer, action: Export) -> ExportPage:
        await self._require_role(signer, _READS_ALL, "export or verify all history")
        return await export_page(self._connection, self._author, self._trust, action)

    async def _erase(self, request: Request, action: Redact | DeleteStored) -> None:
        """The index goes only once the asker has its answer."""
        if isinstance(action, Redact):
            await self._respond(request, partial(self._redact, request.signer, action))
        else:
            await self._respond(request, partial(self._delete, request.signer, action))
        if self._redactor.has_erased:
            raise Refused("redacted", "Something was redacted, so this starts again from the streams.")
        if self._has_deleted:
            await make_forget(self._announcer, "history")
        self._erasing = self._progress = None

    async def _redact(self, signer: Signer, action: Redact) -> Redacted:
        await self._require_role(signer, ("operator",), "redact")
        return await self._redactor.run(action, signer.address)

    async def _delete(self, signer: Signer, action: DeleteStored) -> Deleted:
        await self._require_role(signer, ("operator",), "delete what another has stored")
        accounts = accounts_named(action.name, self._directory.squad, self._index.progress.names)
        deletion = Deletion(self._connection, accounts, action.since, self._note_progress)
        if (found := await deletion.plan()).frames and not action.dry_run:
            self._has_deleted = True
            await deletion.carry_out(self._announcer, f"{signer.address} deleted what {action.name} had stored")
        return found

    def _note_progress(self, text: str) -> None:
        self._progress = text

    async def _require_role(self, signer: Signer, roles: tuple[str, ...], doing: str) -> None:
        await self._directory.refresh()
        if not set(roles) & set(self._roles(signer)):
            raise Refused("not_operator", f"Only an {' or '.join(roles)}, in person, may {doing}. Ask one to.")

    def _answer_asked(self) -> None:
        for request in self._asked.ready(lambda one, at: self._indexer.has_all_from(at) and self._has_time_for(one)):
            self._answer(request)
        for request in self._asked.overdue(time.monotonic()):
            message = f"History is catching up: {self._indexer.frames_behind:,} frames to go. Ask again."
            self._rpc_server.refuse(request, Refused(CATCHING_UP, message))

    def _answer_followers(self) -> None:
        for key, request in list(self._following.items()):
            assert isinstance(request.action, Search)
            if request.item.body.expires < now_ms():
                del self._following[key]
            elif (request.action.after or 0) < self._index.progress.position and self._has_time_for(request):
                self._answer(self._following.pop(key))

    def _has_time_for(self, request: Request) -> bool:
        return self._spent[request.signer.member_id] < _SHARE_SECONDS

    def _answer(self, request: Request) -> None:
        started = time.monotonic()
        try:
            reader = None if set(_READS_ALL) & set(self._roles(request.signer)) else request.signer.member_id
            match request.action:
                case Track(ids):
                    deliveries = [found for id in ids if (found := track(self._index, id, reader))]
                    self._jobs.create_task(
                        self._respond(request, partial(with_shown_abroad, self._connection, deliveries))
                    )
                case Search() as search:
                    page = self._index.search(search, reader)
                    if page.records or request.item.body.mode != "wait":
                        self._rpc_server.answer(request, page)
                    else:
                        request.action = msgspec.structs.replace(search, after=page.position)
                        self._following[key_of(request)] = request
        except Refused as refusal:
            self._rpc_server.refuse(request, refusal)
        self._spent[request.signer.member_id] += time.monotonic() - started

    def _roles(self, signer: Signer) -> tuple[str, ...]:
        """A role belongs to a person: their agents do not have it."""
        member = self._directory.squad.members.get(signer.member)
        if member is None or member.id != signer.member_id or self._trust.revoked_at(signer) is not None:
            raise Refused("revoked", "You are no longer a member of this squad.")
        return member.roles if signer.role == "person" else ()
