"""A connection to the hub that mends itself.

Each reconnection gets a new transport, so nothing is buffered across a break and every break is known: `Tail` relies
on that. A request times out only when the link is silent, or the server has had it for long enough. Time that it
spends behind other bytes on a slow link does not count.
"""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import stop, wait_for
from squadbus.bus.nats import nats_py
from squadbus.bus.nats.transport import SLOWEST_BYTES_PER_SECOND, Dial, DialError, Listener, Outgoing, Transport
from squadbus.bus.nats.transport import Endpoint as Endpoint
from squadbus.bus.nats.transport import Handler as Handler
from squadbus.bus.nats.transport import Received as Received
from squadbus.identity.keys import random_token

T = TypeVar("T")

REQUEST_SECONDS = 3.0
NO_REPLY = "no_reply_from_server"  # the code when the server has read a request, and does not answer it
_TICK_SECONDS = 0.25
_LONGEST_UPLOAD_SECONDS = 60
_LEADERLESS_SECONDS = 8.0  # longer than an election


@dataclass(slots=True, eq=False)
class _Request:
    answer: "asyncio.Future[Received]"
    parts: list[Received] | None  # set if stored messages come first, and a status ends them
    size: int
    timeout: float
    since: float  # when it was sent, or its last part came
    pinged_at: float | None = None
    delivered_at: float | None = None  # when the ping behind it was answered


