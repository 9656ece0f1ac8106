"""One node's disk fails, and the other two still hold everything."""

import asyncio
import shutil
from types import SimpleNamespace

import pytest

from squadbus.base.errors import best_effort
from squadbus.base.tasks import stop
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import copies_on
from squadbus.bus.wire import subjects
from squadbus.hub.integrity import nodes
from squadbus.hub.run import processes
from tests.federation.cluster import Cluster
from tests.hub.damage import flip, newest_block, stream_folder
from tests.squad import eventually, unread

pytestmark = pytest.mark.heavy

NODE = "nats-3"
TEXTS = [f"text {number}. ".ljust(200_000, "x") for number in range(50)]  # more than one block, and than one batch


@pytest.fixture
async def damaged(tmp_path):
    """NODE is stopped, and has a changed bit in three of the coder's messages: the first, another and the last."""
    with Cluster(tmp_path, standbys=0) as cluster:
        bob = await cluster.member()
        async with bob.connect("coder") as coder:
            name, stream = coder.name, coder.session.inbox_stream
        async with cluster.alice.connect() as alice:
            for text in TEXTS:
                await alice.send(name, text)
        await all_have_copied(cluster, stream)
        cluster.servers.stop(NODE)
        node = cluster.servers.path / NODE
        block = stream_folder(SimpleNamespace(path=node), stream) / "msgs/1.blk"
        for number in (0, 7):
            flip(block, b"text %d. " % number)
        flip(block.with_name("2.blk"), b"text 49. ")
        yield SimpleNamespace(cluster=cluster, servers=cluster.servers, bob=bob, stream=stream, node=node, block=block)


async def all_have_copied(cluster, stream):
    async def agree():
        with best_effort():
            async with Connection(cluster.folder.endpoint("system")) as system:
                copies = {(await copies_on(system, node) or {}).get(stream) for node in cluster.servers.nodes}
            return len(copies) == 1 and None not in copies

    await eventually(agree)
    await cluster.settled()


async def hand_the_lead_to_node(cluster, stream):
    async def leads():
        if await cluster.leading_node(stream) == NODE:
            return True
        with best_effort():
            async with Connection(cluster.folder.endpoint()) as hub:
                await streams.manage(hub, f"STREAM.LEADER.STEPDOWN.{stream}", {"placement": {"preferred": NODE}})
        return False

    await eventually(leads)


async def refusal_of_node(damaged):
    assert await asyncio.to_thread(damaged.servers.running[NODE].wait, 60) == 1
    return (damaged.servers.path / f"{NODE}.log").read_text().splitlines()[-1]


def finding_on_nodes(cluster):
    return next(line for line in cluster.alice.run("doctor").stdout.splitlines() if line.startswith("nodes"))


async def test_readers_skip_nothing_though_the_damaged_node_leads_and_a_check_finds_it(damaged, monkeypatch):
    cluster, stream = damaged.cluster, damaged.stream
    damaged.servers.start(NODE)
    await all_have_copied(cluster, stream)
    await hand_the_lead_to_node(cluster, stream)
    alerts = asyncio.Queue()
    monkeypatch.setattr(nodes, "_LOOK_SECONDS", 0.1)
    async with Connection(cluster.folder.endpoint()) as hub:
        for _ in range(20):  # the server chooses a replica at random
            assert len([one async for one in streams.read_range(hub, stream, "mail.>")]) == len(TEXTS)
        async with damaged.bob.connect("coder") as coder:
            assert [message.text[:9] for message in await unread(coder)] == [text[:9] for text in TEXTS]

        watching = asyncio.create_task(nodes.watch_nodes(cluster.folder, hub, lambda *alert: alerts.put(alert)))
        try:
            kind, text = await alerts.get()
            assert kind == "node_fault" and stream in text and "hub node --check" in text

            damaged.servers.stop(NODE)
            damaged.servers.start(NODE, options=["--check"])
            assert f"copy of {stream} is damaged" in await refusal_of_node(damaged)
            shutil.rmtree(damaged.node / "jetstream")
            damaged.servers.start(NODE)
            while (await alerts.get())[0] != "cleared":
                pass
        finally:
            await stop(watching)
    await all_have_copied(cluster, stream)
    copied = b"".join(block.read_bytes() for block in damaged.block.parent.glob("*.blk"))
    assert all(text[:9].encode() in copied for text in TEXTS)


async def test_a_node_that_cuts_a_hole_in_its_copy_stays_out_and_the_operator_is_told(damaged):
    cluster, stream = damaged.cluster, damaged.stream
    damaged.block.with_name("index.db").unlink()  # as after a crash
    for _ in range(2):  # a service manager would start it again
        damaged.servers.start(NODE)
        assert f"copy of {stream} is damaged" in await refusal_of_node(damaged)
    assert f"{NODE} does not answer" in finding_on_nodes(cluster)
    await eventually(lambda: f"{NODE} does not answer" in cluster.alice.run("needs").stdout, timeout=100)

    (damaged.block.parents[1] / "damaged").unlink()
    damaged.servers.start(NODE)
    await eventually(lambda: f"{NODE} lacks frames of {stream}" in finding_on_nodes(cluster))

    damaged.servers.stop(NODE)
    shutil.rmtree(damaged.node / "jetstream")
    damaged.servers.start(NODE)
    await all_have_copied(cluster, stream)
    assert "All answer" in finding_on_nodes(cluster)


async def test_a_pause_a_file_and_the_ledgers_end_outlast_damage_on_their_leader(tmp_path):
    damaged_streams = subjects.LEDGER, subjects.DIRECTORY, subjects.FILES
    with Cluster(tmp_path, standbys=0) as cluster:
        async with cluster.alice.connect("coder") as coder, cluster.alice.connect() as alice:
            file = await coder.attach(b"log" * 1000, name="build.log")
            await alice.pause(reason="a reason")
        processes.stop_all(cluster.folder)
        for stream in damaged_streams:
            await all_have_copied(cluster, stream)
        cluster.servers.stop(NODE)
        for stream in damaged_streams:
            block = newest_block(SimpleNamespace(path=cluster.servers.path / NODE), stream)
            flip(block, block.stat().st_size - 50)  # in its last frame
        cluster.servers.start(NODE)
        for stream in damaged_streams:
            await all_have_copied(cluster, stream)
            await hand_the_lead_to_node(cluster, stream)

        async with cluster.alice.connect("coder") as coder:  # with no controller to write the directory again
            assert [pause.reason for pause in coder.pauses] == ["a reason"]
            assert (await coder.save_attachment(file, tmp_path)).read_bytes() == b"log" * 1000
        cluster.alice.json("up", "--detach")
        assert cluster.alice.json("verify")[0]["ok"]
