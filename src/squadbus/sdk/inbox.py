"""Reading mail, and choosing the channels that it comes from."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import cached_property, partial
from itertools import islice

from squadbus.base.errors import Refused, best_effort
from squadbus.bus.mailbox.cursors import cursor_source, joined_channels, source_of
from squadbus.bus.mailbox.reader import Mailbox
from squadbus.bus.mailbox.reader_lock import ReaderLock
from squadbus.bus.mailbox.restores import HUB_RESTORED, hub_restored
from squadbus.bus.wire.limits import MAX_CHANNELS
from squadbus.bus.wire.mail import Joined, Letter
from squadbus.bus.wire.subjects import PERSON
from squadbus.control.handoff_actions import StillOffered
from squadbus.control.lifecycle import INVITES_A_CLAIM
from squadbus.identity.names import HUB, channel_name
from squadbus.sdk.mail import Mailing, Message

# That work has come back is also news for its offerer, whatever has become of it since.
_OFFERS = INVITES_A_CLAIM - {"released", "reopened", "retried", "changes_requested"}
_OFFERS_AT_ONCE = 1000
_OFFERS_SECONDS = 2


class Reading(Mailing):
    _reader: object = None

    def inbox(self, *, wait: float | None = None) -> AsyncIterator[Message]:
        """Unread mail, oldest first. It ends after `wait` seconds with none; by default, never.

        A message is shown once you ask for the next, reply to it or acknowledge it. Until then it stays pending.
        """
        return self._read(wait, None)

    def unread(self) -> AsyncIterator[Message]:
        """As `inbox`, but it ends with the mail that was stored before this call."""
        return self._read(0, time.monotonic())

    def prepare_to_read(self) -> None:
        """Call it before connecting, and the first mail comes one round trip sooner."""
        self._reader_lock.acquire()
        self.session.prefetch(*cursor_source(self.session))

    async def has_mail(self, wait: float = 0) -> bool:
        """Whether there is unread mail, or some comes within `wait` seconds. It shows nothing."""
        return await self._wait_for_mail(wait, None)

    async def mailbox(self) -> Mailbox:
        """The reader behind `inbox`, for adapters that look at mail before they show it."""
        async with self._opening:
            self.session.directory.require_understood()
            if self._mailbox is not None and _is_outdated(self._mailbox.failure):
                await self.close_mailbox()
            while self._mailbox is None:
                restored = self.squad.restored
                mailbox = Mailbox(self.session, self._answers, self._shown_marker, self._reader_lock)
                await mailbox.open()
                self._mailbox = mailbox
                self._cleanup.push_async_callback(self.close_mailbox)
                if restored != self.squad.restored:
                    mailbox.fail(hub_restored())
                    await self.close_mailbox()
                if self._tracing is not None:
                    self._tracing.count_unread = lambda: len(self._mailbox.unread) if self._mailbox else None
        return self._mailbox

    async def close_mailbox(self) -> None:
        """Stores the cursor and lets another process read. Mail that was left for later is unread again."""
        mailbox, self._mailbox = self._mailbox, None
        if mailbox is not None:
            await mailbox.close()

    async def join_channel(self, channel: str) -> None:
        """From now on its messages come to the inbox, also while this agent is offline."""
        name = channel_name(channel)
        joined, last = await asyncio.gather(self.channels(), self.session.last(*source_of(self.session, f"#{name}")))
        if f"#{name}" not in joined and len(joined) < MAX_CHANNELS:
            await self._change_channels(Joined(name, last.sequence, last.microseconds) if last else Joined(name, 0))
            joined = await self.channels()  # other joins may have been stored first
        if f"#{name}" not in joined:
            raise Refused("too_many_channels", f"An agent may be in {MAX_CHANNELS} channels. Leave one first.")

    async def leave_channel(self, channel: str) -> None:
        await self._change_channels(Joined(channel_name(channel)))

    async def channels(self) -> list[str]:
        return await self.session.connection.patiently(partial(joined_channels, self.session), self.session.patience)

    @cached_property
    def _opening(self) -> asyncio.Lock:
        return asyncio.Lock()

    @cached_property
    def _reader_lock(self) -> ReaderLock:
        lock = ReaderLock(self.home.path / "readers" / f"{self.session.me.agent or PERSON}.lock", self.name)
        self._cleanup.callback(lock.release)
        return lock

    async def _read(self, wait: float | None, since: float | None) -> AsyncIterator[Message]:
        reader = self._reader = object()
        mailbox = self._mailbox
        checked: set[Letter] = set()
        while self._reader is reader:
            if mailbox is None or mailbox is not self._mailbox or not mailbox.unread:
                if not await self._wait_for_mail(wait, since):
                    return
                mailbox = self._mailbox
                continue
            letter = next(iter(mailbox.unread))
            if letter not in checked and _invites_a_claim(letter):
                checked = await self._drop_stale_offers(mailbox)
                continue
            mailbox.hand_over(letter)
            yield Message(self, letter)
            self.heartbeat.progress()
            mailbox.acknowledge(letter)
        raise Refused("already_reading", "Another task has started reading this inbox.")

    async def _drop_stale_offers(self, mailbox: Mailbox) -> set[Letter]:
        """Work that was taken or finished meanwhile is no news. If the controller does not say, all is shown."""
        offers = {letter: id for letter in mailbox.unread if (id := _invites_a_claim(letter))}
        offers = dict(islice(offers.items(), _OFFERS_AT_ONCE))
        with best_effort():
            async with asyncio.timeout(_OFFERS_SECONDS):
                still = set(await self.do(StillOffered(tuple(set(offers.values())))))
            for letter in [letter for letter, id in offers.items() if id not in still]:
                mailbox.acknowledge(letter)
        return set(offers)

    async def _change_channels(self, joined: Joined) -> None:
        await self.session.record(joined)
        if self._mailbox is not None:
            await self._mailbox.take_in_records()

    async def _wait_for_mail(self, seconds: float | None, since: float | None) -> bool:
        since = since or time.monotonic() + (seconds or 0)
        while True:
            mailbox = self._mailbox
            if mailbox is None or mailbox.failure is not None:
                mailbox = await self.mailbox()
            try:
                return await _wait_for_unread(mailbox, seconds, since)
            except Refused as refusal:
                if not _is_outdated(refusal):
                    raise


def _invites_a_claim(letter: Letter) -> str | None:
    """The handoff's id, if this is our own hub's word that it is on offer."""
    notice = letter.item.body.notice
    return notice.about if notice and notice.event in _OFFERS and letter.signer.address == HUB else None


async def _wait_for_unread(mailbox: Mailbox, seconds: float | None, since: float) -> bool:
    if seconds is None:
        while not mailbox.unread:
            await mailbox.wait_for_change()
        return True
    try:
        async with asyncio.timeout(seconds):
            return await _wait_for_unread(mailbox, None, since)
    except TimeoutError:
        await mailbox.catch_up(min(since, time.monotonic()))
    return bool(mailbox.unread)


def _is_outdated(failure: Refused | None) -> bool:
    """Whether it may work if it is opened again."""
    return failure is not None and failure.code in (HUB_RESTORED, "client_too_old", "client_too_new", "wrong_hub")
