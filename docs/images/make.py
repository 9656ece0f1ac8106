"""Makes the screenshots beside this file, from a real squad of scripted agents: `python -m docs.images.make [FOLDER]`.

It needs Playwright, and Chromium on PATH.
"""

import asyncio
import re
import sys
import tempfile
from pathlib import Path

from tests.squad import Squad
from tests.tui.viewer import watching
from tests.views.working_day import working_day
from tests.web.browser import PHONE, WIDE, chromium, served

LARGE, SMALL = (132, 34), (80, 24)


async def shoot_page(browser, started, made, folder):
    login = None
    for name, device, scheme, path in (
        ("web", WIDE, "light", None),
        ("web-task", WIDE, "dark", f"/handoffs/{made.fixed}?open=diff"),
        ("web-report", WIDE, "light", "/report"),
        ("web-phone", PHONE, "dark", "/"),
    ):
        context = await browser.new_context(**device, color_scheme=scheme, storage_state=login)
        page = await context.new_page()
        await page.goto(started["url"] + path if path else started["link"])
        await page.wait_for_selector(".page")
        await page.screenshot(path=folder / f"{name}.png")
        login = await context.storage_state()
        await context.close()


async def shoot_terminal(browser, squad, folder):
    page = await browser.new_page()

    async def take(viewer, name):
        await asyncio.sleep(1)  # details come a moment after the cursor has stopped
        svg = viewer.app.export_screenshot(title="squadbus watch")
        svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", "DejaVu Sans Mono")
        width, height = (round(float(n)) for n in re.search(r'viewBox="0 0 (\S+) (\S+)"', svg).groups())
        await page.set_viewport_size({"width": width, "height": height})
        await page.set_content(f'<body style="margin:0">{svg}</body>')
        await page.screenshot(path=folder / f"{name}.png", omit_background=True)

    async with watching(squad.alice, LARGE) as viewer:
        await take(viewer, "overview")
        viewer.press("3")
        await viewer.sees("Timeline")
        await viewer.point_at("in review", "Round invoice")
        await take(viewer, "handoffs")
    async with watching(squad.alice, SMALL) as viewer:
        await viewer.sees("▌", "permission")
        viewer.press("L", "a")
        await take(viewer, "approve-80x24")
        viewer.press("escape", "L")
        await viewer.app.source.agent.pause(reason="the staging database is being restored")
        await take(viewer, "paused-80x24")


async def main(folder):
    with tempfile.TemporaryDirectory() as scratch, Squad(Path(scratch)) as squad:
        code = Path(scratch, "code")
        async with working_day(squad, code) as made, chromium() as browser:
            async with served(squad.alice, cwd=code) as started:
                await shoot_page(browser, started, made, folder)
            await shoot_terminal(browser, squad, folder)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent))
