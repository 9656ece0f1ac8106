"""Starts a fresh Chromium whose every request is put to a guard."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from playwright.async_api import Error, async_playwright

from squadbus.base.errors import Refused
from squadbus.executor.browser.guard import Guard
from squadbus.executor.browser.interception import Interception
from squadbus.executor.browser.job import Stopped
from squadbus.executor.browser.page import PAGE_SCRIPT, FormPage
from squadbus.executor.browser.tunnel import tunnel

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
MACOS_APPLICATIONS = ("Google Chrome", "Chromium", "Microsoft Edge", "Brave Browser")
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
    bundled = [
        f"{folder}/{name}.app/Contents/MacOS/{name}"
        for name in MACOS_APPLICATIONS
        for folder in ("/Applications", Path.home() / "Applications")
    ]
    for name in (setting,) if setting else (*CHROMIUM_NAMES, *bundled):
        if path := shutil.which(name):
            return path
    raise BrowserUnavailable(
        f"Found no {setting or 'Chrome or Chromium'}. Install one, or set SQUADBUS_CHROMIUM to its path."
    )


@asynccontextmanager
async def guarded_page(guard: Guard, chromium: str) -> AsyncIterator[FormPage]:
    """Yield a blank page in a new browser, once that has been seen to render and run scripts."""
    endpoints = {(origin.host, origin.port) for origin in guard.origins}

    def refuse_socket(host: str, port: int) -> bool:
        return guard.stop(Stopped("GET", f"ws://{host}:{port}", "websocket"))

    interception = Interception(guard)
    # The network is entered last and so ends first: a page that is being closed cannot reach anything.
    async with AsyncExitStack() as programs, AsyncExitStack() as network:
        web = await network.enter_async_context(
            tunnel(lambda host, port: (host, port) in endpoints, interception.flowing)
        )
        sockets = await network.enter_async_context(tunnel(refuse_socket, interception.flowing))
        try:
            playwright = await programs.enter_async_context(async_playwright())
            browser = await playwright.chromium.launch(
                executable_path=chromium,
                # WebSockets bypass request interception. Chromium sends them, and only them, to the `socks` proxy.
                args=[*FLAGS, f"--proxy-server=http={web};https={web};socks={sockets}"],
                chromium_sandbox=os.geteuid() != 0,
            )
            programs.push_async_callback(browser.close)
            await interception.start(browser)
            context = await browser.new_context(service_workers="block", accept_downloads=False)
            context.set_default_timeout(ACTION_TIMEOUT_MS)
            await context.add_init_script(PAGE_SCRIPT)
            page = await context.new_page()
            await page.evaluate("new Promise(requestAnimationFrame)")
        except Error as error:
            raise BrowserUnavailable(f"{chromium} did not start: {error.message[:600]}") from error
        yield FormPage(page, interception)
