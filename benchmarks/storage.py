"""Attachments, and the commands that read all that a hub stores: `python -m benchmarks.storage [SCALE]`.

At scale 1 the hub holds a file of 10 MB, 1,000 finished handoffs and 5,000 messages. Commands are timed as processes.
"""

import asyncio
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from squadbus import Refused
from tests.hub.damage import flip, newest_block
from tests.squad import Member, Squad

WORKERS = 10
WORDS = Path(os.__file__).read_text().split()


@contextmanager
def timed(what: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{what:<32}{time.perf_counter() - started:6.2f} s", flush=True)


async def fill(squad: Squad, scale: int) -> None:
    async def work(number: int) -> None:
        rng = random.Random(number)
        async with squad.alice.connect(f"coder{number}") as coder:
            for _ in range(1000 * scale // WORKERS):
                texts = [" ".join(rng.choices(WORDS, k=30)) for _ in range(5)]
                await asyncio.gather(*(coder.send("planner", text) for text in texts))
                await (await coder.claim((await planner.offer(texts[0][:80], texts[1])).id)).complete(texts[2])

    (large := squad.path / "large").write_bytes(os.urandom(10_000_000 * scale))
    async with squad.alice.connect("planner") as planner:
        with timed(f"attach {10 * scale} MB"):
            attachment = await planner.attach(large)
        with timed(f"save {10 * scale} MB"):
            await planner.save_attachment(attachment, squad.path)
        await asyncio.gather(*map(work, range(WORKERS)))
        await planner.send("#general", "This one will be damaged")
        await planner.send("#general", "And this one will not")
        await planner.history(limit=1)  # it returns once the index has caught up


async def overshoot(squad: Squad, megabytes: int) -> None:
    text = os.urandom(30_000).hex(" ", 4)
    async with squad.alice.connect("loop") as loop:
        squad.alice.json("storage", "budget", "loop", f"{megabytes}MB")
        with suppress(Refused):
            while True:
                await loop.send("alice", text)
    stored = next(row["bytes"] for row in squad.alice.json("storage")[0]["usage"] if row["name"] == loop.name)
    print(f"a runaway agent stores {stored / 1e6 / megabytes:.2f} times its budget of {megabytes} MB")


def command(member: Member, *arguments: object) -> None:
    with timed(" ".join(word for word in arguments if isinstance(word, str))):
        member.json(*arguments)


def main(path: Path, scale: int) -> None:
    with Squad(path) as squad:
        asyncio.run(fill(squad, scale))
        for arguments in (["storage"], ["storage"], ["doctor"], ["verify"]):
            command(squad.alice, *arguments)
        command(squad.alice, "export", path / "export")
        command(squad.alice, "backup", path / "backup")
        command(squad.alice, "storage", "delete", "coder0", "--all")
    flip(newest_block(squad.folder, "CHANNELS"), b"will be damaged")
    command(squad.alice, "repair")
    command(Member("alice", path / "restored"), "restore", path / "backup")
    with Squad(path / "flooded") as squad:
        asyncio.run(overshoot(squad, 10 * scale))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1)
