"""The history service's process. A question waits until the index holds everything stored before it was asked."""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from typing import NamedTuple

import msgspec

from squadbus.bus.connection import Connection
from squadbus.bus.desk import Desk, Request
from squadbus.bus.directory import Directory
from squadbus.bus.frames import Author, Trust, now_ms
from squadbus.bus.history import CATCHING_UP, GetIndexHealth, IndexHealth, Search, Track
from squadbus.bus.tasks import wait_for
from squadbus.hub.folder import HubFolder
from squadbus.hub.history.index import VERSION, Index, delete_index
from squadbus.hub.history.indexer import Indexer
from squadbus.hub.history.sources import extents
from squadbus.identity.certificates import Signer
from squadbus.identity.errors import Refused
from squadbus.identity.files import private_folder

_SLICE_SECONDS = 0.2
_PROGRESS_SECONDS = 3.0  # then the asker hears how far there is to go, before its patience ends
_FOLLOW_SECONDS = 0.05
_REST_SECONDS = 1.0
_BUSY_BYTES_PER_SECOND = 200_000
_BUSY_SLICE_SECONDS = 0.02
_READS_ALL = frozenset({"operator", "auditor"})

Key = tuple[str, str, int]


class _Asked(NamedTuple):
    request: Request
    at: float


async def serve(folder: HubFolder, connection: Connection, trust: Trust, ready: Callable[[], None]) -> None:
    path = private_folder(folder.indexes) / "history.sqlite"
    try:
        async with AsyncExitStack() as stack:
            directory = await stack.enter_async_context(Directory(connection, trust))
            index = stack.enter_context(closing(Index(path)))
            stored = await extents(connection)
            reached = index.progress.sequences
            if index.progress.version != VERSION or any(
                name not in stored or stored[name].last < reached[name] for name in reached
            ):
                raise sqlite3.DatabaseError("it does not match the streams")
            desk = Desk(connection, Author(folder.credential), trust, "history", [Search, Track, GetIndexHealth])
            stack.push_async_callback(desk.close)
            await desk.serve(directory.squad.members.values())
            ready()
            await _Historian(desk, directory, trust, index, Indexer(connection, trust, index)).run()
    except sqlite3.DatabaseError as error:
        if error.__dict__.get("sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise Refused("index_unwritable", f"History's index cannot be written: {error}") from None
        delete_index(path)
        raise Refused("index_rebuilding", f"History's index is being rebuilt: {error}") from None


class _Historian:
    def __init__(self, desk: Desk, directory: Directory, trust: Trust, index: Index, indexer: Indexer) -> None:
        self._desk, self._directory, self._trust, self._index, self._indexer = desk, directory, trust, index, indexer
        self._asked: dict[Key, _Asked] = {}
        self._following: dict[Key, Request] = {}
        self._followed_to = 0
        self._pass_began = 0.0
        self._last_look = (0.0, 0)
        directory.on_change.add(lambda _: desk.knock.set())

    async def run(self) -> None:
        while True:
            await self._desk.serve(self._directory.squad.members.values())
            await self._take_calls()
            wanted = bool(self._asked or self._following)
            busy = not wanted and await self._bus_is_busy()
            if not self._indexer.working:
                self._pass_began = time.monotonic()
                await self._indexer.begin()
            await self._indexer.work(_BUSY_SLICE_SECONDS if busy else _SLICE_SECONDS)
            if wanted:
                await self._directory.refresh()  # a role counts from the moment it is granted or taken away
                self._answer_asked()
                self._answer_followers()
                self._desk.flush()
            if not self._asked and (busy or not self._indexer.working):
                await wait_for(self._desk.knock, _FOLLOW_SECONDS if self._following else _REST_SECONDS)

    async def _bus_is_busy(self) -> bool:
        """History yields by resting and not by a low priority, which would starve it on a busy machine."""
        await self._indexer.look()
        (then, size_then), now = self._last_look, time.monotonic()
        self._last_look = now, sum(extent.size for extent in self._indexer.extents.values())
        return self._last_look[1] - size_then > _BUSY_BYTES_PER_SECOND * (now - then)

    async def _take_calls(self) -> None:
        for request in self._desk.take():
            key = (request.signer.key_ids[-1], request.session, request.item.n)
            self._following.pop(key, None)
            if isinstance(request.action, GetIndexHealth):
                await self._indexer.look()
                progress = self._index.progress
                refused = dict(self._trust.refused + Counter(progress.refused))
                health = IndexHealth(progress.records, self._indexer.frames_behind, self._index.size, refused)
                self._desk.answer(request, health)
            else:
                self._asked[key] = _Asked(request, self._asked[key].at if key in self._asked else time.monotonic())
        self._desk.flush()

    def _answer_asked(self) -> None:
        for key, (request, at) in list(self._asked.items()):
            if not self._indexer.working and at <= self._pass_began:
                self._answer(key, request)
            elif time.monotonic() - at > _PROGRESS_SECONDS:
                message = f"History is catching up: {self._indexer.frames_behind:,} frames to go. Ask again."
                self._desk.refuse(request, Refused(CATCHING_UP, message))
            else:
                continue
            del self._asked[key]

    def _answer_followers(self) -> None:
        news = self._followed_to != self._index.progress.position
        self._followed_to = self._index.progress.position
        for key, request in list(self._following.items()):
            if request.item.body.expires < now_ms():
                del self._following[key]
            elif news:
                self._answer(key, self._following.pop(key))

    def _answer(self, key: Key, request: Request) -> None:
        try:
            reader = self._reader(request.signer)
            match request.action:
                case Track(ids):
                    self._desk.answer(request, [found for id in ids if (found := self._index.track(id, reader))])
                case Search() as search:
                    page = self._index.search(search, reader)
                    if page.records or request.item.body.mode != "wait":
                        self._desk.answer(request, page)
                    else:
                        request.action = msgspec.structs.replace(search, after=page.position)
                        self._following[key] = request
        except Refused as refusal:
            self._desk.refuse(request, refusal)

    def _reader(self, signer: Signer) -> str | None:
        """The member whose mail the asker may read; None if it may read everything."""
        member = self._directory.squad.members.get(signer.member)
        if member is None or member.id != signer.member_id or self._trust.revoked_at(signer) is not None:
            raise Refused("revoked", "You are no longer a member of this squad.")
        return None if signer.role == "person" and _READS_ALL & set(member.roles) else member.id
