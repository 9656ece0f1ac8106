"""Carries one lane of stored frames to a linked squad, in order, from a cursor.

The cursor is saved lazily. After a crash the last frames go again, and the other hub knows them by their marks.
"""

import itertools
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Raw

from squadbus.base.errors import best_effort
from squadbus.base.tasks import Coalescer
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import Stored
from squadbus.bus.nats.tail import Tail
from squadbus.bus.outbox import Outbox
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Frame, Item, encode, now_ms, session_tag
from squadbus.bus.wire.limits import MAX_FRAME_ITEMS
from squadbus.bus.wire.mail import MAIL_FRAME, Mail
from squadbus.hub.links.link_policy import LinkPolicy
from squadbus.hub.links.packets import Carried, Lane
from squadbus.hub.links.sender import Sender
from squadbus.identity.certificates import Credential, Signer
from squadbus.identity.names import HUB

_PARCEL_BYTES = 256 * 1024  # small enough not to hold up the hellos on a slow link
_CURSOR_SECONDS = 0.5


class _Opened(NamedTuple):
    stored: Stored
    frame: Frame[Mail]
    signer: Signer


class Forwarder:
    def __init__(
        self, lane: Lane, hub: Connection, key: Credential, sender: Sender, policy: Callable[[], LinkPolicy]
    ) -> None:
        self._lane, self._hub, self._sender, self._policy = lane, hub, sender, policy
        self._author = Author(key)
        self._outbox = Outbox(hub, self._author)
        self._waiting: deque[Stored] = deque()
        self._position = 0
        self._cleared_until = 0
        self._idle = False
        self._cursor = subjects.link_cursor(policy().link.id, lane)
        self._saver = Coalescer(self._save_cursor, _CURSOR_SECONDS, _CURSOR_SECONDS)

    @property
    def waiting_since(self) -> int | None:
        return self._waiting[0].time if self._waiting else None

    @property
    def cleared_until(self) -> int:
        """Everything that was stored before this time has been settled."""
        if self._waiting or self._idle:
            self._cleared_until = max(self._cleared_until, self.waiting_since or now_ms())
        return self._cleared_until

    async def run(self) -> None:
        source = (subjects.CHANNELS, "channel.>")
        if self._lane == "mail":
            source = (subjects.LINKS, subjects.across(self._policy().squad, "mail.>"))
        try:
            await self._load_cursor(await streams.last_sequence(self._hub, *source))
            with Tail(self._hub, *source, self._position) as tail:
                while True:
                    self._idle = not (batch := await tail.read_ready())
                    self._waiting.extend(batch or await tail.read())
                    self._idle = False
                    while self._waiting:
                        for _ in range(await self._forward_some()):
                            self._position = self._waiting.popleft().sequence
                            self._saver.poke()
        finally:
            await self._saver.cancel()
            await self._outbox.close()

    async def _load_cursor(self, end: int) -> None:
        saved = await streams.last(self._hub, subjects.LINK_CURSORS, self._cursor)
        # A backup's cursor may have been copied later than its stream.
        self._position = min(int(saved.data), end) if saved else end if self._lane == "channel" else 0
        if saved is None or int(saved.data) != self._position:
            await self._save_cursor()

    async def _save_cursor(self) -> None:
        await streams.store(self._hub, self._cursor, b"%d" % self._position)

    async def _forward_some(self) -> int:
        """How many of the waiting frames it has settled. Each try asks afresh what is shared."""
        policy, count, size = self._policy(), 0, 0
        leaving: list[_Opened] = []
        kept: list[_Opened] = []
        for stored in itertools.islice(self._waiting, MAX_FRAME_ITEMS):
            if count and size + len(stored.data) > _PARCEL_BYTES:
                break
            count, size = count + 1, size + len(stored.data)
            if policy.concerns(self._lane, stored) and (opened := stored.open(policy.trust, MAIL_FRAME)):
                (leaving if policy.lets_out(self._lane, opened[1]) else kept).append(_Opened(stored, *opened))
        refused: tuple[int, ...] = ()
        if leaving:
            files = (file for one in leaving for item in one.frame.items for file in item.attachments)
            if (
                not await self._sender.send_files(files, policy.member_ids)
                or policy.link.shares != self._policy().link.shares
            ):
                return 0
            frames = [Carried(one.sequence, one.time, one.subject, Raw(one.data)) for one, _, _ in leaving]
            if (ack := await self._sender.send(frames)) is None:
                return 0
            refused = ack.refused
        for one in kept:
            await self._bounce(one, f"you are not shared with {policy.link.name}")
        for one in (one for one in leaving if self._lane == "mail" and one.stored.sequence in refused):
            await self._bounce(one, f"{policy.link.name} refused it, or no longer shares its recipient")
        return count

    async def _bounce(self, opened: _Opened, why: str) -> None:
        _, frame, signer = opened
        if signer.address != HUB and frame.items:
            tag = session_tag(signer.key_ids[-1], frame.session)
            ids = [f"{tag}-{item.n}" for item in frame.items]
            mail = Mail(f"Not delivered, because {why}: {', '.join(ids)}", {"undelivered": ids})
            item = encode(Item(self._author.next_number(), mail, cause=ids[0]))
            with best_effort():
                await self._outbox.put(subjects.mail(signer.member_id, signer.agent, HUB), item)
