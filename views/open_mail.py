"""A person's mail that is not yet settled, however old it is.

A bookmark on this device says which messages were still open at some place in history, so that the mail before that
place is read only once. It holds ids and no text, and may be deleted.
"""

import asyncio
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.base.text import shorten
from squadbus.bus.wire.history import Record, Search, Track
from squadbus.sdk.agent import Agent
from squadbus.views import needs
from squadbus.views.needs import Need

MOST_OF_A_KIND = 100  # from one sender, so that a runaway agent buries nobody else's question
_TEXT_CHARACTERS = 2000
_PAGE = 500
_BOOKMARK_EVERY = 50  # messages


class _Bookmark(msgspec.Struct):
    version: Literal[1]
    position: int
    open: list[str]


class OpenMail:
    def __init__(self, agent: Agent, recipient: str) -> None:
        self.needs: dict[str, Need] = {}
        self._agent, self._recipient = agent, recipient
        self._path = agent.home.path / "needs" / f"{agent.session.me.member_id}.{recipient.partition('/')[2]}.json"
        self._position: int | None = None
        self._since_bookmark = 0

    async def catch_up(self, dismissed: Container[str]) -> None:
        if self._position is None:
            await self._start()
        while True:
            search = Search(after=self._position, kind="mail", to=self._recipient, limit=_PAGE)
            page = await self._agent.ask_history(search)
            self._add(page.records)
            self._position = page.position
            self._since_bookmark += len(page.records)
            await self._drop_settled(dismissed)
            if not page.more:
                break
        if self._since_bookmark >= _BOOKMARK_EVERY:
            self._since_bookmark = 0
            with suppress(OSError):  # it only saves time
                write_json(self._path, _Bookmark(1, page.position, list(self.needs)))

    async def _start(self) -> None:
        try:
            bookmark = read_json(self._path, _Bookmark)
        except (OSError, Refused):
            bookmark = _Bookmark(1, 0, [])
        searches = (Search(id=id, kind="mail", to=self._recipient, limit=1) for id in bookmark.open)
        for page in await asyncio.gather(*map(self._agent.ask_history, searches)):
            self._add(page.records)
        self._position = bookmark.position

    def _add(self, mail: list[Record]) -> None:
        for record in mail:
            need, alert = needs.of_mail(record), needs.alert_in(record)
            if alert:
                self.needs = {id: older for id, older in self.needs.items() if not needs.replaces(need, older)}
            if not (alert and alert.kind == needs.CLEARED):
                text = shorten(record.text, _TEXT_CHARACTERS)
                subject = replace(record, text=text, data=record.data if alert else None)
                self.needs[need.id] = need._replace(text=text, subject=subject)

    async def _drop_settled(self, dismissed: Container[str]) -> None:
        ids = [id for id in self.needs if id not in dismissed]
        tracks = (Track(tuple(ids[start : start + _PAGE])) for start in range(0, len(ids), _PAGE))
        found = {one.id: one for some in await asyncio.gather(*map(self._agent.ask_history, tracks)) for one in some}
        counts, kept = Counter[tuple[str, str]](), []
        for need in reversed(self.needs.values()):
            # Mail that history no longer has has expired, or was lost in a restore.
            if need.id in found and not needs.is_settled(need, found[need.id]):
                counts[need.who, need.kind] += 1
                if counts[need.who, need.kind] <= MOST_OF_A_KIND:
                    kept.append(need)
        self.needs = {need.id: need for need in reversed(kept)}
