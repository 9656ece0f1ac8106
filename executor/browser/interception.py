"""Puts each request of the browser to the guard, and keeps a submission waiting for its approval."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from typing import Any

from playwright.async_api import Browser, CDPSession, Error

from squadbus.executor.browser.guard import Guard
from squadbus.executor.browser.requests import Request


class Interception:
    _session: CDPSession

    def __init__(self, guard: Guard) -> None:
        self.waiting: list[tuple[Request, str]] = []
        # Chromium sends what it was holding if its debugger dies, so the network stands still while a request waits.
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._guard = guard

    async def start(self, browser: Browser) -> None:
        # Playwright's own routes miss redirects. The browser-wide session sees each hop, from every frame and worker.
        self._session = await browser.new_browser_cdp_session()
        self._session.on("Fetch.requestPaused", self._decide)
        await self._session.send("Fetch.enable")

    async def release(self) -> None:
        """Send the request that has waited longest, and drop any that came meanwhile."""
        (request, id), *others = self.waiting
        self.waiting = []
        for _, other in others:
            await self._answer(other, sent=False)
        self._guard.released(request)
        await self._answer(id, sent=True)
        if not self.waiting:
            self.flowing.set()

    async def _decide(self, paused: dict[str, Any]) -> None:
        sent = paused["request"]
        parts = [b64decode(entry.get("bytes", "")) for entry in sent.get("postDataEntries", ())]
        request = Request(
            sent["method"],
            sent["url"],
            "Preflight" if sent["method"] == "OPTIONS" and not parts else paused["resourceType"],
            b"".join(parts).decode(errors="replace"),
            redirected="redirectedRequestId" in paused,
            streams=sent.get("hasPostData", False) and not (parts and all(parts)),
        )
        if self._guard.needs_approval(request):
            self.flowing.clear()
            self.waiting.append((request, paused["requestId"]))
        else:
            await self._answer(paused["requestId"], sent=self._guard.admit(request))

    async def _answer(self, id: str, *, sent: bool) -> None:
        with suppress(Error):  # The page may have dropped the request meanwhile.
            if sent:
                await self._session.send("Fetch.continueRequest", {"requestId": id})
            else:
                # An aborted navigation leaves the filled page in place; any other reason shows an error page.
                await self._session.send("Fetch.failRequest", {"requestId": id, "errorReason": "Aborted"})
