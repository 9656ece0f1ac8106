"""Squads across machines, each machine a network namespace."""

import json
from contextlib import ExitStack

import pytest

from tests.federation.cluster import Servers
from tests.federation.hosts import Device, Network, allow_inbound
from tests.squad import eventually

pytestmark = pytest.mark.heavy

# Prints each change of its connection, and each message.
WATCHER = """
import asyncio, squadbus
async def main():
    async with squadbus.connect("watcher", patience=120) as agent:
        agent.session.connection.on_break.add(lambda: print("broken"))
        await agent.mailbox()
        print("ready")
        async for message in agent.inbox():
            print(message.text)
asyncio.run(main())
"""

# For each line read, sends it and hands it over as work, and says so once both are acknowledged.
WORKER = """
import asyncio, sys, squadbus
async def main():
    async with squadbus.connect("worker", patience=120) as agent:
        print(agent.session.connection._last_tried)
        while line := (await asyncio.to_thread(sys.stdin.readline)).strip():
            await agent.send("alice", line)
            offered = await agent.offer(line)
            await (await agent.claim(offered.id, wait=120)).complete()
            print(line)
asyncio.run(main())
"""

# Prints the name of the ledger's leader, once every replica has caught up.
LEADER = """
import asyncio
from squadbus.hub.folder import HubFolder
from squadbus.identity.home import Home
from tests.federation.cluster import leading_node, settled
async def main(folder):
    await settled(folder)
    print(await leading_node(folder))
asyncio.run(main(HubFolder(Home().hub)))
"""


@pytest.fixture
def network():
    with Network() as made:
        yield made


@pytest.fixture
def cleanup(network):
    with ExitStack() as stack:
        yield stack


def up(cleanup, device, *options):
    cleanup.callback(device.run, "down")
    return device.json("up", "--detach", *options)[0]


def start(cleanup, device, script):
    process = cleanup.enter_context(device.python(script))
    cleanup.callback(process.kill)
    return process


def texts(device, *options):
    return [message["text"] for message in device.json("inbox", *options) if message["sender"] != "hub"]


def test_a_second_machine_joins_over_tls_through_one_port_and_rides_out_a_partition(network, cleanup, tmp_path):
    server, laptop = network.host(), network.host()
    allow_inbound(server, 4733)
    alice, bob = Device(server, "alice", tmp_path / "alice"), Device(laptop, "bob", tmp_path / "bob")
    started = up(cleanup, alice, "--listen", "0.0.0.0:4733", "--member", "alice")
    assert (started["address"], started["tls"]) == (f"{server.ip}:4733", True)
    assert [line.split()[3].rpartition(":")[2] for line in server.do("ss -Hltn").splitlines()] == ["4733"]
    bob.json("join", alice.json("invite", "bob")[0]["code"])

    watcher = start(cleanup, bob, WATCHER)
    assert watcher.stdout.readline() == "ready\n"
    network.cut(server, laptop)
    alice.json("send", "bob/watcher", "sent meanwhile")
    assert watcher.stdout.readline() == "broken\n"
    network.heal()
    assert watcher.stdout.readline() == "sent meanwhile\n"

    # Without its pin, a device will not speak to another machine at all.
    profile = bob.home / "profile.json"
    profile.write_text(json.dumps(json.loads(profile.read_text()) | {"tls_pin": None}))
    assert bob.json("who", status=1)[0]["code"] == "tls_needed"


async def test_linked_squads_work_on_through_a_partition_and_one_takes_no_connections(network, cleanup, tmp_path):
    first, second = network.host(), network.host()
    allow_inbound(first, 4733)
    allow_inbound(second)
    alice, bob = Device(first, "alice", tmp_path / "alice"), Device(second, "bob", tmp_path / "bob")
    up(cleanup, alice, "--listen", f"{first.ip}:4733", "--squad", "acme", "--member", "alice")
    up(cleanup, bob, "--squad", "beta", "--member", "bob")
    bob.json("link", "accept", alice.json("link", "invite", "beta")[0]["code"])
    alice.json("link", "share", "beta", "alice")
    bob.json("link", "share", "acme", "bob")
    await eventually(lambda: all(device.json("link", "list")[0]["they_share"] for device in (alice, bob)))

    network.cut(first, second)
    for text in ("one", "two", "three"):
        alice.json("send", "bob@beta", text)
    bob.json("send", "alice@acme", "back")
    await eventually(lambda: all(device.json("link", "list")[0]["state"] == "down" for device in (alice, bob)))
    assert texts(bob) == []
    assert bob.json("handoff", "claim", bob.json("handoff", "offer", "Local work")[0]["id"])[0]["fence"]
    network.heal()
    await eventually(lambda: not any(device.json("link", "list")[0]["mail_waiting_since"] for device in (alice, bob)))
    assert texts(bob) == ["one", "two", "three"]
    assert texts(alice) == ["back"]


def test_a_cluster_carries_on_when_its_leader_and_a_clients_own_node_are_cut_off(network, cleanup, tmp_path):
    nodes, control = {f"nats-{n}": network.host() for n in (1, 2, 3)}, network.host()
    alice = Device(control, "alice", tmp_path / "alice")
    where = [word for host in nodes.values() for word in ("--node", f"{host.ip}:4733")]
    alice.json("hub", "configure", tmp_path / "servers", *where, "--redis", f"{control.ip}:6379", "--member", "alice")
    servers = Servers(tmp_path / "servers", lambda name: nodes.get(name, control).prefix)
    cleanup.callback(servers.kill)
    servers.start()
    up(cleanup, alice)
    worker = start(cleanup, alice, WORKER)
    own_node = {f"{host.ip}:4733\n": host for host in nodes.values()}[worker.stdout.readline()]

    def work(text):
        print(text, file=worker.stdin, flush=True)
        assert worker.stdout.readline() == f"{text}\n"

    work("before")
    network.cut(own_node, *(host for host in nodes.values() if host is not own_node))
    work("own node cut off")
    network.heal()
    leader = nodes[start(cleanup, alice, LEADER).stdout.readline().strip()]
    network.cut(leader, control, *(host for host in nodes.values() if host is not leader))
    work("leader cut off")
    network.heal()
    work("after")
    done = ["before", "own node cut off", "leader cut off", "after"]
    assert texts(alice) == done
    assert [(one["title"], one["state"]) for one in alice.json("handoff", "list")] == [(t, "done") for t in done]
