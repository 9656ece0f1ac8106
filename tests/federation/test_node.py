"""`squadbus hub node`, and a cluster that lacks a node."""

import pytest

from squadbus.base.errors import SquadbusError
from squadbus.bus.nats.connection import Connection
from squadbus.hub.setup.stream_layout import ensure_streams, shared_streams
from tests.federation.cluster import Cluster
from tests.squad import eventually

pytestmark = pytest.mark.heavy


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path, standbys=0)
    yield made
    made.down()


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
