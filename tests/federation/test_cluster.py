import asyncio
from contextlib import AsyncExitStack

import pytest

from squadbus.bus import streams, subjects
from squadbus.bus.connection import Connection
from squadbus.hub import processes, runner
from squadbus.identity.errors import Refused
from tests.federation.cluster import Cluster
from tests.squad import eventually, receive, unique, unread

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


async def hand_over(planner, coder):
    offered = await planner.offer("Fix the build", to=coder.name)
    await (await coder.claim(offered.id, wait=60)).complete("Fixed")
    assert (await offered.outcome()).result == "Fixed"


async def test_every_stream_has_three_replicas(cluster):
    await cluster.member()
    async with Connection(cluster.folder.endpoint()) as hub:
        listed = (await streams.manage(hub, "STREAM.LIST", timeout=30))["streams"]
    assert subjects.LEDGER in {stream["config"]["name"] for stream in listed}
    assert {stream["config"]["num_replicas"] for stream in listed} == {3}


async def test_a_standby_takes_over_with_claims_and_pauses_intact(cluster):
    bob = await cluster.member()
    async with cluster.alice.connect() as alice, bob.connect("coder") as coder, bob.connect("idler") as idler:
        offered = await alice.offer("Long work", to=coder.name)
        claim = await coder.claim(offered.id)
        await alice.pause(idler.name)
        leader = await cluster.leading_hub()
        for process in processes.living(leader).values():  # the runner first: the whole machine is lost
            process.kill()
        try:
            await claim.complete("Done")
            assert await cluster.leading_hub() is not leader
            with pytest.raises(Refused, match="paused"):
                await idler.claim()
            assert [record.event for record in await alice.history(about=offered.id)][-1] == "done"
        finally:
            runner.start_detached(leader)


async def test_nothing_acknowledged_is_lost_or_doubled_with_the_leading_node(cluster):
    bob = await cluster.member()
    async with cluster.alice.connect(unique("planner")) as planner, bob.connect("coder") as coder:
        for stream in (subjects.LEDGER, coder.station.inbox_stream):
            node, texts = await cluster.leading_node(stream), [f"{stream} {n}" for n in range(60)]
            for text in texts:
                if text == texts[20]:
                    asyncio.get_running_loop().call_later(0.001, cluster.servers.kill, node)
                await planner.send(coder.name, text)
            try:
                assert [message.text for message in await receive(coder, len(texts))] == texts
                batch = unique("batch")
                offered = await planner.offer("After the loss", batch=batch)
                await (await coder.claim(batch=batch, wait=60)).complete()
                assert (await offered.outcome()).state == "done"
                assert await unread(coder) == []
            finally:
                cluster.servers.start(node)
            await cluster.settled()


async def test_without_redis_one_controller_stays_on_duty(cluster):
    async with cluster.alice.connect() as alice, cluster.alice.connect(unique("coder")) as coder:
        await hand_over(alice, coder)
        term = (await alice.health()).serving_since
        cluster.servers.kill("redis")
        try:

            async def locks_are_down():
                return (await alice.health()).locks == "down"

            await eventually(locks_are_down)
            for _ in range(5):
                await alice.pause(coder.name)
                await alice.resume(coder.name)
            assert (await alice.health()).serving_since == term
        finally:
            cluster.servers.start("redis")
        await hand_over(alice, coder)


async def test_many_agents_register_at_once(cluster):
    bob = await cluster.member()
    async with cluster.alice.connect() as alice, AsyncExitStack() as stack:
        term = alice.squad.term
        agents = await asyncio.gather(*(stack.enter_async_context(bob.connect(unique("many"))) for _ in range(20)))
        await asyncio.gather(*(alice.send(agent.name, "hello") for agent in agents))
        assert (await alice.health()).serving_since == term
