import asyncio
from contextlib import AsyncExitStack, suppress

import pytest

import squadbus
from squadbus.base.errors import Refused, Unreachable, best_effort
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.hub import runner
from squadbus.hub.run import processes
from squadbus.hub.setup import rekeying
from squadbus.hub.setup.stream_layout import ensure_streams, lacks_nodes, shared_streams
from squadbus.identity.home import Home
from tests.federation.cluster import Cluster
from tests.squad import eventually, receive, unique, unread

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def lose_machine(hub):
    for process in processes.living(hub).values():  # the runner first, so that it restarts nothing
        process.kill()


async def nodes_are_lacking(cluster, expected):
    with best_effort():
        async with Connection(cluster.folder.endpoint("system")) as system:
            return await lacks_nodes(system) == expected


async def join_patiently(code, home):
    async def joined():
        with suppress(Unreachable):  # an election may outlast the patience of `join`
            return await squadbus.join(code, home=home)

    await eventually(joined)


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
        lose_machine(leader)
        try:
            await claim.complete("Done")
            assert await cluster.leading_hub() is not leader
            with pytest.raises(Refused, match="paused"):
                await idler.claim()
            assert [record.event for record in await alice.history(about=offered.id)][-1] == "done"
        finally:
            await asyncio.to_thread(runner.start_detached, leader)


async def test_history_is_whole_from_a_standby_and_without_a_node(cluster):
    bob = await cluster.member()
    async with cluster.alice.connect() as alice, bob.connect("coder") as coder:
        word, sent = unique("needle"), []

        async def check_after_sending():
            sent.append(await alice.send(coder.name, f"a {word} in the hay"))
            await receive(coder)
            assert [record.id for record in await coder.history(text=word)] == [one.id for one in sent]
            await eventually(was_shown)

        async def was_shown():
            return all([(await alice.delivery(one.id)).shown for one in sent])

        await check_after_sending()
        leading = await cluster.leading_hub("history")
        lose_machine(leading)
        try:
            await check_after_sending()
            assert await cluster.leading_hub("history") is not leading
        finally:
            await asyncio.to_thread(runner.start_detached, leading)
        node = await cluster.leading_node(coder.session.inbox_stream)
        cluster.servers.kill(node)
        try:
            await check_after_sending()
        finally:
            cluster.servers.start(node)
        await cluster.settled()
    assert cluster.alice.json("verify")[0]["ok"]


async def test_nothing_acknowledged_is_lost_or_doubled_with_the_leading_node(cluster):
    bob = await cluster.member()
    async with cluster.alice.connect(unique("planner")) as planner, bob.connect("coder") as coder:
        for stream in (subjects.LEDGER, coder.session.inbox_stream):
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


async def test_while_a_node_is_stopped_a_new_member_waits_and_the_squad_works_on(cluster):
    async with cluster.alice.connect() as alice, cluster.alice.connect(unique("coder")) as coder:
        code, home = (await alice.invite(unique("carol"))).code, cluster.path / unique("device")
        await asyncio.to_thread(cluster.servers.stop, "nats-3")
        try:
            assert "Server Exiting" in (cluster.servers.path / "nats-3.log").read_text()
            await eventually(lambda: nodes_are_lacking(cluster, True))
            await hand_over(alice, coder)
            with pytest.raises(Refused, match="nodes_missing"):
                await join_patiently(code, home)
            await hand_over(alice, coder)
        finally:
            cluster.servers.start("nats-3")
        await cluster.settled()
        await eventually(lambda: nodes_are_lacking(cluster, False))
        await join_patiently(code, home)


async def test_without_redis_one_controller_keeps_the_lead(cluster):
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


async def test_calls_are_served_after_their_stream_starts_again_from_nothing(cluster):
    """As it does when two nodes restart and one of them is elected, while the hub is connected to the third."""
    await cluster.settled()
    async with cluster.alice.connect() as alice, Connection(cluster.folder.endpoint()) as hub:
        await streams.manage(hub, f"STREAM.PURGE.{subjects.COMMANDS}", {"seq": 1_000_000}, timeout=30)
        await alice.status()
        await alice.history(limit=1)
        await streams.manage(hub, f"STREAM.DELETE.{subjects.COMMANDS}", timeout=30)

        async def made_again():
            with best_effort():
                await ensure_streams(hub, shared_streams())
                return (await streams.manage(hub, f"STREAM.INFO.{subjects.COMMANDS}"))["state"]["last_seq"] < 1_000_000

        await eventually(made_again)
        offered = await alice.offer("After the restart", batch=unique("batch"))
        assert await alice.history(about=offered.id)


async def test_many_agents_register_at_once(cluster):
    bob = await cluster.member()
    async with cluster.alice.connect() as alice, AsyncExitStack() as stack:
        term = alice.squad.term
        agents = await asyncio.gather(*(stack.enter_async_context(bob.connect(unique("many"))) for _ in range(20)))
        await asyncio.gather(*(alice.send(agent.name, "hello") for agent in agents))
        assert (await alice.health()).serving_since == term


async def test_mail_and_work_outlast_new_keys_for_the_hub(cluster):
    bob, home = await cluster.member(), Home(cluster.alice.home)
    async with cluster.alice.connect() as alice, bob.connect("coder") as coder:
        await alice.send(coder.name, "under the old keys")
        offered = await alice.offer("Work", batch=unique("batch"))
    for hub in cluster.hubs:
        processes.stop_all(hub)
    with pytest.raises(Refused, match="servers still answer"):
        await rekeying.rotate_hub_keys(home, cluster.folder)
    cluster.down()
    cluster.alice.json("keys", "rotate-hub")
    cluster.configure()
    cluster.up()
    assert bob.json("who", status=3)[0]["code"] == "untrusted_hub"
    bob.json("hub", "follow", cluster.alice.json("hub", "address")[0]["code"])
    async with bob.connect("coder") as coder:
        assert [message.text for message in await receive(coder)] == ["under the old keys"]
        await (await coder.claim(offered.id, wait=60)).complete()
