"""The connection between two hubs, from either end, and whether the other is heard on it."""

import asyncio
import itertools
import time
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from squadbus.base.errors import Refused, SquadbusError
from squadbus.bus.nats.connection import Connection, Endpoint, Received
from squadbus.bus.nats.throttle import subscribe_throttled
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Trust
from squadbus.bus.wire.limits import MAX_FRAME_BYTES
from squadbus.bus.wire.versions import PROTOCOL, protocol_of
from squadbus.control.linking import Link
from squadbus.hub.folder import HubFolder
from squadbus.hub.links.packets import PACKET_FRAME, AnyPacket, Hello, InquiryAnswer, ParcelAck
from squadbus.identity.logins import Login
from squadbus.identity.names import HUB

Answer = TypeVar("Answer", ParcelAck, InquiryAnswer)

PACKETS_PER_SECOND = 10_000
_SILENCE_SECONDS = 5.0
_REDIAL_SECONDS = 1.0


class LinkConnection:
    def __init__(
        self,
        folder: HubFolder,
        hub: Connection,
        trust: Trust,
        link: Link,
        deliver: Callable[[AnyPacket, str, int], None],
    ) -> None:
        self.upgrade: Literal["here", "there"] | None = None  # which hub is too old for the other
        self.on_restart: set[Callable[[], None]] = set()  # packets may have been lost since the last one
        self._trust, self._deliver, self._credential = trust, deliver, folder.credential
        self._squad, self._author = link.entry.squad, Author(folder.credential)
        self._their_session, self._heard_at = "", -_SILENCE_SECONDS
        self._numbers = itertools.count(1)
        self._requests: dict[tuple[type, str, int], asyncio.Future[Any]] = {}
        self._dials = link.dial is not None
        if link.dial is None:
            self._connection, self._subject = hub, subjects.downlink(link.wire or "")
            return
        login = Login(link.dial.login_jwt, folder.accounts.link_key(link.entry.root))
        self._connection = Connection(Endpoint(link.dial.address, login, link.dial.tls_pin), "link")
        self._subject = subjects.uplink(link.dial.wire)
        self._connection.on_break.add(self._on_break)
        downlink = subjects.downlink(link.dial.wire)
        subscribe_throttled(self._connection, trust, downlink, self.receive, PACKETS_PER_SECOND)

    @property
    def is_up(self) -> bool:
        return time.monotonic() - self._heard_at < _SILENCE_SECONDS

    @property
    def state(self) -> Literal["up", "refused", "incompatible", "down"]:
        if self.is_up:
            return "up"
        if self._dials and self._connection.denied:
            return "refused"
        return "incompatible" if self.upgrade else "down"

    async def keep_open(self) -> None:
        while self._dials:
            try:
                async with self._connection:
                    await asyncio.Event().wait()
            except SquadbusError:
                await asyncio.sleep(_REDIAL_SECONDS)

    def send(self, packet: AnyPacket) -> None:
        signed_for = subjects.across(self._squad, f"wire.{HUB}")
        self._connection.publish(self._subject, self._author.seal_one(signed_for, packet))

    async def request(
        self, numbered: Callable[[int], AnyPacket], answer_type: type[Answer], seconds: float
    ) -> Answer | None:
        """One try. None after that time, or as soon as the link comes up anew, which is when to try again."""
        key = (answer_type, self._author.session, next(self._numbers))
        answer = self._requests[key] = asyncio.get_running_loop().create_future()
        try:
            if self.is_up:
                self.send(numbered(key[2]))
            await asyncio.wait([answer], timeout=seconds)
        finally:
            del self._requests[key]
        return answer.result() if answer.done() else None

    def on_answer(self, packet: ParcelAck | InquiryAnswer) -> None:
        if (answer := self._requests.get((type(packet), packet.session, packet.number))) and not answer.done():
            answer.set_result(packet)

    def receive(self, received: Received) -> None:
        try:
            if len(received.data) > 2 * MAX_FRAME_BYTES:
                raise Refused("oversized", "The packet is too large.")
            frame, _ = self._trust.open(received.data, f"wire.@{self._squad}", PACKET_FRAME)
        except Refused as refusal:
            self._trust.refused[refusal.code] += 1
            if refusal.code in ("unknown_version", "malformed"):
                theirs = protocol_of(received.data)
                if theirs is not None or not self.is_up:  # a hello may hold a pause; other junk costs only itself
                    self._note_protocol(theirs)
            return
        for item in frame.items[:1]:
            if isinstance(item.body, Hello) and item.body.protocol != PROTOCOL:
                self._note_protocol(item.body.protocol)
            else:
                self._deliver(item.body, frame.session, len(received.data))

    def heard(self, session: str) -> None:
        restarted = session != self._their_session or not self.is_up
        self._their_session, self._heard_at, self.upgrade = session, time.monotonic(), None
        if restarted:
            for answer in self._requests.values():
                if not answer.done():
                    answer.set_result(None)
            for notify in list(self.on_restart):
                notify()

    def _note_protocol(self, theirs: int | None) -> None:
        """The link is down from now: nothing crosses that either side might misread, such as a pause."""
        self.upgrade = "there" if theirs is not None and theirs < PROTOCOL else "here"
        self._heard_at = -_SILENCE_SECONDS

    def _on_break(self) -> None:
        """A new session tells the other hub, which has seen no break, to send again what it has under way."""
        self._author, self._heard_at = Author(self._credential), -_SILENCE_SECONDS
