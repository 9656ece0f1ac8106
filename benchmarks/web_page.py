"""The web page's first paint in Chromium, before and after history grows: `python -m benchmarks.web_page [RECORDS]`.

It is timed from opening the address until what needs the person is on screen. The server has not loaded the squad
before a cold visit, and has before a warm one. Of the million records, 3% are finished handoffs' and 0.1% are mail
that the person has read.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.history import hand_off, send
from tests.squad import Squad, unread
from tests.web.browser import PHONE, chromium, served

RUNS = 5
ASKED = "make deploy"


async def first_paint(browser, member):
    times = {"cold_ms": [], "warm_ms": []}
    for _ in range(RUNS):
        async with served(member) as started, await browser.new_context(**PHONE) as context:
            for samples, address in zip(times.values(), (started["link"], started["url"]), strict=True):
                page, began = await context.new_page(), time.perf_counter()
                await page.goto(address, wait_until="commit")
                await page.wait_for_function("(words) => document.body?.innerText.includes(words)", arg=ASKED)
                samples.append((time.perf_counter() - began) * 1000)
    return {name: round(statistics.median(samples)) for name, samples in times.items()}


async def fill(alice, size):
    async with alice.connect() as person, alice.connect("a") as a, alice.connect("b") as b:
        await hand_off(a, b, max(size // 100, 32))
        await asyncio.gather(*(a.send("alice", f"News {n}") for n in range(size // 1000)))
        await unread(person)
        await send([a, b], size * 97 // 100, together=100)
        await person.history(limit=1)  # it returns once the index has caught up


async def measure(alice, size):
    async with alice.connect("a") as asker, chromium() as browser:
        await asker.request_approval(ASKED, kind="permission", seconds=86_400)
        small = await first_paint(browser, alice)
        await fill(alice, size)
        print(json.dumps({"small": small, f"{size}_records": await first_paint(browser, alice)}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, Squad(Path(folder)) as running:
        asyncio.run(measure(running.alice, int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
