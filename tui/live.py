"""Keeps a picture current from the hub, through the SDK. Whenever it has lost track, it loads everything afresh."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from squadbus.base.errors import Refused, SquadbusError, best_effort
from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.history import Record, Search, Track
from squadbus.control.rows import Handoff
from squadbus.sdk.agent import Agent
from squadbus.tui.picture import Picture
from squadbus.tui.row_models import Thing, history_filter, is_mail
from squadbus.tui.source import Dossier, Source
from squadbus.tui.styled_text import Span, clock

_POLL_SECONDS = 1.0
_GATHER_SECONDS = 0.1  # between pages, so that a busy squad sends few large ones
_ANSWER_SECONDS = 6.0
_LOAD_SECONDS = 30.0
_BACKLOG = 300
_PAGE = 1000
_TRACKED = 200
_RELATED = 50


class Live(Source):
    agent: Agent

    def __init__(self, agent: Agent) -> None:
        super().__init__(Picture(agent.squad.name, agent.name))
        self.agent = agent
        self._failing: dict[str, SquadbusError | TimeoutError] = {}
        self._has_board = False
        self._lost_at: int | None = None
        self._marking = asyncio.Lock()
        self.tick()

    @property
    def status(self) -> Span:
        if not self.agent.connected:
            return Span("✗ offline", "bold bad")
        return Span("▲ degraded", "warn") if self.picture.trouble else Span("● live", "good")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_trying("controller", self._poll_controller))
            tasks.create_task(self._keep_trying("history", self._follow))
            tasks.create_task(self._keep_trying("deliveries", self._track))

    def tick(self) -> None:
        picture, agent = self.picture, self.agent
        picture.now = now_ms() + agent.caller.clock_offset
        picture.members, picture.pauses = agent.squad.members, agent.squad.pauses
        self._lost_at = None if agent.connected else self._lost_at or picture.now
        picture.trouble = self._trouble()
        picture.is_current = agent.connected and self._has_board and "controller" not in self._failing

    async def look_into(self, thing: Thing) -> Dossier:
        records: list[Record] = []
        with best_effort():
            async with asyncio.timeout(_ANSWER_SECONDS):
                if isinstance(thing, Handoff):
                    thing = await self.agent.handoff(thing.id)
                elif isinstance(thing, Record):
                    whole = await self.agent.history(id=thing.id)
                    thing = next((record for record in whole if record.position == thing.position), thing)
                if found := history_filter(thing):
                    filters: dict[str, Any] = {found[0]: found[1]}
                    records = await self.agent.history(limit=_RELATED, **filters)
        return Dossier(thing, records)

    async def search(self, words: str) -> list[Record]:
        return await self.agent.history(text=words, limit=_BACKLOG)

    async def mark_shown(self, id: str) -> None:
        """The mailbox is held only for this moment, so that `squadbus inbox` works beside the view."""
        async with self._marking:
            mailbox = await self.agent.mailbox()
            try:
                while await self.agent.has_mail():
                    for letter in list(mailbox.unread):
                        if letter.id == id:
                            return mailbox.acknowledge(letter)
                        mailbox.leave_for_later(letter)
            finally:
                await self.agent.close_mailbox()
        return None

    def _trouble(self) -> str | None:
        failing = self._failing
        if refusal := next((error for error in failing.values() if isinstance(error, Refused)), None):
            return refusal.message
        if self._lost_at is not None:
            return f"Connection lost at {clock(self._lost_at)}. Reconnecting; all below is out of date."
        if "controller" in failing:
            return "The controller does not answer. Agents and handoffs may be out of date."
        if "history" in failing:
            return "The history service does not answer. The feed is out of date."
        if self.picture.health and self.picture.health.locks == "down":
            return "The hub's Redis is down. No new claims are granted."
        return None

    async def _keep_trying(self, part: str, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await work()
                self._failing.pop(part, None)
            except (SquadbusError, TimeoutError) as error:
                self._failing[part] = error
            await asyncio.sleep(_POLL_SECONDS)

    async def _poll_controller(self) -> None:
        async with asyncio.timeout(_ANSWER_SECONDS):
            self.picture.health = await self.agent.health()
            self.picture.roster = {presence.name: presence for presence in await self.agent.who()}
            self.picture.policies = await self.agent.policies()
        if "history" in self._failing:  # whose records otherwise keep the board current
            await self._load_board()

    async def _load_board(self) -> None:
        async with asyncio.timeout(_LOAD_SECONDS):
            self.picture.set_open_handoffs([handoff async for handoff in self.agent.handoffs(open=True)])
            self.picture.approvals = {approval.id: approval for approval in await self.agent.approvals()}
            self.picture.reservations = {held.id: held for held in await self.agent.reservations()}
        self._has_board = True

    async def _follow(self) -> None:
        """Ends when another controller takes over: that may be a restored one, with a different past.

        It also ends if the board could not be loaded, as soon as it can be.
        """
        picture, term = self.picture, self.agent.squad.term
        position = await self._load()
        while self.agent.squad.term == term and (self._has_board or "controller" in self._failing):
            self._failing.pop("history", None)
            async with asyncio.timeout(_ANSWER_SECONDS):
                page = await self.agent.ask_history(Search(after=position, limit=_PAGE), wait=_POLL_SECONDS)
            position = page.position
            for record in page.records:
                picture.show(record)
                picture.apply(record)
            await asyncio.sleep(0 if len(page.records) == _PAGE else _GATHER_SECONDS)

    async def _load(self) -> int:
        """The feed's position is taken before the board, so that no change falls between the two."""
        picture, agent = self.picture, self.agent
        async with asyncio.timeout(_ANSWER_SECONDS):
            latest = await agent.ask_history(Search(limit=_BACKLOG))
        picture.clear_feed()
        for record in latest.records:
            picture.show(record)
        self._has_board = False
        with best_effort():  # the feed is worth having while the controller is down
            await self._load_board()
            await self._load_finished()
        async with asyncio.timeout(_LOAD_SECONDS):
            reports = [await agent.history(kind=kind, limit=_PAGE) for kind in ("alert", "supervision")]
            for record in sorted((record for found in reports for record in found), key=lambda one: one.position):
                picture.apply(record)
            mine = await agent.history(kind="mail", to=agent.name, limit=_PAGE)
            await self._look_up([record.id for record in mine])
        for record in mine:
            if not self._was_read(record.id):
                picture.apply(record)
        return latest.position

    async def _load_finished(self) -> None:
        picture = self.picture
        ids = [record.about[0] for record in picture.feed if record.kind == "handoff" and record.event and record.about]
        missing = [id for id in dict.fromkeys(ids) if id not in picture.handoffs]
        async with asyncio.timeout(_ANSWER_SECONDS):
            for handoff in await asyncio.gather(*map(self.agent.handoff, missing), return_exceptions=True):
                if isinstance(handoff, Handoff):
                    picture.put_handoff(handoff)

    def _was_read(self, id: str) -> bool:
        delivery = self.picture.deliveries.get(id)
        return delivery is not None and bool(delivery.shown or delivery.answered)

    async def _track(self) -> None:
        shown = [thing.id for thing in self.on_screen if isinstance(thing, Record) and is_mail(thing)]
        known = self.picture.deliveries
        ids = [id for id in shown if id not in known or not known[id].answered]
        with suppress(Refused):  # it is only decoration
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._look_up([*dict.fromkeys([*ids, *self.picture.unread])])

    async def _look_up(self, ids: list[str]) -> None:
        remaining = iter(ids)
        while some := tuple(islice(remaining, _TRACKED)):
            for delivery in await self.agent.ask_history(Track(some)):
                self.picture.put_delivery(delivery)
