"""A gateway's socket, and the web server on it. Tokens never cross a network in the clear."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from squadbus.base.errors import Refused
from squadbus.identity.addresses import is_loopback, join_address, split_address

_KEEP_ALIVE_SECONDS = 120


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the program's business."""
        yield


class Listener:
    def __init__(self, address: str, certificate: Path | None = None, key: Path | None = None) -> None:
        self.host, port = split_address(address)
        self._certificate, self._key = certificate, key
        if certificate is not None:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
            except OSError as error:
                message = f"{certificate} and its key must be a matching pair in PEM, with no passphrase: {error}"
                raise Refused("bad_certificate", message) from None
        elif not is_loopback(self.host):
            raise Refused("tls_required", "Beyond loopback a gateway needs TLS. Give --tls-cert and --tls-key.")
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            self._socket = socket.create_server((self.host, port), family=family, backlog=2048)
        except OSError as error:
            raise Refused("cannot_listen", f"{address}: {error.strerror}. Choose another with --listen.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"{'https' if certificate else 'http'}://{join_address(self.host, self._socket.getsockname()[1])}"

    @asynccontextmanager
    async def serving(self, app: ASGIApp) -> AsyncIterator[None]:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            ssl_certfile=self._certificate,
            ssl_keyfile=self._key,
        )
        server = _Server(config)
        running = asyncio.create_task(server.serve([self._socket]))
        try:
            yield
        finally:
            # Work lives in the hub, so open requests are dropped: their callers ask again.
            server.should_exit = server.force_exit = True
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await running
