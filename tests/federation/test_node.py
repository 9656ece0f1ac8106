"""`squadbus hub node`, and a cluster that lacks a node."""

import asyncio
import signal
from contextlib import suppress

import psutil
import pytest
from msgspec.structs import astuple

from squadbus.base.errors import SquadbusError
from squadbus.bus.nats.connection import Connection
from squadbus.hub.run import node
from squadbus.hub.setup.stream_layout import ensure_streams, shared_streams
from tests.federation.cluster import Cluster
from tests.squad import eventually

pytestmark = pytest.mark.heavy


class Unheard(node.Node, frozen=True):
    """No node answers under this id, which is how a mute one looks."""

    raft_id = b"00000000"


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path, standbys=0)
    yield made
    made.down()


async def test_a_mute_node_is_started_again_and_a_lone_one_is_not(cluster, monkeypatch, capfd):
    verdicts = []

    async def mute_at_first(asked, is_mute=node.is_mute):
        verdicts.append(await is_mute(asked if verdicts else Unheard(*astuple(asked))))
        return verdicts[-1]

    monkeypatch.setattr(node, "is_mute", mute_at_first)
    running = asyncio.create_task(node.run_node(folder := cluster.servers.path / "nats-1"))
    try:
        await asyncio.sleep(node._CAMPAIGN_SECONDS + (node._ASKS + 2) * node._ANSWER_SECONDS)
        assert verdicts == [], "a node that is alone cannot be judged"
        cluster.servers.start("nats-2")
        await eventually(lambda: False in verdicts or running.done())
    finally:
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if child.cwd() == str(folder):
                    child.send_signal(signal.SIGINT)
        status = await running
    assert (verdicts[0], status) == (True, 0)
    assert capfd.readouterr().err.count("Server is ready") == len(verdicts)


async def test_two_nodes_say_that_one_is_missing_and_take_it_in_when_it_comes(cluster):
    async def outcome():
        try:
            async with Connection(cluster.folder.endpoint()) as hub:
                await ensure_streams(hub, shared_streams()[:1])
        except SquadbusError as error:
            return error.code
        return "placed"

    async def comes_to(wanted):
        return await outcome() == wanted

    cluster.servers.start("nats-1", "nats-2")
    await eventually(lambda: comes_to("nodes_missing"), timeout=120)
    cluster.servers.start("nats-3")
    await eventually(lambda: comes_to("placed"), timeout=120)


def test_another_folder_is_refused(cluster):
    assert cluster.alice.json("hub", "node", cluster.servers.path, status=1)[0]["code"] == "no_node"
