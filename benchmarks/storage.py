"""Attachments, backup and restore: `python -m benchmarks.storage`."""

import asyncio
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from squadbus.hub.backup.create import back_up
from squadbus.hub.backup.restore import restore
from squadbus.identity.home import Home
from tests.squad import Squad

MEGABYTES = 100
HANDOFFS = 10_000


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


@contextmanager
def timed(what: str) -> Iterator[None]:
    started, peak = time.perf_counter(), peak_megabytes()
    yield
    print(f"{what:<44}{time.perf_counter() - started:6.2f} s   peak memory +{peak_megabytes() - peak:.0f} MB")


async def main(path: Path) -> None:
    with (path / "large").open("wb") as large:
        large.writelines(os.urandom(1_000_000) for _ in range(MEGABYTES))
    with Squad(path) as squad:
        async with squad.alice.connect("planner") as planner:
            with timed(f"attach {MEGABYTES} MB"):
                attachment = await planner.attach(path / "large")
            with timed(f"save {MEGABYTES} MB"):
                await planner.save_attachment(attachment, path)
            for _ in range(HANDOFFS // 100):
                await asyncio.gather(*(planner.offer("Work") for _ in range(100)))
        with timed(f"back up that file and {HANDOFFS:,} handoffs"):
            await back_up(Home(squad.alice.home), path / "backup", lambda done, total: None)
    with timed("restore them"):
        await restore(Home(path / "restored"), path / "backup", lambda done, total: None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
