"""The one wrapper around nats-py.

nats-py does the handshake, TLS, parsing and pings. Reconnecting is done here, with a new client each time, so that
nothing is buffered across connections and every break is known: `Tail` relies on that.
"""

import asyncio
import itertools
import logging
import random
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from nats import errors
from nats.aio.client import Client

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import keeping_cancellation, stop
from squadbus.bus.nats.tls import connect_options
from squadbus.identity.keys import random_token
from squadbus.identity.logins import Login

log = logging.getLogger(__name__)

REQUEST_SECONDS = 3.0
_CONNECT_SECONDS = 5
_PING_SECONDS = 3
_MISSED_PINGS = 2
_LEADERLESS_SECONDS = 8.0  # longer than an election


class Received(NamedTuple):
    subject: bytes
    data: bytes
    headers: bytes  # unparsed: the sender wrote some of them, so only `Stored` may pick out the server's
    reply: bytes


Handler = Callable[[Received], None]


@dataclass(frozen=True)
class Endpoint:
    address: str  # HOST:PORT, or several with commas between
    login: Login
    tls_pin: str | None = None


class _Client(Client):
    """Hands each message straight to its handler: no queue, no task and no header parsing."""

    def __init__(self, handlers: dict[int, tuple[str, Handler]]) -> None:
        super().__init__()
        self._handlers = handlers

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if subscription := self._handlers.get(sid):
            try:
                subscription[1](Received(subject, data, headers or b"", reply))
            except Exception:
                log.exception("A handler failed on %r", subject)

    async def _select_next_server(self) -> None:
        """One try. Left to itself, nats-py keeps at a closed port for two minutes."""
        self._current_server = self._server_pool[0]
        await self._connect_to_server(self._current_server)

    async def _process_op_err(self, e: Exception) -> None:
        """The link is dead. A polite close would wait for the other end, for half a minute or for ever."""
        self.abort()
        await super()._process_op_err(e)

    def abort(self) -> None:
        if writer := getattr(self._transport, "_io_writer", None):
            with suppress(AttributeError):  # a TLS transport that has closed already
                writer.transport.abort()

    def write(self, command: bytes) -> None:
        assert self._transport is not None
        # The socket may have closed this instant, and the caller finds that out by its time-out.
        # uvloop then raises RuntimeError, and asyncio's TLS transport AttributeError.
        with suppress(RuntimeError, AttributeError):
            self._transport.write(command)


