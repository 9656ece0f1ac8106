"""A device 80 ms from its hub: catching up on mail that lies between a sibling's, and each command's round trips.

Usage: python -m benchmarks.distance [MESSAGES]
A command's round trips include TCP's handshake and the server's greeting. TLS would add one.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from tests.distance import BEFORE_LOGIN, Distance, everyday_commands, interleave, persons_commands
from tests.squad import Squad


async def main(squad, count):
    far = await squad.member("bob")
    async with squad.alice.connect("near") as near:
        await interleave(near, far, count)
        with Distance(squad.folder.settings.address) as distance:
            distance.move(far)
            started = time.perf_counter()
            mail = await asyncio.to_thread(far.json, "inbox", "--as", "reader")
            seconds, round_trips = time.perf_counter() - started, BEFORE_LOGIN + distance.round_trips
            if [one["text"] for one in mail] != [f"{number}" for number in range(count)]:
                raise AssertionError("wrong mail")
            print(json.dumps({"messages": count, "inbox_seconds": round(seconds, 2), "round_trips": round_trips}))
            print(json.dumps({"round_trips": await everyday_commands(near, far, distance)}))


async def after_tasks(squad, tasks):
    with Distance(squad.folder.settings.address) as distance:
        async with squad.alice.connect("near") as near:
            counts = await persons_commands(near, distance.move(await squad.member()), distance, tasks // 2)
    print(json.dumps({"tasks": tasks, "round_trips": counts}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Squad(Path(folder)) as running:
        uvloop.run(main(running, int(sys.argv[1]) if sys.argv[1:] else 10_000))
    for size in (20, 200):
        with tempfile.TemporaryDirectory() as folder, Squad(Path(folder)) as running:
            uvloop.run(after_tasks(running, size))
