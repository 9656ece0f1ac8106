"""Serving the page: in this terminal, or in the background as `python -m squadbus.web.server HOME`."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from squadbus.adapters.gateway.listener import Listener
from squadbus.base.errors import Refused
from squadbus.base.files import write_json
from squadbus.base.programs import on_stop_signal, python_command, report_start, start_program
from squadbus.identity.addresses import is_loopback, join_address, split_address
from squadbus.identity.certificates import Credential
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE
from squadbus.sdk.agent import Agent, connect
from squadbus.views.addresses import PageSettings, settings_path
from squadbus.web.app import Site
from squadbus.web.guard import Guard
from squadbus.web.hub_link import HubLink
from squadbus.web.logins import Logins
from squadbus.web.settings import DEFAULT_PORT, background, logins_of

T = TypeVar("T")


class ServerOptions(msgspec.Struct, frozen=True):
    """What to serve, and as whom."""

    agent: str | None
    passphrase: str | None
    listen: str | None = None
    url: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    def credential(self, home: Home) -> Credential:
        return self._unlocked(lambda: home.credential(self.agent))

    def connect(self, home: Home) -> Agent:
        return self._unlocked(lambda: connect(self.agent, home=home.path, presence=False))

    def _unlocked(self, use_key: Callable[[], T]) -> T:
        """The variable is set only while the key is opened, so that no child process inherits it."""
        if self.passphrase:
            os.environ[PASSPHRASE_VARIABLE] = self.passphrase
        try:
            return use_key()
        finally:
            os.environ.pop(PASSPHRASE_VARIABLE, None)


async def serve(home: Home, options: ServerOptions, logins: Logins, ready: Callable[[PageSettings], None]) -> None:
    """Runs until a signal stops it. The hub need not be up."""
    key, listener = options.credential(home).key, _listen(options)
    port = urlsplit(listener.url).port or 0
    url = options.url or listener.url
    own = {f"{urlsplit(listener.url).scheme}://{join_address(host, port)}" for host in (listener.host, "localhost")}
    link = HubLink(lambda: options.connect(home))
    app = Guard(Site(link, logins, key).app, {url, *own}, own_account_only=not (options.url or options.tls_cert))
    async with listener.serving(app):
        following = asyncio.create_task(link.run())
        on_stop_signal(following.cancel)
        ready(PageSettings(1, url, join_address(listener.host, port), options.tls_cert, options.tls_key))
        with suppress(asyncio.CancelledError):
            await following


async def serve_as_the_page(home: Home, options: ServerOptions, ready: Callable[[str], None]) -> None:
    """As this device's one lasting page: its logins are kept, and notifications link to it."""

    def remember(settings: PageSettings) -> None:
        write_json(settings_path(home), settings)
        ready(settings.url)

    if not background(home).take_over():
        raise Refused("already_serving", "The page is being served. `squadbus web stop` ends that.")
    await serve(home, options, logins_of(home), remember)


def start_detached(home: Home, options: ServerOptions) -> str:
    """Returns the page's address once it is served. The server stays in this folder, whose repository has diffs."""
    daemon = background(home)
    plain = {name: value for name, value in os.environ.items() if name != PASSPHRASE_VARIABLE}
    return start_program(python_command(daemon.module, str(home.path)), daemon.log, options, plain)


def _listen(options: ServerOptions) -> Listener:
    certificate, key = (Path(path) if path else None for path in (options.tls_cert, options.tls_key))
    if options.listen is None:
        with suppress(Refused):  # another squad's page may have the usual port
            return Listener(f"127.0.0.1:{DEFAULT_PORT}", certificate, key)
    elif not is_loopback(split_address(options.listen)[0]):
        if certificate is None:
            advice = "Give --tls-cert and --tls-key, or stay on loopback behind a tunnel or proxy, with --url."
            raise Refused("tls_required", f"Beyond loopback the page needs TLS. {advice}")
        if options.url is None:
            raise Refused("url_required", "Give --url, with the name that the certificate is for.")
    return Listener(options.listen or "127.0.0.1:0", certificate, key)


if __name__ == "__main__":
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=ServerOptions)
    try:
        asyncio.run(serve_as_the_page(Home(sys.argv[1]), given, report_start))
    except Refused as refusal:
        report_start(refusal)
        sys.exit(1)
