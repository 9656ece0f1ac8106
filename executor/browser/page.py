"""Reads and operates the page, across all its frames."""

import asyncio
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import msgspec
from msgspec.structs import replace
from playwright.async_api import ElementHandle, Error, JSHandle, Page, Request, Response

from squadbus.executor.browser.fields import Button, Field, Survey

SURVEY_SCRIPT = files("squadbus.executor.browser").joinpath("survey.js").read_text()
QUIET_SECONDS = 0.15
LONGEST_SETTLING_SECONDS = 15.0


class FormPage:
    def __init__(self, page: Page) -> None:
        self.status = 200
        self.statuses: dict[tuple[str, str], int] = {}
        self._page = page
        self._surveyed: list[JSHandle] = []
        self._in_flight: set[Request] = set()
        page.on("request", lambda request: self._in_flight.add(request))
        page.on("requestfinished", lambda request: self._in_flight.discard(request))
        page.on("requestfailed", lambda request: self._in_flight.discard(request))
        page.on("response", self._note_status)

    def _note_status(self, response: Response) -> None:
        self.statuses[response.request.method, response.url] = response.status
        if response.request.is_navigation_request() and response.frame is self._page.main_frame:
            self.status = response.status

    async def open(self, url: str) -> None:
        await self._page.goto(url)

    async def screenshot(self) -> bytes:
        return await self._page.screenshot(full_page=True)

    async def survey(self) -> Survey:
        """Describe the page once its network is quiet. Fields and buttons of earlier surveys become invalid."""
        deadline = time.monotonic() + LONGEST_SETTLING_SECONDS
        while True:
            await asyncio.sleep(QUIET_SECONDS)
            if time.monotonic() > deadline:
                return await self._survey_frames()
            if not self._in_flight:
                with suppress(Error):  # A frame navigated while it was being read.
                    return await self._survey_frames()

    async def _survey_frames(self) -> Survey:
        whole = Survey()
        self._surveyed = []
        for frame in self._page.frames:
            if frame.parent_frame and not (frame.url and await (await frame.frame_element()).is_visible()):
                continue
            handle = await frame.evaluate_handle(SURVEY_SCRIPT)
            part = msgspec.convert(await handle.evaluate("found => found.survey"), Survey)
            whole.fields += [replace(field, frame=len(self._surveyed)) for field in part.fields]
            whole.buttons += [replace(button, frame=len(self._surveyed)) for button in part.buttons]
            whole.captcha |= part.captcha
            whole.text += part.text
            self._surveyed.append(handle)
        return whole

    async def enter(self, field: Field, value: str) -> None:
        """Type `value`, or choose the option that it names."""
        option = next((option.element for option in field.options if option.label == value), field.element)
        element = await self._element(field.frame, option if field.kind == "radio" else field.element)
        if field.kind == "text":
            await element.fill(value)
            await element.evaluate("node => node.blur()")
        elif field.kind == "select":
            await element.select_option(index=option)
        elif await element.is_checked() != (field.kind == "radio" or value == "yes"):
            await element.evaluate("node => node.click()")

    async def upload(self, field: Field, path: Path) -> None:
        await (await self._element(field.frame, field.element)).set_input_files(path)

    async def press(self, button: Button) -> None:
        await (await self._element(button.frame, button.element)).click(no_wait_after=True)

    async def _element(self, frame: int, index: int) -> ElementHandle:
        handle = await self._surveyed[frame].evaluate_handle("(found, index) => found.elements[index]", index)
        element = handle.as_element()
        assert element is not None
        return element
