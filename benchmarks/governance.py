"""Batches, `status` and reservations: `python -m benchmarks.governance`."""

import asyncio
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec

from squadbus.control.governance_actions import MAX_JOBS, Job
from tests.squad import Squad


async def median_ms(call, times=100):
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        await call()
        seconds.append(time.perf_counter() - started)
    return f"{statistics.median(seconds) * 1000:.1f} ms"


def jobs(count):
    """Half of them wait for the first."""
    title = "Fill in the supplier's application form, number {}"
    return [Job(title.format(n), key=str(n), after=("0",) if n >= count / 2 else ()) for n in range(count)]


async def measure(squad, folder):
    async with squad.alice.connect("lead") as lead, squad.alice.connect("worker") as worker:
        await lead.offer_batch("six", jobs(6))
        await lead.claim(batch="six")
        print(f"status with a six-job batch: {len(msgspec.json.encode(await lead.status()))} bytes")
        offering = await median_ms(lambda: lead.offer_batch("large", jobs(MAX_JOBS)), times=10_000 // MAX_JOBS)
        print(f"Offering {MAX_JOBS:,} jobs as one batch: {offering}")
        size = len(msgspec.json.encode(await lead.status()))
        print(f"status with 10,000 handoffs: {size} bytes in {await median_ms(lead.status)}")
        print(f"dispatch among them: {await median_ms(lambda: lead.dispatch('large', 'worker'))}")

        subprocess.run(["git", "init", "-q", folder], check=True)
        author = "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"
        subprocess.run(["git", "-C", folder, *author, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
        for group in range(18):
            await lead.reserve([f"src/{group}/{n}/**/*.py" for n in range(50)], folder=folder)

        async def reserve_and_release():
            await (await worker.reserve("src/free/**", folder=folder)).release()

        print(f"Reserving and releasing beside 900 held globs: {await median_ms(reserve_and_release)}")
        print(f"An edit hook's check: {await median_ms(lambda: worker.reservation_on(folder / 'src/free/a.py'))}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path, Squad(Path(path)) as squad:
        asyncio.run(measure(squad, Path(path, "checkout")))
