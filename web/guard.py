"""What keeps other sites and other accounts out, before any login is looked at.

No cookie is set: a browser would send it to every other port of the same host. The script keeps its token where only
this origin can read it, and puts it in a header that no other site can set.
"""

import os
import sys
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_SOCKET_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")


class Guard:
    def __init__(self, app: ASGIApp, origins: Collection[str], *, own_account_only: bool) -> None:
        self._app, self._origins, self._own_account_only = app, origins, own_account_only
        self._hosts = {urlsplit(origin).netloc for origin in origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache" if scope["path"].startswith("/static/") else "no-store")
            await send(message)

        obstacle = self._obstacle(scope)
        await (PlainTextResponse(obstacle, 403) if obstacle else self._app)(scope, receive, send_guarded)

    def _obstacle(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if headers.get("host", "").lower() not in self._hosts:
            return "This page is not served under that name. Behind a tunnel or proxy, give `squadbus web` its --url."
        if "origin" in headers and headers["origin"] not in self._origins:
            return "Other sites may not use this page."
        is_call = scope["path"].startswith("/api/")
        # While the server is down, another account could listen on its port and take a token from the browser.
        if is_call and self._own_account_only and not _is_own_account(scope["client"][1], scope["server"][1]):
            return "Only the account that started this page may use it."
        return None


def _is_own_account(from_port: int, to_port: int) -> bool:
    """Linux says who made a loopback connection. Root passes, as port forwarders run as root."""
    if sys.platform != "linux":
        return True
    tables = (table.read_text() for table in _SOCKET_TABLES if table.exists())
    sockets = [line.split() for table in tables for line in table.splitlines()[1:]]
    owners = {
        int(user)
        for _, local, remote, _, _, _, _, user, _, inode, *_ in sockets
        if local.endswith(f":{from_port:04X}") and remote.endswith(f":{to_port:04X}") and inode != "0"
    }
    # Some sandboxes list no socket at all, not even our own.
    return not sockets or (bool(owners) and owners <= {0, os.getuid()})
