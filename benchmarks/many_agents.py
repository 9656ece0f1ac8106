"""Many agents of 20 members on one hub: its cost while they idle, a message a second each, and one channel.

Usage: python -m benchmarks.many_agents [AGENTS ...]
Each agent has its own connection. They all live in this process, so one clock times each delivery.
"""

import asyncio
import gc
import json
import random
import resource
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from benchmarks.measure import PAYLOAD, SECONDS, percentile
from squadbus.hub.run import processes
from tests.squad import Squad, eventually

MEMBERS = 20
ALL_TALK = 1000  # with more agents than this, fewer of them talk: this process is busy with their heartbeats


def hub_usage(squad):
    """Seconds of CPU so far and megabytes resident, over all the hub's processes."""
    living = processes.living(squad.folder).values()
    return sum(sum(one.cpu_times()[:2]) for one in living), sum(one.memory_info().rss for one in living) / 1e6


async def watch_hub(squad, seconds):
    before, our_cpu, started = hub_usage(squad)[0], time.process_time(), time.perf_counter()
    await asyncio.sleep(seconds)
    cpu, megabytes = hub_usage(squad)
    elapsed = time.perf_counter() - started
    return {
        "agents_core_percent": round(100 * (time.process_time() - our_cpu) / elapsed),
        "hub_core_percent": round(100 * (cpu - before) / elapsed, 1),
        "hub_mb": round(megabytes),
    }


async def connect_all(squad, stack, count):
    members = [await squad.member() for _ in range(MEMBERS)]

    async def connect(number):
        agent = await stack.enter_async_context(members[number % MEMBERS].connect(f"agent{number}"))
        await agent.join_channel("all")
        await agent.has_mail()
        return agent

    agents = []
    for start in range(0, count, 50):
        agents += await asyncio.gather(*map(connect, range(start, min(start + 50, count))))
    return agents


async def read(agent, delays):
    async for message in agent.inbox():
        if message.text != PAYLOAD:
            raise AssertionError(message)
        delays.append(time.perf_counter() - message.data)


async def talk(agent, peer, times):
    await asyncio.sleep(random.random())
    started = time.perf_counter()
    for number in range(times):
        due = started + number  # timed from when it was due, so that a backlog cannot hide
        await asyncio.sleep(due - time.perf_counter())
        await agent.send(peer.name, PAYLOAD, data=due)


async def measure(squad, count):
    figures, delays = {"agents": count}, []
    async with AsyncExitStack() as stack:
        agents = await connect_all(squad, stack, count)
        readers = [asyncio.create_task(read(agent, delays)) for agent in agents]
        peers = agents[1:] + agents[:1]
        for agent, peer in zip(agents, peers, strict=True):
            await agent.send(peer.name, PAYLOAD, data=time.perf_counter())
        await agents[0].history(limit=1)
        gc.disable()  # a real agent does not wait while the garbage of a thousand others is collected
        await asyncio.sleep(5)
        figures["idle"] = await watch_hub(squad, 2.5 * SECONDS)

        delays.clear()
        talkers, seconds = min(count, ALL_TALK**2 // count), round(4 * SECONDS)
        talking = [talk(agents[number], peers[number], seconds) for number in range(talkers)]
        busy, *_ = await asyncio.gather(watch_hub(squad, seconds), *talking)
        await eventually(lambda: len(delays) == talkers * seconds)
        figures["busy"] = busy | {
            "per_second": talkers,
            "p50_ms": round(percentile(delays, 0.5) * 1000, 1),
            "p99_ms": round(percentile(delays, 0.99) * 1000, 1),
        }

        slowest = []
        async with squad.alice.connect() as alice:
            for _ in range(3):
                await alice.history(limit=1)
                await asyncio.sleep(3)
                delays.clear()
                await alice.send("#all", PAYLOAD, data=time.perf_counter())
                await eventually(lambda: len(delays) == count)
                slowest.append(max(delays))
        figures["channel_ms"] = round(percentile(slowest, 0.5) * 1000)
        gc.enable()
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*(agent.close_mailbox() for agent in agents))
    print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    for size in map(int, sys.argv[1:] or [1000]):
        with tempfile.TemporaryDirectory() as folder, Squad(Path(folder)) as running:
            uvloop.run(measure(running, size))
