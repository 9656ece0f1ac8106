"""The transport over nats-py, which does the handshake, TLS, parsing and pings.

This is the only module that imports nats-py. It uses private members of it, which a test pins.
"""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from nats import errors
from nats.aio.client import Client
from nats.protocol.parser import AWAITING_MSG_PAYLOAD, Parser

from squadbus.base.clock import until_next_tick
from squadbus.base.tasks import keeping_cancellation
from squadbus.bus.nats.tls import connect_options
from squadbus.bus.nats.transport import DialError, Endpoint, Listener, Outgoing, Received, Transport

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5
_PING_SECONDS = 3
_MISSED_PINGS = 2


class _Client(Client):
    """Hands each message straight to its handler: no queue, no task and no header parsing."""

    def __init__(self, link: "_Link", listener: Listener) -> None:
        super().__init__()
        self._link, self._listener = link, listener
        self._ps = _Parser(self, link)

    def _connect_command(self) -> bytes:
        # nats-py writes this and a PING without yielding, so whatever is written next is answered after the PONG.
        self._link.clustered = "cluster" in self._server_info
        asyncio.get_running_loop().call_soon(self._link.announce, self._listener)
        return super()._connect_command()

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if subscription := self._listener.handlers.get(sid):
            try:
                subscription[1](Received(subject, data, headers or b"", reply))
            except Exception:
                log.exception("A handler failed on %r", subject)

    async def _ping_interval(self) -> None:
        """As nats-py's own, but in step with this machine's other connections."""
        with suppress(RuntimeError, AttributeError):  # the socket has just closed
            while True:
                await asyncio.sleep(until_next_tick(_PING_SECONDS))
                if self.is_connected:
                    self._pings_outstanding += 1
                    if self._pings_outstanding > _MISSED_PINGS:
                        return await self._process_op_err(errors.StaleConnectionError())
                    await self._send_ping()

    async def _select_next_server(self) -> None:
        """One try. Left to itself, nats-py keeps at a closed port for two minutes."""
        self._current_server = self._server_pool[0]
        await self._connect_to_server(self._current_server)

    async def _process_op_err(self, e: Exception) -> None:
        """The link is dead. A polite close would wait for the other end, for half a minute or for ever."""
        self._link.abort()
        self._pending, self._pending_data_size = [], 0  # or closing would fail on a PONG that is owed, and tell nobody
        await super()._process_op_err(e)


class _Parser(Parser):
    """Any byte proves the server alive, though its PONG may be far behind on a slow link."""

    def __init__(self, client: _Client, link: "_Link") -> None:
        super().__init__(client)
        self._link = link

    async def parse(self, data: bytes = b"") -> None:
        self._link.heard_at = time.monotonic()
        self._link.excuse_silence()
        await super().parse(data)


class _Link:
    def __init__(self, listener: Listener) -> None:
        self.clustered = False
        self.heard_at = time.monotonic()
        self.client = _Client(self, listener)
        self._closed = False

    @property
    def is_mid_message(self) -> bool:
        return bool(self.client._ps.state == AWAITING_MSG_PAYLOAD)

    def announce(self, listener: Listener) -> None:
        if not self._closed:
            listener.writable(self)

    def publish(
        self, subject: str, data: bytes, reply: bytes, headers: dict[str, str] | None, ahead: Sequence[Outgoing] = ()
    ) -> None:
        command = _publication(subject, data, headers, reply)
        self._write(b"".join([*(_publication(*one) for one in ahead), command]) if ahead else command)

    def subscribe(self, sid: int, subject: str) -> None:
        self._write(b"SUB %s %d\r\n" % (subject.encode(), sid))

    def unsubscribe(self, sid: int, after: int = 0) -> None:
        self._write(b"UNSUB %d %d\r\n" % (sid, after) if after else b"UNSUB %d\r\n" % sid)

    def ping(self, answered: Callable[[], None]) -> None:
        pong: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        pong.add_done_callback(lambda _: None if pong.cancelled() or pong.exception() else answered())
        self.client._pongs.append(pong)
        self._write(b"PING\r\n")

    def excuse_silence(self) -> None:
        self.client._pings_outstanding = 0

    async def close(self) -> None:
        self._closed = True
        with keeping_cancellation(), suppress(Exception):
            async with asyncio.timeout(1):
                await self.client.close()
        self.abort()

    def abort(self) -> None:
        if writer := getattr(self.client._transport, "_io_writer", None):
            with suppress(AttributeError):  # a TLS transport that has closed already
                writer.transport.abort()

    def _write(self, command: bytes) -> None:
        try:
            self.client._transport.write(command)  # type: ignore[union-attr]
        except (RuntimeError, AttributeError):
            # As uvloop and asyncio's TLS transport say it. The break is reported by the read loop.
            log.debug("NATS: the socket has just closed")


def _publication(subject: str, data: bytes, headers: dict[str, str] | None, reply: bytes = b"") -> bytes:
    if headers is None:
        return b"PUB %s %s %d\r\n%s\r\n" % (subject.encode(), reply, len(data), data)
    head = ("NATS/1.0\r\n" + "".join([f"{name}: {value}\r\n" for name, value in headers.items()]) + "\r\n").encode()
    return b"HPUB %s %s %d %d\r\n%s%s\r\n" % (subject.encode(), reply, len(head), len(head) + len(data), head, data)


async def dial(endpoint: Endpoint, name: str, listener: Listener) -> Transport:
    link, tls = _Link(listener), connect_options(endpoint.address, endpoint.tls_pin)

    async def on_closed() -> None:
        listener.broken()

    async def on_error(error: Exception) -> None:
        log.debug("NATS: %r", error)

    try:
        with keeping_cancellation():
            await link.client.connect(
                f"nats://{endpoint.address}",
                name=name,
                user_jwt_cb=endpoint.login.jwt.encode,
                signature_cb=endpoint.login.answer,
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
        await link.close()
        if not isinstance(error, OSError | errors.Error):
            raise
        untrusted = isinstance(error, ssl.SSLCertVerificationError)
        distrust = str(getattr(error, "verify_message", error)).rstrip(".") if untrusted else ""
        raise DialError("authorization violation" in str(error).lower(), distrust) from None
    return link
