"""What a claim, a status and a past status cost, and the controller's memory, as handoffs pile up.

Usage: python -m benchmarks.many_handoffs [FINISHED [OPEN]]
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks.measure import PAYLOAD, percentile
from squadbus.control.handoff_actions import Claim, Complete, Offer
from tests.squad import Squad

AT_ONCE = 1000


async def probe(squad, agent, label):
    claims, statuses = [], []
    for _ in range(300):
        await agent.offer("Probe", PAYLOAD, batch="probe")
        started = time.perf_counter()
        claim = await agent.claim(batch="probe")
        claims.append(time.perf_counter() - started)
        await claim.complete()
        started = time.perf_counter()
        counts = (await agent.status()).counts
        statuses.append(time.perf_counter() - started)
    await agent.history(limit=1)  # history has caught up
    started = time.perf_counter()
    await agent.status_at(time.time_ns() // 1_000_000 - 200)
    past = time.perf_counter() - started
    figures = {
        "hub": label,
        "counts": counts,
        "claim_ms": round(percentile(claims, 0.5) * 1000, 2),
        "status_ms": round(percentile(statuses, 0.5) * 1000, 2),
        "status_at_ms": round(past * 1000),
        "controller_mb": round(squad.process("controller").memory_info().rss / 1e6),
    }
    print(json.dumps(figures), flush=True)


async def fill(agent, count, finish):
    async def lane():
        for _ in range(count // AT_ONCE):
            offered = await agent.do(Offer("Filler", PAYLOAD, batch="filler"))
            if finish:
                grant = await agent.do(Claim(offered.id))
                await agent.do(Complete(grant.id, grant.fence))

    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))


async def measure(squad, finished, still_open):
    async with squad.alice.connect("agent") as agent:
        await probe(squad, agent, "empty")
        for share in (1, 4, 5):
            await fill(agent, finished * share // 10, finish=True)
            await probe(squad, agent, "finished")
        await fill(agent, still_open, finish=False)
        await probe(squad, agent, "finished and open")
    squad.down()
    started = time.perf_counter()
    squad.up()
    print(json.dumps({"restart_seconds": round(time.perf_counter() - started, 2)}))


def main(finished=1_000_000, still_open=100_000):
    with tempfile.TemporaryDirectory() as folder, Squad(Path(folder)) as squad:
        uvloop.run(measure(squad, finished, still_open))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