class Connection:
    def __init__(self, endpoint: Endpoint, name: str = "", inbox: str = "_INBOX") -> None:
        self.endpoint = endpoint
        self.clustered = False
        self.passed_over: dict[str, int] = {}  # by stream, a message that one replica seemed to lack
        self.denied = False  # the hub answers, and refuses this login
        self.up = asyncio.Event()
        self.transport: Transport | None = None
        self.on_break: set[Callable[[], None]] = set()
        self.on_reconnect: set[Callable[[], None]] = set()
        self.at_login: list[Callable[[], object]] = []  # called once; their requests share the login's round trip
        self.locate: Callable[[], tuple[str, str | None]] | None = None  # a hub that is gone may have moved
        self.dial: Dial = nats_py.dial
        self._name = name
        self._distrust = ""  # why the last server's certificate was not believed
        self._last_tried = ""
        self._leaderless_since: float | None = None
        self._broken = asyncio.Event()
        self._handlers: dict[int, tuple[str, Handler]] = {}
        self._once: set[int] = set()
        self._requests: dict[bytes, _Request] = {}
        self._ticker: asyncio.TimerHandle | None = None
        self._numbers = itertools.count(1)
        self._inbox = f"{inbox}.{random_token()}".encode()
        self._keeper: asyncio.Task[None] | None = None
        self.subscribe(f"{self._inbox.decode()}.*", self._on_answer)

    async def __aenter__(self) -> "Connection":
        await self._connect()
        self._keeper = asyncio.create_task(self._stay_connected())
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(self._keeper)
        if transport := self._mark_broken():
            await transport.close()

    @property
    def is_receiving(self) -> bool:
        """Whether a message is on its way in at this moment, as one always is on a link that is full."""
        transport = self.transport
        return transport is not None and transport.is_mid_message and time.monotonic() - transport.heard_at < 1

    def subscribe(self, subject: str, handler: Handler, *, once: bool = False) -> int:
        """With `once`, the server sends only the first message."""
        sid = next(self._numbers)

        def last_time(received: Received) -> None:
            self._once.remove(sid)
            del self._handlers[sid]
            handler(received)

        self._handlers[sid] = (subject, last_time if once else handler)
        if once:
            self._once.add(sid)
        self._send_subscription(sid, subject)
        return sid

    def unsubscribe(self, sid: int) -> None:
        self._once.discard(sid)
        if self._handlers.pop(sid, None) and self.transport is not None:
            self.transport.unsubscribe(sid)

    def publish(self, subject: str, data: bytes, reply: bytes = b"", headers: dict[str, str] | None = None) -> None:
        """At most once: dropped while the connection is down."""
        if self.transport is not None:
            self.transport.publish(subject, data, reply, headers)

    def publish_all(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """As `publish`, in one write to the socket."""
        if messages and self.transport is not None:
            self.transport.publish(*messages[-1], b"", None, [(*message, None) for message in messages[:-1]])

    def request(
        self,
        subject: str,
        data: bytes = b"",
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_SECONDS,
        *,
        parts: list[Received] | None = None,
        ahead: Sequence[Outgoing] = (),
    ) -> "asyncio.Future[Received]":
        """One try. It fails with Unreachable if nothing answers or the connection breaks.

        With `parts`, stored messages are added to that list, and the answer is the status that follows them.
        `ahead` is published just before it, unanswered.
        """
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Received] = loop.create_future()
        if self.transport is None:
            answer.set_exception(self.unreachable())
            return answer
        reply = b"%s.%d" % (self._inbox, next(self._numbers))
        size = len(data) + (sum(len(one[1]) for one in ahead) if ahead else 0)
        self._requests[reply] = _Request(answer, parts, size, timeout, time.monotonic())
        self._ticker = self._ticker or loop.call_later(_TICK_SECONDS, self._tick)
        self.transport.publish(subject, data, reply, headers, ahead)
        return answer

    async def patiently(self, attempt: Callable[[], Awaitable[T]], seconds: float = math.inf) -> T:
        """Tries again for as long as the hub cannot be reached, until `seconds` have passed."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return await attempt()
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                await self.before_retry()

    async def before_retry(self) -> None:
        """Waits a moment after a failed request, and longer while the connection is down."""
        if self.denied:
            raise self.refusal()
        if self.up.is_set():
            await asyncio.sleep(0.05)
        else:
            await wait_for(self.up, 0.5)

    def note_leader(self, answered: bool) -> None:
        """A node that is cut off from its cluster still answers pings, so this is how we know to try another."""
        now = time.monotonic()
        if answered or self.transport is None:
            self._leaderless_since = None
        elif self._leaderless_since is None:
            self._leaderless_since = now
        elif now - self._leaderless_since > _LEADERLESS_SECONDS:
            self._leaderless_since = None
            self._broken.set()

    def unreachable(self) -> Unreachable:
        if self._distrust:
            return Unreachable(
                "untrusted_hub",
                f"The server at {self.endpoint.address} is not the hub that this device knows: {self._distrust}. "
                "If the hub's key has changed, ask an operator for the code from `squadbus hub address`.",
            )
        return Unreachable(
            "hub_unreachable",
            f"The hub at {self.endpoint.address} does not answer. Run `squadbus up` there, or `squadbus doctor`.",
        )

    def refusal(self) -> Refused:
        return Refused(
            "login_refused",
            "The hub refuses this login: it was revoked or has expired, the hub has new keys, or another squad runs "
            "at that address. Ask an operator for a new invite, or for the code from `squadbus hub address`.",
        )

    def _on_answer(self, received: Received) -> None:
        if (request := self._requests.get(received.subject)) is None:
            return
        status = received.headers and received.status
        if status == b"503":  # nothing listens on that subject
            self._fail(received.subject, self.unreachable())
        elif request.parts is not None and not status:
            request.parts.append(received)
            request.since, request.pinged_at, request.delivered_at = time.monotonic(), None, None
        else:
            del self._requests[received.subject]
            if not request.answer.done():
                request.answer.set_result(received)

    def _tick(self) -> None:
        """A request that is slow gets a ping behind it, whose answer tells a slow link from a silent server."""
        self._ticker, now = None, time.monotonic()
        if (transport := self.transport) is None or not self._requests:
            return
        self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        if not self.up.is_set():
            return  # the login has a time-out of its own, and would swallow the answer to a ping
        sending = sum(request.size for request in self._requests.values() if request.delivered_at is None)
        upload_seconds = min(sending / SLOWEST_BYTES_PER_SECOND, _LONGEST_UPLOAD_SECONDS)
        slow = []
        for reply, request in list(self._requests.items()):
            rest = request.timeout * 2 / 3
            if request.answer.done():
                del self._requests[reply]
            elif request.delivered_at is not None:
                if now > request.delivered_at + rest:
                    message = f"The hub at {self.endpoint.address} is running, but does not answer this request."
                    self._fail(reply, Unreachable(NO_REPLY, f"{message} An operator should run `squadbus doctor`."))
            elif request.pinged_at is None:
                if now > request.since + request.timeout / 3:
                    request.pinged_at = now
                    slow.append(request)
            elif now < request.since + upload_seconds:
                transport.excuse_silence()
            elif now > max(request.pinged_at + upload_seconds, transport.heard_at) + rest:
                self._fail(reply, self.unreachable())
        if slow:
            transport.ping(partial(_note_delivered, slow, now))

    def _fail(self, reply: bytes, error: Unreachable) -> None:
        if not (answer := self._requests.pop(reply).answer).done():
            answer.set_exception(error)

    def _mark_broken(self) -> Transport | None:
        transport, self.transport = self.transport, None
        self.up.clear()
        for reply in list(self._requests):
            self._fail(reply, self.unreachable())
        return transport

    async def _stay_connected(self) -> None:
        while True:
            await self._broken.wait()
            transport = self._mark_broken()
            for notify in list(self.on_break):
                notify()
            if transport is not None:
                await transport.close()
            for attempt in itertools.count():
                await asyncio.sleep(min(0.05 * 1.5 ** min(attempt, 20), 1.0) * random.uniform(0.5, 1))
                with suppress(Refused, Unreachable, OSError):
                    if self.locate is not None:
                        address, tls_pin = self.locate()
                        self.endpoint = Endpoint(address, self.endpoint.login, tls_pin)
                    await self._connect()
                    break
            for notify in list(self.on_reconnect):
                notify()

    async def _connect(self) -> None:
        addresses = self.endpoint.address.split(",")
        random.shuffle(addresses)
        addresses.sort(key=lambda address: address == self._last_tried)  # the node that just failed us comes last
        for address in addresses[:-1]:
            with suppress(Unreachable):
                return await self._connect_to(address)
        return await self._connect_to(addresses[-1])

    async def _connect_to(self, address: str) -> None:
        self._last_tried, self._broken = address, asyncio.Event()
        listener = Listener(self._handlers, self._on_writable, self._broken.set)
        try:
            transport = await self.dial(replace(self.endpoint, address=address), self._name, listener)
        except BaseException as error:
            if wrote_early := self._mark_broken() is not None:
                for notify in list(self.on_break):
                    notify()
            if not isinstance(error, DialError):
                raise
            if wrote_early and not error.denied:
                # A server that refuses a login resets the socket if more follows, and its reason is lost with that.
                await self._connect_to(address)
                return
            self.denied, self._distrust = error.denied, error.distrust
            raise (self.refusal() if self.denied else self.unreachable()) from None
        self._use(transport)
        self.denied, self._distrust = False, ""
        self.up.set()

    def _on_writable(self, transport: Transport) -> None:
        if self.at_login:
            self._use(transport)
            while self.at_login:
                self.at_login.pop(0)()

    def _use(self, transport: Transport) -> None:
        if self.transport is not transport:
            self.transport, self.clustered = transport, transport.clustered
            for sid, (subject, _) in self._handlers.items():
                self._send_subscription(sid, subject)

    def _send_subscription(self, sid: int, subject: str) -> None:
        if self.transport is not None:
            self.transport.subscribe(sid, subject)
            if sid in self._once:
                self.transport.unsubscribe(sid, after=1)


def _note_delivered(requests: list[_Request], pinged_at: float) -> None:
    for request in requests:
        if request.pinged_at == pinged_at:
            request.delivered_at = time.monotonic()
