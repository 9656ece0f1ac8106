"""What a `Connection` needs of the network. nats-py provides it, and tests provide it in memory."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from squadbus.identity.logins import Login

SLOWEST_BYTES_PER_SECOND = 32_000  # an upload shows no progress, so it is given the time that it takes at this rate


class Received(NamedTuple):
    subject: bytes
    data: bytes
    headers: bytes  # unparsed: the sender wrote some of them, so only `Stored` may pick out the server's
    reply: bytes

    @property
    def status(self) -> bytes:
        """The server's own, such as 404. A stored message has none, whatever its sender put in its first line."""
        return b"" if b"\nNats-Sequence: " in self.headers else self.headers[9:12]


Outgoing = tuple[str, bytes, dict[str, str] | None]  # a subject, data and headers
Handler = Callable[[Received], None]


@dataclass(frozen=True)
class Endpoint:
    address: str  # HOST:PORT, or several with commas between
    login: Login
    tls_pin: str | None = None


class Transport(Protocol):
    """One unbroken link to one server. Nothing is buffered beyond its life."""

    clustered: bool
    heard_at: float  # when the last byte came, by the monotonic clock

    @property
    def is_mid_message(self) -> bool: ...

    def publish(
        self, subject: str, data: bytes, reply: bytes, headers: dict[str, str] | None, ahead: Sequence[Outgoing] = ()
    ) -> None:
        """`ahead` goes first, in the same write."""

    def subscribe(self, sid: int, subject: str) -> None: ...

    def unsubscribe(self, sid: int, after: int = 0) -> None:
        """At once, or when the subscription has had so many messages."""

    def ping(self, answered: Callable[[], None]) -> None:
        """`answered` is called once the server has read all that was sent before, and we all that it had sent."""

    def excuse_silence(self) -> None:
        """The link is busy with an upload, so pings that go unanswered do not mean that it is dead."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Listener:
    """What a transport tells its connection."""

    handlers: dict[int, tuple[str, Handler]]  # by subscription
    writable: Callable[[Transport], None]  # the login is on its way, and more may follow it without waiting
    broken: Callable[[], None]


class DialError(Exception):
    def __init__(self, denied: bool = False, distrust: str = "") -> None:
        self.denied = denied  # the server refused the login
        self.distrust = distrust  # why its certificate was not believed


Dial = Callable[[Endpoint, str, Listener], Awaitable[Transport]]  # for one address, and the client's name
