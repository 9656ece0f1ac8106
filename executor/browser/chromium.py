"""Starts a fresh Chromium whose every request is put to a guard."""

import os
import shutil
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from playwright.async_api import Browser, Error, Page, async_playwright

from squadbus.base.errors import Refused
from squadbus.executor.browser.guard import Guard, Request
from squadbus.executor.browser.job import Stopped
from squadbus.executor.browser.tunnel import tunnel

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--proxy-bypass-list=<-loopback>",
)
ACTION_TIMEOUT_MS = 30_000


class BrowserUnavailable(Refused):
    def __init__(self, message: str) -> None:
        super().__init__("browser_unavailable", message)


def find_chromium(setting: str | None = None) -> str:
    setting = setting or os.environ.get("SQUADBUS_CHROMIUM")
    for name in (setting,) if setting else CHROMIUM_NAMES:
        if path := shutil.which(name):
            return path
    raise BrowserUnavailable(
        f"Found no {setting or 'Chromium on PATH'}. Install Chromium, or set SQUADBUS_CHROMIUM to its path."
    )


@asynccontextmanager
async def guarded_page(guard: Guard, chromium: str) -> AsyncIterator[Page]:
    """Yield a blank page in a new browser, once that has been seen to render and run scripts."""
    endpoints = {(origin.host, origin.port) for origin in guard.origins}

    def refuse_socket(host: str, port: int) -> bool:
        return guard.stop(Stopped("GET", f"ws://{host}:{port}", "websocket"))

    # The network is entered last and so ends first: a page that is being closed cannot reach anything.
    async with AsyncExitStack() as programs, AsyncExitStack() as network:
        web = await network.enter_async_context(tunnel(lambda host, port: (host, port) in endpoints))
        sockets = await network.enter_async_context(tunnel(refuse_socket))
        try:
            playwright = await programs.enter_async_context(async_playwright())
            browser = await playwright.chromium.launch(
                executable_path=chromium,
                # WebSockets bypass request interception. Chromium sends them, and only them, to the `socks` proxy.
                args=[*FLAGS, f"--proxy-server=http={web};https={web};socks={sockets}"],
                chromium_sandbox=os.geteuid() != 0,
            )
            programs.push_async_callback(browser.close)
            await _intercept(browser, guard)
            context = await browser.new_context(service_workers="block", accept_downloads=False)
            context.set_default_timeout(ACTION_TIMEOUT_MS)
            page = await context.new_page()
            await page.evaluate("new Promise(requestAnimationFrame)")
        except Error as error:
            raise BrowserUnavailable(f"{chromium} did not start: {error.message[:600]}") from error
        yield page


async def _intercept(browser: Browser, guard: Guard) -> None:
    # Playwright's own routes miss redirects. The browser-wide session sees each hop, from every frame and worker.
    session = await browser.new_browser_cdp_session()

    async def decide(paused: dict[str, Any]) -> None:
        sent = paused["request"]
        body = b"".join(b64decode(entry.get("bytes", "")) for entry in sent.get("postDataEntries", ()))
        request = Request(
            sent["method"],
            sent["url"],
            "Preflight" if sent["method"] == "OPTIONS" and not body else paused["resourceType"],
            body.decode(errors="replace"),
            redirected="redirectedRequestId" in paused,
        )
        which = {"requestId": paused["requestId"]}
        with suppress(Error):  # The page may have dropped the request meanwhile.
            if guard.admit(request):
                await session.send("Fetch.continueRequest", which)
            else:
                # An aborted navigation leaves the filled page in place; any other reason shows an error page.
                await session.send("Fetch.failRequest", which | {"errorReason": "Aborted"})

    session.on("Fetch.requestPaused", decide)
    await session.send("Fetch.enable")
