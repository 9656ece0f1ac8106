"""One live link: it keeps each side's view of the other fresh, and passes calls, replies and parcels along."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from squadbus.bus import subjects
from squadbus.bus.connection import Connection, Received
from squadbus.bus.directory import PROTOCOL
from squadbus.control.controller import Controller
from squadbus.control.link_actions import Hear
from squadbus.hub.folder import HubFolder
from squadbus.hub.links.customs import Customs
from squadbus.hub.links.forwarder import Forwarder
from squadbus.hub.links.line import Line
from squadbus.hub.links.packets import LANES, AnyPacket, Glimpse, Goodbye, Hello, Left, Parcel, Relay, Stowed, View
from squadbus.hub.links.unloader import Unloader
from squadbus.identity.errors import Refused
from squadbus.identity.keys import fingerprint
from squadbus.presence.model import Presence

_HELLO_SECONDS = 1.0
_LISTING_SECONDS = 0.02  # between two changes that a linked squad may make to our ledger
_QUEUE_BYTES = 16 * 1024 * 1024
_MOST_VISITORS = 10_000


@dataclass(frozen=True)
class Surroundings:
    folder: HubFolder
    hub: Connection
    controller: Controller
    describe: Callable[[str], Presence]


class Peer:
    def __init__(self, around: Surroundings, customs: Customs) -> None:
        self.customs = customs
        self.roster: dict[str, Glimpse] = {}
        self.line = Line(around.folder, around.hub, customs.trust, customs.link, self._enqueue)
        self.forwarders = {
            lane: Forwarder(lane, around.hub, around.folder.credential, self.line, lambda: self.customs)
            for lane in LANES
        }
        self._unloaders = {lane: Unloader(around.hub, self.line, lambda: self.customs) for lane in LANES}
        self._around = around
        self._packets: asyncio.Queue[tuple[AnyPacket, str, int]] = asyncio.Queue()
        self._queued_bytes = 0
        self._view_we_have: str | None = None
        self._view_they_have: str | None = None
        self._callers: set[tuple[str, str]] = set()  # our sessions that have called there
        self._visitors: dict[tuple[str, str], None] = {}  # theirs that have called here
        self.line.on_restart.add(self._show_view)

    async def run(self) -> None:
        hub, replies = self._around.hub, subjects.across(self.customs.squad, "reply.>")
        subscription = hub.subscribe(replies, self._relay)
        try:
            async with asyncio.TaskGroup() as tasks:
                for lane in LANES:
                    tasks.create_task(self.forwarders[lane].run())
                    tasks.create_task(self._unloaders[lane].run())
                tasks.create_task(self.line.keep_open())
                tasks.create_task(self._keep_greeting())
                while True:
                    packet, session, size = await self._packets.get()
                    self._queued_bytes -= size
                    await self._handle(packet, session)
        finally:
            hub.unsubscribe(subscription)
            self._drop_visitors()

    def update(self, customs: Customs) -> None:
        """A change goes out before any later call, so that a pause here is known there in time."""
        before, self.customs = self.customs, customs
        if before.listing != customs.listing:
            self._show_view()

    def call(self, received: Received) -> None:
        try:
            signer, session = self.customs.call_out(received.subject.decode(errors="replace"), received.data)
        except Refused as refusal:
            self.customs.trust.refused[refusal.code] += 1
            return
        if self.line.is_up:
            self._callers.add((signer.member_id, session))
            self._relay(received)

    def session_ended(self, member_id: str, session: str) -> None:
        if (member_id, session) in self._callers:
            self._callers.remove((member_id, session))
            self.line.send(Left(member_id, session))

    def _relay(self, received: Received) -> None:
        self.line.send(Relay(received.subject.decode(), Raw(received.data)))

    async def _keep_greeting(self) -> None:
        while True:
            self._greet()
            if not self.line.is_up:
                self._drop_visitors()
            await asyncio.sleep(_HELLO_SECONDS)

    def _show_view(self) -> None:
        self._view_they_have = None
        self._greet()

    def _greet(self) -> None:
        listing = self.customs.listing
        presences = map(self._around.describe, listing.addresses)
        roster = {
            one.name: Glimpse(one.state, one.capabilities, one.vendor, one.model, one.wakeable) for one in presences
        }
        view = View(listing, roster)
        digest = fingerprint(msgspec.json.encode(view).decode())
        wanted = self.line.is_up and digest != self._view_they_have
        self.line.send(Hello(PROTOCOL, digest, self._view_we_have, view if wanted else None))

    def _enqueue(self, packet: AnyPacket, session: str, size: int) -> None:
        if self._queued_bytes > _QUEUE_BYTES:
            self.customs.trust.refused["too_fast"] += 1
        elif isinstance(packet, Hello) and packet.protocol != PROTOCOL:
            self.line.incompatible = True
        elif isinstance(packet, Hello | Goodbye) or self.line.is_up:
            self._queued_bytes += size
            self._packets.put_nowait((packet, session, size))
            self.line.heard(session)

    async def _handle(self, packet: AnyPacket, session: str) -> None:
        """One at a time, so that a new listing is in the ledger before what follows it is judged."""
        link, controller = self.customs.link, self._around.controller
        match packet:
            case Hello(view=view):
                self._view_they_have = packet.yours
                if view is not None:
                    self.roster, self._view_we_have = view.roster, packet.mine
                    if view.listing != link.theirs:
                        await controller.give(Hear(link.name, link.id, view.listing))
                        await asyncio.sleep(_LISTING_SECONDS)
            case Parcel():
                self._unloaders[packet.lane].take(packet, session)
            case Stowed():
                self.forwarders[packet.lane].on_stowed(packet)
            case Relay():
                self._take_relay(packet)
            case Left():
                self._drop_visitor((f"{packet.member_id}@{self.customs.squad}", packet.session))
            case Goodbye():
                await controller.give(Hear(link.name, link.id, None))

    def _take_relay(self, relay: Relay) -> None:
        wire = bytes(relay.frame)
        try:
            subject, signer, session = self.customs.relay_in(relay.to, wire)
        except Refused as refusal:
            self.customs.trust.refused[refusal.code] += 1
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
