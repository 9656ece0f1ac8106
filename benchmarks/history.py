"""History at size: `python -m benchmarks.history [RECORDS]`, a million by default.

Real agents store the records: first a frame for each message, which is the worst case for verifying; then handoffs;
then the bulk, in shared frames. Commands run as a person would run them, so their times include starting Python.
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil
import uvloop

from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.history import GetIndexHealth
from tests.squad import SQUADBUS, Squad

AGENTS = 8
WORDS = [f"word{rank}" for rank in range(20_000)]
RANDOM = random.Random(1)
TEXTS = [" ".join(WORDS[int(len(WORDS) ** RANDOM.random()) - 1] for _ in range(20)) for _ in range(50_000)]


def show(label, figure):
    print(f"{label:<58}{figure}", flush=True)


def timed_command(squad, *arguments):
    """Seconds, and the peak resident memory in MB."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen([SQUADBUS, *arguments, "--json"], env=squad.alice.env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, peak / 1e6


async def send(agents, count, together):
    async def lane(number, sender):
        for _ in range(count // len(agents) // together):
            to = agents[number - 1].name if number % 4 else f"#room{number}"
            await asyncio.gather(*(sender.send(to, RANDOM.choice(TEXTS)) for _ in range(together)))

    await asyncio.gather(*(lane(*pair) for pair in enumerate(agents)))


async def hand_off(offerer, worker, count):
    async def lane():
        for _ in range(count // 32):
            handoff = await offerer.offer(RANDOM.choice(TEXTS)[:60])
            await (await worker.claim(handoff.id)).complete("Done")

    await asyncio.gather(*(lane() for _ in range(32)))


async def verify(squad, operator, what):
    await operator.history(limit=1)
    started = time.perf_counter()
    verdict = await operator.verify()
    seconds = time.perf_counter() - started
    assert verdict.ok, verdict.problems
    records = (await operator.do(GetIndexHealth())).records
    show(f"verified replay, {what}", f"{verdict.frames / seconds:,.0f} frames/s, {records / seconds:,.0f} records/s")
    with tempfile.TemporaryDirectory() as folder:
        await asyncio.to_thread(timed_command, squad, "export", f"{folder}/export")
        seconds, peak = await asyncio.to_thread(timed_command, squad, "verify", f"{folder}/export")
    show(
        f"  offline, {verdict.frames:,} frames of {records:,} records",
        f"{verdict.frames / seconds:,.0f} frames/s, {peak:.0f} MB",
    )


async def search(operator, agents, oldest, middle):
    searches = {
        "the latest": {},
        "the commonest word": {"text": WORDS[0]},
        "a rare word": {"text": WORDS[-2]},
        "a phrase of common words": {"text": f'"{WORDS[0]} {WORDS[1]} {WORDS[2]}"'},
        "a prefix": {"text": "word123*"},
        "agent, kind and two words": {"agent": agents[1].name, "kind": "mail", "text": f"{WORDS[5]} {WORDS[900]}"},
        "a channel, long ago": {"channel": "room0", "until": middle},
        "the oldest message, by id": {"id": oldest},
        "a handoff": {"about": "acme-1"},
        "two common filters that never meet": {"channel": "room0", "agent": agents[1].name, "sender": agents[2].name},
    }
    for name, filters in searches.items():
        times = []
        for asker in (agents[0], agents[1], operator) * 2:
            started = time.perf_counter()
            await asker.history(**filters)
            times.append((time.perf_counter() - started) * 1000)
        show(f"search: {name}", f"{statistics.median(times):.0f} ms, worst {max(times):.0f} ms")


async def next_morning(squad, offerer, worker, batch):
    """The commands that a person runs after a night's batch of 20."""
    for _ in range(20):
        handoff = await offerer.offer(RANDOM.choice(TEXTS)[:60], batch=batch)
        await (await worker.claim(handoff.id)).complete("Done")
    await offerer.history(limit=1)
    for command in (("status", "--at", "now"), ("report", "--batch", batch), ("why", handoff.id)):
        times = [(await asyncio.to_thread(timed_command, squad, *command))[0] for _ in range(3)]
        show(f"{command[0]}, {batch} squad", f"{statistics.median(times) * 1000:.0f} ms")


async def measure(squad, size):
    members = [squad.alice, *[await squad.member() for _ in range(3)]]
    async with AsyncExitStack() as stack:
        operator = await stack.enter_async_context(squad.alice.connect(presence=False))
        connecting = (members[n % len(members)].connect(f"agent{n}", presence=False) for n in range(AGENTS))
        agents = [await stack.enter_async_context(agent) for agent in connecting]
        oldest = await agents[0].send(agents[1].name, "The first")
        await next_morning(squad, *agents[:2], "small")
        await send(agents, min(size // 5, 40_000), together=1)
        await verify(squad, operator, "a frame for each message")
        middle = now_ms()
        await hand_off(agents[0], agents[1], max(size // 100, 32))
        await operator.history(limit=1)
        await send(agents, size - (await operator.do(GetIndexHealth())).records + 100 * AGENTS, together=100)

        started, before = time.perf_counter(), await operator.do(GetIndexHealth())
        await operator.history(limit=1)
        seconds, health = time.perf_counter() - started, await operator.do(GetIndexHealth())
        show("records, and the index's size", f"{health.records:,}, {health.index_bytes / 1e6:,.0f} MB")
        show(
            "catching up after the burst",
            f"{seconds:.1f} s, {(health.records - before.records) / seconds:,.0f} records/s",
        )
        await search(operator, agents, oldest.id, middle)
        await next_morning(squad, *agents[:2], "large")
        await verify(squad, operator, "everything")
        seconds, peak = await asyncio.to_thread(timed_command, squad, "replay")
        show("replay as JSON lines", f"{health.records / seconds:,.0f} records/s, {peak:.0f} MB")
        show("the history service's memory", f"{squad.process('history').memory_info().rss / 1e6:.0f} MB")

    squad.down()
    started = time.perf_counter()
    squad.up()
    async with squad.alice.connect(presence=False) as operator:
        await operator.offer("After the restart")
        assert await operator.history(id=oldest.id)
    show("from `up` to an offer stored and a search answered", f"{time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, Squad(Path(folder)) as running:
        uvloop.run(measure(running, int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
