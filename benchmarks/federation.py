"""Links and failover: `python -m benchmarks.federation`.

Both hubs, the sender and the reader run on this machine, on default settings, so every message is synced to disk
twice. A message counts once the other squad's agent has verified and read it. The link has TLS.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks.measure import PAYLOAD, WIDE
from squadbus.hub import runner
from squadbus.hub.run import processes
from squadbus.hub.setup import founding
from squadbus.identity.home import Home
from tests.federation.cluster import Cluster
from tests.federation.linked import Cable, link, link_is, shared_agents
from tests.squad import Squad

MESSAGES = 50_000
BACKLOG = 100_000
FAILOVERS = 3


async def send(sender, to, count):
    numbers = iter(range(count))

    async def lane():
        for number in numbers:
            await sender.send(to, PAYLOAD, data=number)

    await asyncio.gather(*(lane() for _ in range(WIDE)))


async def read(reader, count):
    expected = 0
    async for message in reader.inbox():
        assert message.data == expected, f"message {message.data} came where {expected} was due"
        message.acknowledge()
        if (expected := expected + 1) == count:
            return


async def carry(acme, beta, cable):
    await link(acme, beta, cable)
    async with shared_agents(acme, beta) as (planner, coder):
        started = time.perf_counter()
        await asyncio.gather(send(planner, coder.abroad, MESSAGES), read(coder, MESSAGES))
        print(f"Over a link, {WIDE} in flight: {MESSAGES / (time.perf_counter() - started):,.0f} messages a second")

        cable.cut()
        await link_is("down", beta, acme)
        await send(planner, coder.abroad, BACKLOG)
        started = time.perf_counter()
        cable.mend()
        await read(coder, BACKLOG)
        print(f"A backlog of {BACKLOG:,} drains after a partition, in order: {time.perf_counter() - started:.1f} s")


async def fail_over(cluster):
    seconds = []
    async with cluster.alice.connect("planner") as planner:
        for _ in range(FAILOVERS):
            await planner.offer("Before")
            leader = await cluster.leading_hub()
            for process in processes.living(leader).values():  # its runner too, so that only the standby can answer
                process.kill()
            started = time.perf_counter()
            await planner.offer("After")
            seconds.append(time.perf_counter() - started)
            runner.start_detached(leader)
    median, worst = statistics.median(seconds), max(seconds)
    print(f"A standby answers a command after the leader's kill -9: median {median:.2f} s, worst {worst:.2f} s")


def main():
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        acme = Squad(Path(folder, "acme"), "acme")
        acme.folder = founding.prepare(
            Home(acme.alice.home), advertise="hub.example:4733"
        )  # the cable stands in for it
        with acme, Squad(Path(folder, "beta"), "beta") as beta, Cable(acme.folder.settings.listen) as cable:
            uvloop.run(carry(acme, beta, cable))
        with Cluster(Path(folder, "cluster")) as cluster:
            uvloop.run(fail_over(cluster))


if __name__ == "__main__":
    main()
