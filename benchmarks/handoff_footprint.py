"""The disk that a handoff takes in the ledger and the controller's index, and what the controller costs when idle.

Handoffs go one at a time, which is the worst case: no two commands share a frame or a record.
Usage: python -m benchmarks.handoff_footprint [HANDOFFS [IDLE_SECONDS]]
"""

import asyncio
import json
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, closing
from pathlib import Path

from benchmarks.measure import PAYLOAD
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from tests.squad import Squad

IDLE_AGENTS = 5


def size(paths):
    return sum(path.stat().st_size for path in paths if path.is_file())


async def idle(squad, seconds):
    async with AsyncExitStack() as stack:
        for number in range(IDLE_AGENTS):
            await stack.enter_async_context(squad.alice.connect(f"idle{number}"))
        await asyncio.sleep(3)  # for the work of starting to be over
        controller = squad.process("controller")
        before = sum(controller.cpu_times()[:2])
        await asyncio.sleep(seconds)
        share = (sum(controller.cpu_times()[:2]) - before) / seconds
        return {"idle_percent_of_a_core": round(100 * share, 2), "idle_mb": round(controller.memory_info().rss / 1e6)}


async def hand_over(squad, count):
    bob = await squad.member("bob")
    async with squad.alice.connect("planner") as planner, bob.connect("worker") as worker:
        for number in range(count):
            await planner.offer("Echo", f"{number} {PAYLOAD}", batch="bench")
            claim = await worker.claim(batch="bench")
            await claim.complete(claim.text)
        await planner.status()  # which saves the index


def compact(value):
    return len(json.dumps(value, separators=(",", ":")))


async def ledger_parts(squad, count):
    """What the bytes are. A record is a frame, and holds the frames of its commands."""
    parts = Counter()
    async with Connection(squad.folder.endpoint()) as hub:
        async for stored in streams.read_range(hub, subjects.LEDGER, subjects.LEDGER_RECORD):
            signed = json.loads(stored.data)
            record = signed[1]["items"][0]["body"]
            frames = [signed, *record["frames"]]
            proofs = sum(len(signature) + len(frame["chain"]) for signature, frame in frames)
            commands = sum(compact(frame["items"]) for _, frame in record["frames"])
            decisions = compact(record["entries"])
            parts.update(signatures_and_certificates=proofs, commands=commands, events_and_receipts=decisions)
            parts["headers"] += len(stored.data) - proofs - commands - decisions
    return {name: total // count for name, total in parts.items()}


def main(count=20_000, idle_seconds=60):
    with tempfile.TemporaryDirectory() as folder:
        with Squad(Path(folder)) as squad:
            figures = asyncio.run(idle(squad, idle_seconds))
            asyncio.run(hand_over(squad, count))
            figures["ledger_parts"] = asyncio.run(ledger_parts(squad, count))
            figures["index_log_bytes"] = size(squad.folder.indexes.glob("control.sqlite-wal"))
        figures["ledger_bytes_each"] = size(squad.folder.path.glob("**/streams/LEDGER/**/*")) // count
        with closing(sqlite3.connect(index := squad.folder.indexes / "control.sqlite")) as db:
            db.execute("PRAGMA wal_checkpoint")
        figures["index_bytes_each"] = size([index]) // count
        print(json.dumps(figures))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
