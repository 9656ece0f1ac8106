"""Works each kind of field with the mouse and the keyboard, as a person does."""

import asyncio
import mimetypes
import re
from base64 import b64encode
from contextlib import suppress
from datetime import date
from pathlib import Path

from playwright.async_api import Error

from squadbus.executor.browser.fields import Field, Option
from squadbus.executor.browser.matching import match_option
from squadbus.executor.browser.page import LIBRARY, FormPage

CHOOSER_TIMEOUT_MS = 3000
FILL_TIMEOUT_MS = 5000
MOST_SCROLLS = 60
MOST_SLIDER_STEPS = 1000


class Widgets:
    def __init__(self, page: FormPage) -> None:
        self._page = page

    async def begin(self, field: Field) -> None:
        """From here on, whatever appears may be the field's list of options."""
        await self._page.call(field.frame, "rememberPage")

    async def type(self, field: Field, text: str, *, by_key: bool = False) -> None:
        """Leaves the focus in the field. An input mask may take only single keys, and an editor its own line breaks."""
        element, keyboard = await self._page.element(field.frame, field.element), self._page.browser_page.keyboard
        if not by_key and field.type != "editor":
            with suppress(Error):  # A date or number field refuses other text, which reading it back will show.
                await element.fill(text, timeout=FILL_TIMEOUT_MS)
            return
        await element.focus()
        await self._clear()
        lines = text.splitlines()
        for index, line in enumerate(lines if field.type in ("editor", "textarea") else [" ".join(lines)]):
            if index:
                await keyboard.press("Enter")
            await (keyboard.type(line, delay=5) if by_key else keyboard.insert_text(line))

    async def _clear(self) -> None:
        await self._page.browser_page.keyboard.press("ControlOrMeta+a")
        await self._page.browser_page.keyboard.press("Backspace")

    async def leave(self, field: Field) -> None:
        with suppress(Error):
            element = await self._page.element(field.frame, field.element)
            is_open = await element.evaluate("node => node.matches('[aria-expanded=true]')")
            if is_open and await self._page.options(field):
                await self._page.browser_page.keyboard.press("Escape")
            await element.evaluate("node => { node.blur(); node.ownerDocument.activeElement?.blur() }")

    async def set_checked(self, field: Field, wanted: str) -> None:
        if field.value != wanted:
            await self.tick(field.frame, field.element)

    async def tick(self, frame: int, number: int) -> None:
        element = await self._page.element(frame, number)
        # The middle of a label may be a link to the terms, so a real input gets the click itself.
        if not await element.evaluate("node => node.matches('input') && (node.click(), true)"):
            await self._page.click(frame, number)

    async def select(self, field: Field, options: list[Option]) -> None:
        element = await self._page.element(field.frame, field.element)
        await element.select_option(index=[option.element for option in options], force=True)

    async def find_options(self, field: Field, answer: str) -> list[Option]:
        """Open a combobox, and search it until it offers the answer. Returns the best list that it showed."""
        if not (offered := await self._page.options(field)):
            await self._page.click(field.frame, field.element)
            offered = await self._page.options(field)
        if any(option.label == answer for option in offered):
            return offered
        if await self._page.call(field.frame, "canSearch", field.element):
            # A server may know "London" but not "London, United Kingdom", and some lists listen only to keys.
            for query in dict.fromkeys((answer, re.split(r"[,(]", answer)[0].strip(), answer[:3], "")):
                if await self._page.call(field.frame, "searchText"):
                    await self._clear()
                await self._page.browser_page.keyboard.insert_text(query[:-1])
                await self._page.browser_page.keyboard.type(query[-1:])
                if found := await self._page.options(field):
                    offered = found
                    if match_option([option.label for option in found], answer) or query != answer[:3]:
                        break
        elif not offered:
            await (await self._page.element(field.frame, field.element)).press("ArrowDown")
            offered = await self._page.options(field)
        for _ in range(MOST_SCROLLS):
            if not offered or match_option([option.label for option in offered], answer):
                break
            if not await self._page.call(field.frame, "scrollOptions", offered[-1].element):
                break
            offered = await self._page.options(field)
        return offered

    async def pick(self, field: Field, option: Option) -> None:
        await self._page.click(field.frame, option.element)
        await self._page.settle()

    async def pick_date(self, field: Field, day: date) -> bool:
        """False if clicking the field opens no calendar that has the day."""
        await self._page.click(field.frame, field.element)
        await self._page.settle()
        if (cell := await self._page.call(field.frame, "findDay", day.isoformat())) is None:
            return False
        await self._page.settle()
        await self._page.click(field.frame, cell)
        return True

    async def type_date_parts(self, field: Field, day: date) -> str:
        """Returns what the field should then show."""
        formats = {"year": "%Y", "month": "%m", "day": "%d"}
        typed = []
        for part in field.options:
            typed.append(next((day.strftime(form) for name, form in formats.items() if name in part.label.lower()), ""))
            await self._page.click(field.frame, part.element)
            await self._page.browser_page.keyboard.type(typed[-1], delay=20)
        return "/".join(typed)

    async def slide(self, field: Field, wanted: float) -> None:
        element = await self._page.element(field.frame, field.element)
        key = "ArrowRight" if wanted > float(field.value or 0) else "ArrowLeft"
        for _ in range(MOST_SLIDER_STEPS):
            now = float(await element.get_attribute("aria-valuenow") or 0)
            if now >= wanted if key == "ArrowRight" else now <= wanted:
                return
            await element.press(key)

    async def upload(self, field: Field, path: Path) -> None:
        element = await self._page.element(field.frame, field.element)
        # Some pages listen to their input only once the button for it has been clicked.
        button = (await element.evaluate_handle(f"node => {LIBRARY}.fileButton(node)")).as_element()
        with suppress(Error):
            if button:
                async with self._page.browser_page.expect_file_chooser(timeout=CHOOSER_TIMEOUT_MS) as chooser:
                    await button.click(force=True, timeout=CHOOSER_TIMEOUT_MS)
                await (await chooser.value).set_files(path)
                return
        if field.type == "file":
            await element.set_input_files(path)
            return
        content = b64encode(await asyncio.to_thread(path.read_bytes)).decode()
        file = {"name": path.name, "type": mimetypes.guess_type(path)[0] or "", "base64": content}
        await element.evaluate(f"(zone, file) => {LIBRARY}.dropFile(zone, file)", file)
