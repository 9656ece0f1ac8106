"""One live link: it keeps each side's view of the other fresh, and passes calls, replies and parcels along."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Attachment
from squadbus.bus.wire.versions import PROTOCOL
from squadbus.control.core.rules.budgets import may_store
from squadbus.control.link_actions import Hear
from squadbus.control.service.controller import Controller
from squadbus.hub.folder import HubFolder
from squadbus.hub.links.connection import LinkConnection
from squadbus.hub.links.forwarder import Forwarder
from squadbus.hub.links.inquiries import Inquiries
from squadbus.hub.links.link_policy import LinkPolicy, files_in_replies
from squadbus.hub.links.packets import (
    LANES,
    STORED_LANES,
    AnyPacket,
    Goodbye,
    Hello,
    Inquiry,
    InquiryAnswer,
    Left,
    Parcel,
    ParcelAck,
    Relay,
    RemotePresence,
    View,
)
from squadbus.hub.links.receiver import Receiver
from squadbus.hub.links.sender import Sender
from squadbus.identity.keys import fingerprint
from squadbus.presence.model import Presence

_HELLO_SECONDS = 1.0
_LISTING_SECONDS = 0.5  # between two changes that a linked squad makes to our ledger,
_LISTINGS_AT_ONCE = 100  # after a burst of this many
_RELAYS_BEHIND_FILES = 100
_QUEUE_BYTES = 16 * 1024 * 1024
_MOST_VISITORS = 10_000


@dataclass(frozen=True)
class Surroundings:
    folder: HubFolder
    hub: Connection
    controller: Controller
    describe: Callable[[str], Presence]


class Peer:
    def __init__(self, around: Surroundings, policy: LinkPolicy) -> None:
        self.policy = policy
        self.roster: dict[str, RemotePresence] = {}
        self.connection = LinkConnection(around.folder, around.hub, policy.trust, policy.link, self._enqueue)
        self._senders = {lane: Sender(lane, around.hub, self.connection) for lane in LANES}
        self.forwarders = {
            lane: Forwarder(lane, around.hub, around.folder.credential, self._senders[lane], lambda: self.policy)
            for lane in STORED_LANES
        }
        self._receivers = {lane: Receiver(around.hub, self.connection, lambda: self.policy) for lane in LANES}
        self._inquiries = Inquiries(around.hub, self.connection, lambda: self.policy)
        self._around = around
        self._packets: asyncio.Queue[tuple[AnyPacket, str, int]] = asyncio.Queue()
        self._queued_bytes = 0
        self._behind_files: asyncio.Queue[tuple[Relay, list[Attachment]]] = asyncio.Queue(_RELAYS_BEHIND_FILES)
        self._latest_listing = policy.link.theirs
        self._next_listing_at = float("-inf")
        self._view_we_have: str | None = None
        self._view_they_have: str | None = None
        self._callers: set[tuple[str, str]] = set()  # our sessions that have called there
        self._visitors: dict[tuple[str, str], None] = {}  # theirs that have called here
        self.connection.on_restart.add(self._show_view)

    async def run(self) -> None:
        hub, replies = self._around.hub, subjects.across(self.policy.squad, "reply.>")
        subscription = hub.subscribe(replies, lambda reply: self._relay(reply, files_in_replies(reply.data)))
        try:
            async with asyncio.TaskGroup() as tasks:
                for forwarder in self.forwarders.values():
                    tasks.create_task(forwarder.run())
                for receiver in self._receivers.values():
                    tasks.create_task(receiver.run())
                tasks.create_task(self._inquiries.run())
                tasks.create_task(self._relay_after_files())
                tasks.create_task(self.connection.keep_open())
                tasks.create_task(self._keep_greeting())
                while True:
                    packet, session, size = await self._packets.get()
                    self._queued_bytes -= size
                    await self._handle(packet, session)
        finally:
            hub.unsubscribe(subscription)
            self._drop_visitors()

    def update(self, policy: LinkPolicy) -> None:
        """A change goes out before any later call, so that a pause here is known there in time."""
        before, self.policy = self.policy, policy
        if before.listing != policy.listing:
            self._show_view()

    def call(self, received: Received) -> None:
        try:
            frame, signer = self.policy.call_out(received.subject.decode(errors="replace"), received.data)
        except Refused as refusal:
            self.policy.trust.refused[refusal.code] += 1
            return
        if self.connection.is_up:
            self._callers.add((signer.member_id, frame.session))
            self._relay(received, [file for item in frame.items for file in item.attachments])

    def session_ended(self, member_id: str, session: str) -> None:
        if (member_id, session) in self._callers:
            self._callers.remove((member_id, session))
            self.connection.send(Left(member_id, session))

    def _relay(self, received: Received, files: list[Attachment]) -> None:
        relay = Relay(received.subject.decode(), Raw(received.data))
        if not files:
            self.connection.send(relay)
        elif not self._behind_files.full():
            self._behind_files.put_nowait((relay, files))

    async def _relay_after_files(self) -> None:
        while True:
            relay, files = await self._behind_files.get()
            if self.connection.is_up and await self._senders["work"].send_files(files, self.policy.member_ids):
                self.connection.send(relay)

    async def _keep_greeting(self) -> None:
        while True:
            self._greet()
            if not self.connection.is_up:
                self._drop_visitors()
            await asyncio.sleep(_HELLO_SECONDS)

    def _show_view(self) -> None:
        self._view_they_have = None
        self._greet()

    def _greet(self) -> None:
        # Readers refuse what reaches them after a revocation, so one follows the mail that was stored before it.
        # Meanwhile we enforce it ourselves.
        cleared = min(forwarder.cleared_until for forwarder in self.forwarders.values())
        listing, revoked_at = self.policy.listing, self.policy.trust.revoked
        listing = replace(listing, revoked=tuple(id for id in listing.revoked if revoked_at[id] < cleared))
        presences = map(self._around.describe, listing.addresses)
        roster = {
            one.name: RemotePresence(one.state, one.capabilities, one.vendor, one.model, one.wakeable)
            for one in presences
        }
        view = View(listing, roster)
        digest = fingerprint(msgspec.json.encode(view).decode())
        wanted = self.connection.is_up and digest != self._view_they_have
        self.connection.send(Hello(PROTOCOL, digest, self._view_we_have, view if wanted else None))

    def _enqueue(self, packet: AnyPacket, session: str, size: int) -> None:
        if self._queued_bytes > _QUEUE_BYTES:
            self.policy.trust.refused["too_fast"] += 1
        elif isinstance(packet, Hello | Goodbye) or self.connection.is_up:
            if isinstance(packet, Hello) and packet.view is not None:
                self._latest_listing = packet.view.listing
            self._queued_bytes += size
            self._packets.put_nowait((packet, session, size))
            self.connection.heard(session)

    async def _handle(self, packet: AnyPacket, session: str) -> None:
        """One at a time, so that a new listing is in the ledger before what follows it is judged."""
        link, controller = self.policy.link, self._around.controller
        match packet:
            case Hello(view=view):
                self._view_they_have = packet.yours
                if view is not None:
                    self.roster, self._view_we_have = view.roster, packet.mine
                    if self._latest_listing != link.theirs:
                        await self._pace_listings()
                        await controller.give(Hear(link.name, link.id, self._latest_listing))
            case Parcel() if may_store(controller.state, f"@{self.policy.squad}"):  # or it comes again, unacknowledged
                self._receivers[packet.lane].take(packet, session)
            case ParcelAck() | InquiryAnswer():
                self.connection.on_answer(packet)
            case Relay():
                self._take_relay(packet)
            case Left():
                self._drop_visitor((f"{packet.member_id}@{self.policy.squad}", packet.session))
            case Inquiry():
                self._inquiries.take(packet, session)
            case Goodbye():
                await controller.give(Hear(link.name, link.id, None))

    async def _pace_listings(self) -> None:
        now = time.monotonic()
        self._next_listing_at = (
            max(self._next_listing_at, now - _LISTINGS_AT_ONCE * _LISTING_SECONDS) + _LISTING_SECONDS
        )
        await asyncio.sleep(self._next_listing_at - now)

    def _take_relay(self, relay: Relay) -> None:
        wire = bytes(relay.frame)
        try:
            subject, signer, session = self.policy.relay_in(relay.to, wire)
        except Refused as refusal:
            self.policy.trust.refused[refusal.code] += 1
            return
        if signer.role != "hub":
            self._visitors[signer.member_id, session] = None
            if len(self._visitors) > _MOST_VISITORS:
                self._drop_visitor(next(iter(self._visitors)))
        self._around.hub.publish(subject, wire)

    def _drop_visitor(self, visitor: tuple[str, str]) -> None:
        self._visitors.pop(visitor, None)
        self._around.controller.session_ended(*visitor)

    def _drop_visitors(self) -> None:
        """Work must not be granted to an agent that cannot hear of it."""
        for visitor in list(self._visitors):
            self._drop_visitor(visitor)
