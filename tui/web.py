"""`watch --web`: the same view in a browser, on loopback, for its owner only.

Any account on this machine, and any page in the browser, can reach a loopback port. So every path begins with a secret
(a cookie would also go to other ports), and the Host and Origin must be our own. Each tab gets its own process.
"""

import asyncio
import secrets
import shlex
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from importlib.resources import files

import msgspec
from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler
from textual_serve.app_service import AppService
from textual_serve.download_manager import DownloadManager

from squadbus.base.errors import Refused
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import passphrase_for
from squadbus.tui.web_tab import Order

_HOST = "127.0.0.1"
_MOST_CELLS = 1000  # in either direction


class Site:
    def __init__(self, order: Order, port: int) -> None:
        self._order = order
        self._host = f"{_HOST}:{port}"
        self._secret = secrets.token_urlsafe(32)
        self._sockets: set[web.WebSocketResponse] = set()
        self.url = f"http://{self._host}/{self._secret}/"
        self.app = web.Application(middlewares=[self._guard])
        self.app.router.add_get(f"/{self._secret}/", self._page)
        self.app.router.add_get(f"/{self._secret}/ws", self._terminal)
        self.app.router.add_static(f"/{self._secret}/static", str(files("textual_serve") / "static"))
        self.app.on_shutdown.append(self._close_tabs)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        origin = f"http://{self._host}"
        knows_secret = secrets.compare_digest(request.raw_path.encode(errors="replace")[1:44], self._secret.encode())
        if not knows_secret or request.host != self._host or request.headers.get("Origin", origin) != origin:
            raise web.HTTPForbidden(text="Use the address that `squadbus watch --web` printed.")
        return await handler(request)

    async def _page(self, request: web.Request) -> web.Response:
        page = (files("squadbus.tui") / "web.html").read_text("utf-8")
        nonce = secrets.token_urlsafe()
        policy = (
            f"default-src 'self' ws://{self._host}; script-src 'self' 'nonce-{nonce}'; "
            "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
        )
        return web.Response(
            text=page.replace("{socket}", f"ws://{self._host}/{self._secret}/ws").replace("{nonce}", nonce),
            content_type="text/html",
            headers={"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer", "Cache-Control": "no-store"},
        )

    async def _terminal(self, request: web.Request) -> web.WebSocketResponse:
        tab = web.WebSocketResponse(heartbeat=30)
        await tab.prepare(request)
        view = AppService(
            "exec " + shlex.join([sys.executable, "-P", "-m", Order.__module__]),
            write_bytes=tab.send_bytes,
            write_str=tab.send_str,
            close=tab.close,  # type: ignore[arg-type]
            download_manager=DownloadManager(),
        )
        self._sockets.add(tab)
        await view.start(*_size(request.query))
        try:
            view.stdin.write(msgspec.json.encode(self._order) + b"\n")  # not in arguments, which others can read
            async for message in tab:
                match message.json() if message.type == WSMsgType.TEXT else None:
                    case ["stdin", str(keys)]:
                        await view.send_bytes(keys.encode(errors="replace"))
                    case ["resize", dict(size)]:
                        await view.set_terminal_size(*_size(size))
        finally:
            self._sockets.discard(tab)
            await view.stop()
        return tab

    async def _close_tabs(self, app: web.Application) -> None:
        await asyncio.gather(*(tab.close() for tab in self._sockets))


async def serve(agent: str | None, light: bool, port: int, ready: Callable[[str], None]) -> None:
    """Runs until a signal stops it."""
    order = Order(agent, light, _passphrase() if agent is None else None)
    async with order.connect():  # so that a hub that is down is reported here, and not as a blank page
        pass
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise Refused("port_taken", f"Cannot listen on port {port}: {error.strerror}. Leave --port out.") from None
    site = Site(order, listener.getsockname()[1])
    runner = web.AppRunner(site.app, access_log=None)
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        ready(site.url)
        await stopped.wait()
    finally:
        await runner.cleanup()


def _passphrase() -> str | None:
    """Asked for once, here, since a tab has no terminal to ask on."""
    key = Home().keys / "person.key"
    return passphrase_for(key) if key.exists() else None


def _size(given: Mapping[str, object]) -> tuple[int, int]:
    def cells(name: str, usual: int) -> int:
        text = str(given.get(name))
        return min(max(int(text), 1), _MOST_CELLS) if text.isdecimal() and len(text) < 9 else usual

    return cells("width", 80), cells("height", 24)
