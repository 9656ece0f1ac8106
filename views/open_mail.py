"""A person's mail that is not yet settled, however old it is.

A bookmark on this device says which messages were still open at some place in history, so that the mail before that
place is read only once. It holds ids and no text, and may be deleted.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.base.text import shorten
from squadbus.bus.wire.history import Delivery, Record, Search, Track
from squadbus.sdk.agent import Agent
from squadbus.sdk.paging import ask_each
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
        try:
            bookmark = read_json(self._path, _Bookmark)
        except (OSError, Refused):
            bookmark = _Bookmark(1, 0, [])
        self._position, self._left_open = bookmark.position, bookmark.open
        self._since_bookmark = 0

    async def catch_up(self, dismissed: Container[str], learn: Callable[[list[Need]], Awaitable[None]]) -> None:
        """`learn` finds out which of some needs were dismissed, and adds them to `dismissed`."""
        while True:
            searches = [Search(id=id, kind="mail", to=self._recipient, limit=1) for id in self._left_open]
            searches.append(Search(after=self._position, kind="mail", to=self._recipient, limit=_PAGE))
            *earlier, page = await ask_each(self._agent.ask_history, searches)
            self._add([record for one in (*earlier, page) for record in one.records])
            self._position, self._left_open = page.position, []
            self._since_bookmark += len(page.records)
            deliveries, _ = await asyncio.gather(self._track(dismissed), learn(list(self.needs.values())))
            self._keep_open({id: one for id, one in deliveries.items() if id not in dismissed})
            if not page.more:
                break
        if self._since_bookmark >= _BOOKMARK_EVERY:
            self._since_bookmark = 0
            with suppress(OSError):  # it only saves time
                write_json(self._path, _Bookmark(1, page.position, list(self.needs)))

    def _add(self, mail: list[Record]) -> None:
        for record in mail:
            need, alert = needs.of_mail(record), needs.alert_in(record)
            if alert:
                self.needs = {id: older for id, older in self.needs.items() if not needs.replaces(need, older)}
            if not (alert and alert.kind == needs.CLEARED):
                text = shorten(record.text, _TEXT_CHARACTERS)
                subject = replace(record, text=text, data=record.data if alert else None)
                self.needs[need.id] = need._replace(text=text, subject=subject)

    async def _track(self, dismissed: Container[str]) -> dict[str, Delivery]:
        ids = [id for id in self.needs if id not in dismissed]
        tracks = (Track(tuple(ids[start : start + _PAGE])) for start in range(0, len(ids), _PAGE))
        return {one.id: one for some in await ask_each(self._agent.ask_history, tracks) for one in some}

    def _keep_open(self, found: dict[str, Delivery]) -> None:
        counts, kept = Counter[tuple[str, str]](), []
        for need in reversed(self.needs.values()):
            # Mail that history no longer has has expired, or was lost in a restore.
            if need.id in found and not needs.is_settled(need, found[need.id]):
                counts[need.who, need.kind] += 1
                if counts[need.who, need.kind] <= MOST_OF_A_KIND:
                    kept.append(need)
        self.needs = {need.id: need for need in reversed(kept)}
