"""An agent's unread mail as a model gets it: sorted by whose mail it takes, and pending until really shown."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

from cachetools import FIFOCache

from squadbus.adapters.senders import Obstacle
from squadbus.adapters.tools.first_contact import FirstContact
from squadbus.adapters.tools.news import Headline
from squadbus.adapters.tools.sender_filter import SenderFilter, why_held
from squadbus.adapters.tools.subagents import SUBAGENT
from squadbus.base.errors import Refused, best_effort
from squadbus.base.tasks import Background, wait_for
from squadbus.bus.mailbox.reader import Mailbox
from squadbus.bus.wire.mail import Letter
from squadbus.control.lifecycle import INVITES_A_CLAIM
from squadbus.identity.names import HUB, NAME_PATTERN, member_of
from squadbus.sdk.agent import Agent
from squadbus.sdk.mail import Message

HELD, LEFT_UNREAD, RUN = "squadbus.held/1", "squadbus.unread/1", "squadbus.run/1"
_NOT_WORTH_A_TURN = frozenset({"paused", "resumed", "claimed", "transferred", "adopted", "progress"})
_ADDRESS = re.compile(rf"{NAME_PATTERN}(/{NAME_PATTERN})?(@{NAME_PATTERN})?")
_REMEMBERED = 500
_MAX_RUN_SECONDS = 600
_POLICY_SECONDS, _IDLE_POLICY_SECONDS = 0.5, 2


def schema_of(letter: Letter) -> Any:
    data = letter.item.body.data
    return data.get("schema") if isinstance(data, dict) else None


def author_of(letter: Letter) -> str:
    """The hub signs its notices, but their text quotes whoever acted."""
    notice, signer = letter.item.body.notice, letter.signer.address
    if notice is None or not _ADDRESS.fullmatch(notice.by):
        return signer
    # A linked squad's hub speaks only for its own squad.
    _, at, squad = signer.partition("@")
    return notice.by.partition("@")[0] + at + squad if at else notice.by


def _answers(letter: Letter) -> str:
    mail = letter.item.body
    return mail.notice.about if mail.notice else mail.reply_to or ""


class UnreadMail:
    def __init__(self, agent: Agent, sender_filter: SenderFilter, on_change: Callable[[], None]) -> None:
        self.held: dict[str, Obstacle] = {}  # sender -> why its mail waits
        self.shown = FIFOCache[str, Letter](_REMEMBERED)  # the latest, so that they can be answered by id
        self.interruptions = Counter[str | None]()  # by subagent
        self._agent, self._filter, self._on_change = agent, sender_filter, on_change
        self._on_their_way: dict[Letter, str | None] = {}  # in a tool result that may yet be lost, and to whom
        self._begun_by = FIFOCache[str, str](_REMEMBERED)  # mail, handoff or approval -> the subagent that began it
        self._runs: dict[str, float] = {}  # a task run's mail -> until when it waits for the answer
        self.first_contact = FirstContact(agent, sender_filter)
        self._is_reopening = False
        self._changed = asyncio.Event()
        self._background = Background()

    async def open(self) -> None:
        self._mailbox: Mailbox = await self._agent.mailbox()
        await self._mailbox.catch_up()
        self._sort()
        self._watcher = self._background.start(self._watch())
        self._background.start(self._follow_policy())
        self.first_contact.resume()

    async def close(self) -> None:
        await self._background.close()
        await self.first_contact.close()

    def unread(self, subagent: str | None = None) -> list[Letter]:
        """A subagent gets only the answers to what it began. Its parent gets all, since it outlives its subagents."""
        if self._is_reopening:
            return []
        self._hold_back()
        letters = [letter for letter in self._mailbox.unread if letter not in self._on_their_way]
        return [one for one in letters if self._begun_by.get(_answers(one)) == subagent] if subagent else letters

    def headlines(self, subagent: str | None = None) -> list[Headline]:
        return list(filter(None, map(self._headline, self.unread(subagent))))

    def has_news(self, subagent: str | None = None) -> bool:
        """Whether any of it is worth a turn."""
        return any(map(self._headline, self.unread(subagent)))

    def expect_answers(self, id: str) -> None:
        if subagent := SUBAGENT.get():
            self._begun_by[id] = subagent

    async def wait(self, seconds: float, subagent: str | None) -> None:
        """Until there is something worth a turn."""
        deadline = time.monotonic() + seconds
        if not (self._is_reopening or self._mailbox.failure):
            await self._catch_up()
            await self._drop_stale_offers()
        while not self.has_news(subagent) and (left := deadline - time.monotonic()) > 0:
            await wait_for(self._changed, left)
        if self._is_reopening and not await wait_for(self._changed, self._agent.session.patience):
            raise self._agent.session.connection.unreachable()
        if self._mailbox.failure is not None:
            raise self._mailbox.failure

    def hand_over(self, letter: Letter) -> None:
        self._mailbox.hand_over(letter)
        self._on_their_way[letter] = SUBAGENT.get()
        self.shown[letter.id] = letter
        if schema_of(letter) == RUN:
            seconds = letter.item.body.data.get("seconds")
            seconds = min(seconds, _MAX_RUN_SECONDS) if isinstance(seconds, int | float) else _MAX_RUN_SECONDS
            self._runs[letter.id] = time.monotonic() + seconds

    def confirm(self, subagent: str | None = None) -> None:
        """What was handed over has reached the model."""
        letters = self._no_longer_on_their_way(subagent)
        for letter in [letter for letter in self._mailbox.unread if letter in letters]:
            self._mailbox.acknowledge(letter)

    def take_back(self, subagent: str | None = None) -> None:
        """What was handed over never reached the model, and nor will the result of a wait that is under way."""
        self.interruptions[subagent] += 1
        for letter in self._no_longer_on_their_way(subagent):
            letter.possible_repeat = True
            self._runs.pop(letter.id, None)

    def message(self, id: str) -> Message | None:
        return Message(self._agent, self.shown[id]) if id in self.shown else None

    def answered(self, id: str, text: str) -> None:
        """A run's roles answer in JSON, so a mere "On it." does not give the model its own tools back."""
        if "{" in text:
            self._runs.pop(id, None)

    @property
    def serving(self) -> str | None:
        """The mail of a task run that the model has read and not yet answered."""
        self._runs = {id: until for id, until in self._runs.items() if until > time.monotonic()}
        return next(iter(self._runs), None)

    async def tell_person(self, text: str) -> None:
        with best_effort():
            await self._agent.send(self._agent.session.me.member, text)

    async def report_unread(self) -> None:
        """For an agent that has ended: each sender learns what it never saw."""
        self._on_their_way.clear()
        await self._mailbox.catch_up()
        left: dict[str, list[str]] = {sender: [] for sender in self.held}
        for letter in self.unread():
            headline = self._headline(letter)
            if headline and headline.kind != "update" and letter.lane == "inbox" and schema_of(letter) != LEFT_UNREAD:
                left.setdefault(headline.sender, []).append(headline.handoff or headline.id)
        await asyncio.gather(*(self._report_unread_to(sender, ids) for sender, ids in left.items() if sender != HUB))

    def _no_longer_on_their_way(self, subagent: str | None) -> set[Letter]:
        letters = {letter for letter, reader in self._on_their_way.items() if reader == subagent}
        for letter in letters:
            del self._on_their_way[letter]
        return letters

    async def _report_unread_to(self, sender: str, ids: list[str]) -> None:
        what = ", ".join(ids[:20]) or "what you sent"
        text = f"{self._agent.name} has ended without reading {what}. It is kept, in case that agent is resumed."
        with best_effort():
            await self._agent.send(sender, text, data={"schema": LEFT_UNREAD, "ids": ids})

    async def _catch_up(self) -> None:
        """So that a page counts all that is stored. Mail that is here already can be read without the hub."""
        if not self.unread():
            await self._mailbox.catch_up()
        elif self._agent.connected:
            with best_effort():
                await self._mailbox.catch_up()

    async def _drop_stale_offers(self) -> None:
        """An offer of work that has since been taken or finished is not worth a turn."""
        notices = [(letter, letter.item.body.notice) for letter in self.unread()]
        offers = {letter: notice.about for letter, notice in notices if notice and notice.event in INVITES_A_CLAIM}
        if offers and self._agent.connected:
            with best_effort():
                doubtful = set(offers.values()) - await self._agent.still_offered(offers.values())
                handoffs = await asyncio.gather(*map(self._agent.handoff, doubtful))
                stale = {one.id for one in handoffs if one.state != "offered" and one.transfer_to != self._agent.name}
                for letter in [letter for letter in self.unread() if offers.get(letter) in stale]:
                    self._mailbox.acknowledge(letter)

    def _headline(self, letter: Letter) -> Headline | None:
        notice, author = letter.item.body.notice, author_of(letter)
        if notice is None:
            return None if schema_of(letter) == HELD else Headline(letter.id, "message", author)
        # No gate enforces a batch's pause, so the owner of its work must hear of it.
        is_routine = notice.event in _NOT_WORTH_A_TURN and not notice.about.startswith("batch:")
        if is_routine or author == self._agent.name:
            return None
        return Headline(letter.id, "offer" if notice.event in INVITES_A_CLAIM else "update", author, notice.about)

    def _hold_back(self) -> None:
        """The hub's word on the agent's own work gets through, without its text."""
        if self._is_reopening:
            return
        obstacle_to = cache(self._filter.obstacle)  # Each answer looks at the disk, and much mail has few senders.
        for letter in list(self._mailbox.unread):
            notice, sender = letter.item.body.notice, author_of(letter)
            obstacle = obstacle_to(sender, None if notice else letter.signer.member_id)
            if obstacle and letter not in self._on_their_way and (notice is None or notice.event in INVITES_A_CLAIM):
                self._mailbox.leave_for_later(letter)
                if sender not in self.held and schema_of(letter) not in (HELD, LEFT_UNREAD):
                    self.held[sender] = obstacle
                    self._background.start(self._explain_hold(sender, obstacle, letter.lane == "inbox"))

    async def _explain_hold(self, sender: str, obstacle: Obstacle, is_direct: bool) -> None:
        me, member = self._agent.name, member_of(sender)
        self.first_contact.ask(member)
        if is_direct:
            with best_effort():
                await self._agent.send(sender, why_held(me, member, obstacle), data={"schema": HELD})

    def _sort(self) -> None:
        self._hold_back()
        self._changed.set()
        self._changed = asyncio.Event()
        self._on_change()

    async def _watch(self) -> None:
        try:
            while True:
                await self._mailbox.wait_for_change()
                self._sort()
        except Refused:
            self._sort()

    async def _follow_policy(self) -> None:
        """The person's choices can change, and an offer can go stale. Neither matters while no mail waits."""
        senders = self._filter.senders
        while True:
            if not (self._mailbox.unread or self.held or self._mailbox.failure or self._is_reopening):
                await self._changed.wait()
            await asyncio.sleep(_POLICY_SECONDS if self.held or self._mailbox.failure else _IDLE_POLICY_SECONDS)
            with best_effort():
                if self._filter.senders is not senders:
                    senders = self._filter.senders
                    self._sort()
                await self._drop_stale_offers()
                if self._agent.connected and not self._on_their_way and self._needs_reopening():
                    await self._reopen()

    def _needs_reopening(self) -> bool:
        failure = self._mailbox.failure
        return (
            (failure is not None and failure.code == "hub_restored")
            or self._is_reopening
            or not all(map(self._filter.obstacle, self.held))
        )

    async def _reopen(self) -> None:
        """Mail that was held comes back when the mailbox is opened again."""
        self._is_reopening = True
        self._watcher.cancel()
        await self._agent.close_mailbox()
        self._mailbox = await self._agent.mailbox()
        await self._mailbox.catch_up()
        self._is_reopening = False
        self.held = {sender: obstacle for sender in self.held if (obstacle := self._filter.obstacle(sender))}
        self._watcher = self._background.start(self._watch())
        self._sort()
