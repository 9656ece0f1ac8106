"""Makes the screenshots beside this file from the real demo: `python docs/images/make.py [FOLDER]`.

It needs Playwright, and Chromium on PATH, to turn Textual's SVG into PNG.
"""

import asyncio
import re
import shutil
import sys
from pathlib import Path

from playwright.async_api import async_playwright

from squadbus.base.tasks import stop
from squadbus.cli.demo import YOUR_TURN, direct
from squadbus.cli.demo_squad.cast import FIX
from squadbus.cli.demo_squad.stage import Stage
from squadbus.tui.app import SquadApp
from squadbus.tui.live import Live

LARGE, SMALL = (132, 34), (80, 24)


async def shoot() -> dict[str, str]:
    shots = {}
    async with Stage(pace=1) as stage:
        live = Live(stage.operator)
        picture, app = live.picture, SquadApp(live)
        director = asyncio.create_task(direct(stage, picture))
        async with app.run_test(size=LARGE) as pilot:

            async def when(condition):
                async with asyncio.timeout(120):
                    while not condition():
                        await asyncio.sleep(0.05)

            async def take(name, size, *keys):
                await pilot.resize_terminal(*size)
                await pilot.press(*keys)
                await pilot.pause(0.6)
                shots[name] = app.export_screenshot(title="squadbus demo")

            async def point_at(wanted):
                await pilot.press("home")
                while not wanted(app.main.selected):
                    await pilot.press("down")

            await when(lambda: any(handoff.state == "orphaned" for handoff in picture.handoffs.values()))
            await take("overview", LARGE)
            await when(lambda: picture.pauses)
            await asyncio.sleep(2)
            await take("paused-80x24", SMALL)
            await when(lambda: picture.caption == YOUR_TURN)
            await asyncio.sleep(11)
            picture.caption = ""
            await pilot.press("3")
            await point_at(lambda thing: getattr(thing, "title", "") == FIX)
            await take("handoffs", (132, 22))
            await take("approve-80x24", SMALL, "L", "1", "home", "a")
        await stop(director)
    return shots


async def render(shots: dict[str, str], folder: Path) -> None:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(device_scale_factor=1)
        for name, svg in shots.items():
            svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", "DejaVu Sans Mono")
            width, height = (round(float(n)) for n in re.search(r'viewBox="0 0 (\S+) (\S+)"', svg).groups())
            await page.set_viewport_size({"width": width, "height": height})
            await page.set_content(f'<body style="margin:0">{svg}</body>')
            await page.screenshot(path=folder / f"{name}.png", omit_background=True)
            print(folder / f"{name}.png")
        await browser.close()


if __name__ == "__main__":
    asyncio.run(render(asyncio.run(shoot()), Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent))
