"""The disk that history's index takes for handoffs and for mail: `python -m benchmarks.history_footprint [COUNT]`."""

import asyncio
import os
import random
import sys
import tempfile
from pathlib import Path

from squadbus.bus.wire.history import GetIndexHealth
from tests.squad import Squad

AT_ONCE = 50
WORDS = Path(os.__file__).read_text().split()


async def footprint(path: Path, kind: str, count: int) -> None:
    async def one() -> None:
        text = " ".join(rng.choices(WORDS, k=12))
        if kind == "message":
            await planner.send("coder", text)
        else:
            await (await coder.claim((await planner.offer(text)).id)).complete("Done")

    rng = random.Random(1)
    with Squad(path) as squad:
        async with squad.alice.connect("planner") as planner, squad.alice.connect("coder") as coder:
            for _ in range(count // AT_ONCE):
                await asyncio.gather(*(one() for _ in range(AT_ONCE)))
            await planner.history(limit=1)  # it returns once the index has caught up
            pages = (await planner.do(GetIndexHealth())).index_bytes
            log = (squad.folder.indexes / "history.sqlite-wal").stat().st_size
    print(f"each {kind}: {pages // count:,} bytes of index; its write-ahead log is {log / 1e6:.1f} MB")


if __name__ == "__main__":
    for kind in ("handoff", "message"):
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(footprint(Path(scratch), kind, int(sys.argv[1]) if sys.argv[1:] else 10_000))