class Connection:
    def __init__(self, endpoint: Endpoint, name: str = "", inbox: str = "_INBOX") -> None:
        self.endpoint = endpoint
        self.clustered = False
        self.denied = False  # the hub answers, and refuses this login
        self.up = asyncio.Event()
        self.on_break: set[Callable[[], None]] = set()
        self.on_reconnect: set[Callable[[], None]] = set()
        self.locate: Callable[[], tuple[str, str | None]] | None = None  # a hub that is gone may have moved
        self._name = name
        self._distrust = ""  # why the last server's certificate was not believed
        self._last_tried = ""
        self._leaderless_since: float | None = None
        self._broken = asyncio.Event()
        self._client: _Client | None = None
        self._handlers: dict[int, tuple[str, Handler]] = {}
        self._answers: dict[bytes, asyncio.Future[Received]] = {}
        self._numbers = itertools.count(1)
        self._inbox = f"{inbox}.{random_token()}"
        self._keeper: asyncio.Task[None] | None = None
        self.subscribe(f"{self._inbox}.*", self._on_answer)

    async def __aenter__(self) -> "Connection":
        self._broken = await self._connect()
        self._keeper = asyncio.create_task(self._stay_connected())
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(self._keeper)
        client = self._client
        self._mark_broken()
        if client is not None:
            await _close(client)

    def subscribe(self, subject: str, handler: Handler) -> int:
        sid = next(self._numbers)
        self._handlers[sid] = (subject, handler)
        self._write(b"SUB %s %d\r\n" % (subject.encode(), sid))
        return sid

    def unsubscribe(self, sid: int) -> None:
        if self._handlers.pop(sid, None):
            self._write(b"UNSUB %d\r\n" % sid)

    def publish(self, subject: str, data: bytes, reply: bytes = b"", headers: dict[str, str] | None = None) -> None:
        """At most once: dropped while the connection is down."""
        if headers is None:
            self._write(b"PUB %s %s %d\r\n%s\r\n" % (subject.encode(), reply, len(data), data))
            return
        head = ("NATS/1.0\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + "\r\n").encode()
        sizes = (len(head), len(head) + len(data))
        self._write(b"HPUB %s %s %d %d\r\n%s%s\r\n" % (subject.encode(), reply, *sizes, head, data))

    def request(
        self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None, timeout: float = REQUEST_SECONDS
    ) -> "asyncio.Future[Received]":
        """One try. It fails with Unreachable if nothing answers or the connection breaks."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Received] = loop.create_future()
        if self._client is None:
            answer.set_exception(self.unreachable())
            return answer
        reply = b"%s.%d" % (self._inbox.encode(), next(self._numbers))
        self._answers[reply] = answer
        timer = loop.call_later(timeout, self._fail, reply)

        def forget(_: object) -> None:
            timer.cancel()
            del self._answers[reply]

        answer.add_done_callback(forget)
        self.publish(subject, data, reply, headers)
        return answer

    async def before_retry(self) -> None:
        """Waits a moment after a failed request, and longer while the connection is down."""
        if self.denied:
            raise self.refusal()
        if self.up.is_set():
            await asyncio.sleep(0.05)
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await self.up.wait()

    def note_leader(self, answered: bool) -> None:
        """A node that is cut off from its cluster still answers pings, so this is how we know to try another."""
        now = time.monotonic()
        if answered or self._client is None:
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

    def _write(self, command: bytes) -> None:
        if self._client is not None:
            self._client.write(command)

    def _on_answer(self, received: Received) -> None:
        if received.headers.startswith(b"NATS/1.0 503"):
            self._fail(received.subject)
        elif (answer := self._answers.get(received.subject)) and not answer.done():
            answer.set_result(received)

    def _fail(self, reply: bytes) -> None:
        if (answer := self._answers.get(reply)) and not answer.done():
            answer.set_exception(self.unreachable())

    def _mark_broken(self) -> None:
        self._client = None
        self.up.clear()
        for reply in list(self._answers):
            self._fail(reply)

    async def _stay_connected(self) -> None:
        while True:
            await self._broken.wait()
            client = self._client
            self._mark_broken()
            for notify in list(self.on_break):
                notify()
            if client is not None:
                await _close(client)
            for attempt in itertools.count():
                await asyncio.sleep(min(0.05 * 1.5 ** min(attempt, 20), 1.0) * random.uniform(0.5, 1))
                with suppress(Refused, Unreachable, OSError):
                    if self.locate is not None:
                        address, tls_pin = self.locate()
                        self.endpoint = Endpoint(address, self.endpoint.login, tls_pin)
                    self._broken = await self._connect()
                    break
            for notify in list(self.on_reconnect):
                notify()

    async def _connect(self) -> asyncio.Event:
        addresses = self.endpoint.address.split(",")
        random.shuffle(addresses)
        addresses.sort(key=lambda address: address == self._last_tried)  # the node that just failed us comes last
        for address in addresses[:-1]:
            with suppress(Unreachable):
                return await self._connect_to(address)
        return await self._connect_to(addresses[-1])

    async def _connect_to(self, address: str) -> asyncio.Event:
        client, broken, login = _Client(self._handlers), asyncio.Event(), self.endpoint.login
        tls, self._last_tried = connect_options(address, self.endpoint.tls_pin), address

        async def on_closed() -> None:
            broken.set()

        async def on_error(error: Exception) -> None:
            log.debug("NATS: %r", error)

        try:
            with keeping_cancellation():
                await client.connect(
                    f"nats://{address}",
                    name=self._name,
                    user_jwt_cb=login.jwt.encode,
                    signature_cb=login.answer,
                    allow_reconnect=False,
                    connect_timeout=_CONNECT_SECONDS,
                    ping_interval=_PING_SECONDS,
                    max_outstanding_pings=_MISSED_PINGS,
                    closed_cb=on_closed,
                    disconnected_cb=on_closed,
                    error_cb=on_error,
                    **tls,
                )
        except BaseException as error:
            await _close(client)
            if not isinstance(error, OSError | errors.Error):
                raise
            self.denied = "authorization violation" in str(error).lower()
            untrusted = isinstance(error, ssl.SSLCertVerificationError)
            self._distrust = str(getattr(error, "verify_message", error)).rstrip(".") if untrusted else ""
            raise (self.refusal() if self.denied else self.unreachable()) from None
        self._client, self.denied, self._distrust = client, False, ""
        self.clustered = "cluster" in client._server_info
        for sid, (subject, _) in self._handlers.items():
            client.write(b"SUB %s %d\r\n" % (subject.encode(), sid))
        self.up.set()
        return broken


async def _close(client: _Client) -> None:
    with suppress(Exception):
        async with asyncio.timeout(1):
            await client.close()
    client.abort()
