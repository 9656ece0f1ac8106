"""Reads the page across all its frames, and knows when it has come to rest."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from importlib.resources import files
from typing import Any

import msgspec
from msgspec.structs import replace
from playwright.async_api import ElementHandle, Error, Frame, Page, Request, Response
from playwright.async_api import TimeoutError as NotClickable

from squadbus.executor.browser.fields import Button, Field, Option, Survey
from squadbus.executor.browser.interception import Interception

_STATIC = files("squadbus.executor.browser") / "static"
PAGE_SCRIPT = "(() => {{{}}})()".format(
    "\n".join((_STATIC / f"{name}.js").read_text() for name in ("dom", "survey", "popups"))
)
LIBRARY = "window[Symbol.for('squadbus')]"
LONGEST_STIRRING_SECONDS = 3.0  # some pages never stop changing
LONGEST_REQUEST_SECONDS = 20.0
CLICK_TIMEOUT_MS = 5000
POLL_SECONDS = 0.02


class FormPage:
    def __init__(self, page: Page, interception: Interception) -> None:
        self.browser_page = page
        self.interception = interception
        self.status = 200
        self.statuses: dict[tuple[str, str], int] = {}  # 0 for a request that failed
        self._frames: list[Frame] = []
        self._in_flight: set[Request] = set()
        self._popups: list[Page] = []
        self._watch(page)
        page.context.on("page", lambda popup: self._popups.append(popup))

    def _watch(self, page: Page) -> None:
        page.on("request", self._note_start)
        page.on("requestfinished", lambda request: self._in_flight.discard(request))
        page.on("requestfailed", self._note_failure)
        page.on("response", self._note_status)

    def _note_start(self, request: Request) -> None:
        if request.resource_type in ("document", "script", "stylesheet", "xhr", "fetch"):
            self._in_flight.add(request)

    def _note_failure(self, request: Request) -> None:
        self._in_flight.discard(request)
        self.statuses.setdefault((request.method, request.url), 0)

    def _note_status(self, response: Response) -> None:
        self.statuses[response.request.method, response.url] = response.status
        if response.request.is_navigation_request() and response.frame is self.browser_page.main_frame:
            self.status = response.status
        if response.request.resource_type in ("xhr", "fetch") and response.request.method != "GET":
            self._in_flight.discard(response.request)  # A body that the page never reads may never finish.

    async def open(self, url: str) -> None:
        await self.browser_page.goto(url)

    def follow_new_tab(self) -> None:
        if self._popups and not (tab := self._popups.pop()).is_closed() and tab.url.startswith("http"):
            self.browser_page = tab
            self._watch(tab)

    async def screenshot(self) -> bytes:
        return await self.browser_page.screenshot(full_page=True)

    async def settle(self, request_seconds: float = LONGEST_REQUEST_SECONDS) -> None:
        """Wait until the page has no request, short timer or animation going, and has stopped changing."""
        started = last_request = time.monotonic()
        while time.monotonic() - last_request < LONGEST_STIRRING_SECONDS and not self.interception.waiting:
            if self._in_flight:
                if (last_request := time.monotonic()) - started > request_seconds:
                    self._in_flight.clear()  # A long poll is waited for only once.
                    return
            else:
                with suppress(Error):  # A frame navigated while it was being asked.
                    quiet = [frame.evaluate(f"{LIBRARY}?.isQuiet() ?? true") for frame in await self._visible_frames()]
                    if all(await asyncio.gather(*quiet)) and not self._in_flight:
                        return
            await asyncio.sleep(POLL_SECONDS)

    async def survey(self) -> Survey:
        """Describe the page once it is at rest."""
        for _ in range(3):
            await self.settle()
            with suppress(Error):
                return await self._survey_frames()
        return await self._survey_frames()

    async def _visible_frames(self) -> list[Frame]:
        return [
            frame
            for frame in self.browser_page.frames
            if not frame.parent_frame or (frame.url and await (await frame.frame_element()).is_visible())
        ]

    async def _survey_frames(self) -> Survey:
        whole, seen = Survey(), Counter[object]()
        for frame in await self._visible_frames():
            if frame not in self._frames:
                self._frames.append(frame)
            number = self._frames.index(frame)
            part = msgspec.json.decode(await frame.evaluate(f"{LIBRARY}?.surveyAsJson() ?? '{{}}'"), type=Survey)
            for field in part.fields:
                seen[alike := (number, field.kind, field.full_label)] += 1
                whole.fields.append(replace(field, frame=number, occurrence=seen[alike]))
            whole.buttons += [replace(button, frame=number) for button in part.buttons]
            whole.captcha |= part.captcha
            whole.steps_follow |= part.steps_follow
            whole.text += f"{part.text}\n"
        return whole

    async def call(self, frame: int, function: str, *arguments: object) -> Any:
        """Run one of the functions that static/popups.js exports."""
        return await self._frames[frame].evaluate(f"given => {LIBRARY}.{function}(...given)", list(arguments))

    async def options(self, field: Field) -> list[Option]:
        await self.settle()
        return msgspec.convert(await self.call(field.frame, "options", field.element), list[Option])

    async def element(self, frame: int, number: int) -> ElementHandle:
        handle = await self._frames[frame].evaluate_handle(f"number => {LIBRARY}.element(number)", number)
        if (element := handle.as_element()) is None:
            raise Error("The page took away an element that was about to be used.")
        return element

    async def click(self, frame: int, number: int) -> None:
        """Click where the element is. A widget may lay its own face over the element that has its role."""
        element = await self.element(frame, number)
        await element.evaluate("node => node.scrollIntoView({block: 'center', behavior: 'instant'})")
        if await element.evaluate(f"node => {LIBRARY}.isReachable(node)"):
            with suppress(NotClickable):
                await element.click(force=True, no_wait_after=True, timeout=CLICK_TIMEOUT_MS)
                return
        await element.evaluate(f"node => {LIBRARY}.clickUnseen(node)")

    async def press(self, button: Button) -> None:
        await self.click(button.frame, button.element)
