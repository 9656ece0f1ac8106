"""Reading mail, and choosing the channels that it comes from."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import cached_property

from squadbus.base.errors import Refused
from squadbus.bus.mailbox.cursors import joined_channels, source_of
from squadbus.bus.mailbox.reader import Mailbox
from squadbus.bus.mailbox.restores import HUB_RESTORED, hub_restored
from squadbus.bus.nats import streams
from squadbus.bus.wire.limits import MAX_CHANNELS
from squadbus.bus.wire.mail import Joined
from squadbus.identity.names import channel_name
from squadbus.sdk.mail import Mailing, Message


class Reading(Mailing):
    _reader: object = None

    async def inbox(self, *, wait: float | None = None) -> AsyncIterator[Message]:
        """Unread mail, oldest first. It ends after `wait` seconds with none; by default, never.

        A message is shown once you ask for the next, reply to it or acknowledge it. Until then it stays pending.
        """
        mailbox = await self.mailbox()
        reader = self._reader = object()
        while self._reader is reader:
            if not mailbox.unread:
                if not await self._wait_for_mail(wait):
                    return
                mailbox = self._mailbox or mailbox
                continue
            letter = next(iter(mailbox.unread))
            mailbox.hand_over(letter)
            yield Message(self, letter)
            self.heartbeat.progress()
            mailbox.acknowledge(letter)
        raise Refused("already_reading", "Another task has started reading this inbox.")

    async def has_mail(self, wait: float = 0) -> bool:
        """Whether there is unread mail, or some comes within `wait` seconds. It shows nothing."""
        return await self._wait_for_mail(wait)

    async def mailbox(self) -> Mailbox:
        """The reader behind `inbox`, for adapters that look at mail before they show it."""
        async with self._opening:
            if self._mailbox is not None and _is_outdated(self._mailbox.failure):
                await self.close_mailbox()
            while self._mailbox is None:
                restored, mailbox = self.squad.restored, Mailbox(self.session, self._answers, self._shown_marker)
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
        name, joined = channel_name(channel), await self.channels()
        if f"#{name}" in joined:
            return
        if len(joined) >= MAX_CHANNELS:
            raise Refused("too_many_channels", f"An agent may be in {MAX_CHANNELS} channels. Leave one first.")
        after = await streams.last_sequence(self.session.connection, *source_of(self.session, f"#{name}"))
        await self._change_channels(Joined(name, after))

    async def leave_channel(self, channel: str) -> None:
        await self._change_channels(Joined(channel_name(channel)))

    async def channels(self) -> list[str]:
        return await joined_channels(self.session)

    @cached_property
    def _opening(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def _change_channels(self, joined: Joined) -> None:
        sequence = await self.session.record(joined)
        if self._mailbox is not None:
            await self._mailbox.wait_for_record(sequence)

    async def _wait_for_mail(self, seconds: float | None) -> bool:
        while True:
            mailbox = self._mailbox
            if mailbox is None or mailbox.failure is not None:
                mailbox = await self.mailbox()
            try:
                return await _wait_for_unread(mailbox, seconds)
            except Refused as refusal:
                if not _is_outdated(refusal):
                    raise


async def _wait_for_unread(mailbox: Mailbox, seconds: float | None) -> bool:
    try:
        async with asyncio.timeout(seconds) if seconds is not None else nullcontext():
            while not mailbox.unread:
                await mailbox.wait_for_change()
    except TimeoutError:
        await mailbox.catch_up()
    return bool(mailbox.unread)


def _is_outdated(failure: Refused | None) -> bool:
    return failure is not None and failure.code == HUB_RESTORED
