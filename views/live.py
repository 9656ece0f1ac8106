"""Keeps a view's state current from the hub. Whenever it has lost track, it loads everything afresh."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from squadbus.base.errors import Refused, SquadbusError, best_effort
from squadbus.base.tasks import Background
from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.history import GetIndexHealth, Record, Search, Track
from squadbus.control.handoff_actions import ListHandoffs
from squadbus.control.rows import Handoff, HandoffState
from squadbus.identity.names import HUB
from squadbus.sdk.agent import Agent
from squadbus.views import lookups
from squadbus.views.items import Item, is_mail, is_on_the_hub
from squadbus.views.needs_list import NeedsList
from squadbus.views.source import RELATED, Found, Lookup, Source
from squadbus.views.state import ViewState
from squadbus.views.wording import Toned, clock

_POLL_SECONDS = 1.0
_GATHER_SECONDS = 0.1  # between pages, so that a busy squad sends few large ones
_ANSWER_SECONDS = 6.0
_LOAD_SECONDS = 30.0
_BACKLOG = 300
_FINISHED = 100
_PAGE = 1000
_TRACKED = 500


class Live(Source):
    def __init__(self, agent: Agent) -> None:
        super().__init__(ViewState(agent.squad.name, agent.name))
        self.agent = agent
        self.needs = NeedsList(agent)
        self.records_applied = self.deliveries_changed = 0
        self._failing: dict[str, SquadbusError | TimeoutError] = {}
        self._has_board = False
        self._lost_at: int | None = None
        self._marking: set[str] = set()
        self._reading = asyncio.Lock()
        self._background = Background()
        self.tick()

    @property
    def status(self) -> Toned:
        if not self.agent.connected:
            return Toned("✗ offline", "bad")
        return Toned("▲ degraded", "warn") if self.state.trouble else Toned("● live", "good")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.follow_needs())
            tasks.create_task(self.follow_squad())

    async def follow_needs(self) -> None:
        """This part costs nothing while nothing happens."""
        try:
            async for _ in self.needs.changes():
                self.tick()
        finally:
            await self._background.close()

    async def follow_squad(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_trying("controller", self._poll_controller))
                tasks.create_task(self._keep_trying("history", self._follow))
                tasks.create_task(self._keep_trying("deliveries", self._track_shown))
        finally:
            self._failing.clear()
            self._has_board, self.state.health = False, None

    def tick(self) -> None:
        state, agent = self.state, self.agent
        state.now = now_ms() + agent.caller.clock_offset
        state.members, state.pauses = agent.squad.members, agent.squad.pauses
        self._lost_at = None if agent.connected else self._lost_at or state.now
        state.trouble = self._trouble()
        answered = self._has_board and state.health is not None and "controller" not in self._failing
        state.is_current = agent.connected and answered
        state.needs, state.needs_are_known = self.needs.current, self.needs.is_complete and not state.trouble

    async def look_up(self, item: Item, related: int = RELATED) -> Lookup:
        return await lookups.look_up(self.agent, item, related)

    async def search(self, typed: str, limit: int, before: int | None = None) -> Found:
        return await lookups.search(self.agent, self.state, typed, limit, before)

    def mark_shown_soon(self, items: Iterable[Item]) -> None:
        """The viewer has opened these. Mail to them is no longer pending."""
        known, me = self.state.deliveries, self.agent.name
        mail = (item for item in items if isinstance(item, Record) and is_mail(item) and is_on_the_hub(item))
        ids = (one.id for one in mail if one.to == me)
        if unshown := {id for id in ids if id not in known or not known[id].shown} - self._marking:
            self._marking |= unshown
            self._background.start(self._mark_shown(unshown))

    async def track(self, ids: list[str]) -> None:
        """Learns whether these messages were shown and answered."""
        known = self.state.deliveries
        if wanted := tuple(id for id in ids if id not in known or not (known[id].shown and known[id].answered)):
            async with asyncio.timeout(_ANSWER_SECONDS):
                for delivery in await self.agent.ask_history(Track(wanted[-_TRACKED:])):
                    self.deliveries_changed += known.get(delivery.id) != delivery
                    known[delivery.id] = delivery

    async def _mark_shown(self, ids: set[str]) -> None:
        """The mailbox is held only for this moment, so that `squadbus inbox` works beside the view."""
        async with self._reading:
            try:
                mailbox, left = await self.agent.mailbox(), set(ids)
                while left and await self.agent.has_mail():
                    for letter in list(mailbox.unread):
                        (mailbox.acknowledge if letter.id in ids else mailbox.leave_for_later)(letter)
                        left.discard(letter.id)
            finally:
                await self.agent.close_mailbox()
                self._marking -= ids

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
        if self.state.health and self.state.health.locks == "down":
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
        state, agent = self.state, self.agent
        async with asyncio.timeout(_ANSWER_SECONDS):
            state.health, roster, state.policies = await asyncio.gather(
                agent.health(), agent.who(present=True), agent.policies()
            )
        state.roster = {presence.name: presence for presence in roster}
        if "history" in self._failing:  # whose records otherwise keep the board current
            await self._load_board()

    async def _load_board(self) -> None:
        state, agent = self.state, self.agent

        async def unfinished() -> list[Handoff]:
            return [handoff async for handoff in agent.handoffs(open=True)]

        def latest(finished: HandoffState) -> Awaitable[list[Handoff]]:
            return agent.do(ListHandoffs(state=finished, newest_first=True, limit=_FINISHED))

        async with asyncio.timeout(_LOAD_SECONDS):
            active, done, cancelled, approvals, reservations = await asyncio.gather(
                unfinished(), latest("done"), latest("cancelled"), agent.approvals(), agent.reservations()
            )
        state.set_handoffs([*active, *sorted([*done, *cancelled], key=lambda handoff: handoff.changed_at)])
        state.approvals = {approval.id: approval for approval in approvals}
        state.reservations = {held.id: held for held in reservations}
        self._has_board = True

    async def _follow(self) -> None:
        """Ends when what the state holds may be wrong: after a redaction, or when another controller takes over.

        It also ends if the board could not be loaded, as soon as it can be.
        """
        state, term = self.state, self.agent.squad.term
        position = await self._load()
        while self.agent.squad.term == term and (self._has_board or "controller" in self._failing):
            self._failing.pop("history", None)
            async with asyncio.timeout(_ANSWER_SECONDS):
                page = await self.agent.ask_history(Search(after=position, limit=_PAGE), wait=_POLL_SECONDS)
            position = page.position
            for record in page.records:
                state.show(record)
                state.apply(record)
                if record.reply_to and record.sender == state.me:
                    self.needs.recheck()
            self.records_applied += len(page.records)
            if any(record.kind == "redaction" and record.sender == HUB for record in page.records):
                state.forget_text()
                self.needs.forget_text()
                self._has_board = False
                return
            await asyncio.sleep(0 if len(page.records) == _PAGE else _GATHER_SECONDS)

    async def _load(self) -> int:
        """The feed's position is taken before the board, so that no change falls between the two."""
        state, agent = self.state, self.agent
        async with asyncio.timeout(_ANSWER_SECONDS):
            while (await agent.do(GetIndexHealth())).redacting:  # it is announced before anything is erased
                await asyncio.sleep(_GATHER_SECONDS)
            latest = await agent.ask_history(Search(limit=_BACKLOG))
        state.clear_feed()
        for record in latest.records:
            state.show(record)
        if state.loads:
            self.needs.read_again()
        self._has_board = False
        with best_effort():  # the feed is worth having while the controller is down
            await self._load_board()
        state.loads += 1
        return latest.position

    async def _track_shown(self) -> None:
        with suppress(Refused):  # it is only decoration
            await self.track([item.id for item in self.on_screen if isinstance(item, Record) and is_mail(item)])
