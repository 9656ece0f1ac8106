"""A squad on external servers: NATS nodes and Redis that the test runs from `hub configure`'s files, and standbys."""

import itertools
import random
import re
import shutil
import subprocess
import time

from squadbus.bus import streams
from squadbus.bus.connection import Connection
from squadbus.hub import external, founding, processes, runner
from squadbus.hub.binaries import NATS, REDIS, find_or_fetch
from squadbus.hub.folder import HubFolder
from squadbus.hub.placement import is_free
from squadbus.identity.errors import best_effort
from squadbus.identity.home import Home
from tests.squad import Squad, eventually


def free_addresses(count):
    """Below the range that the system hands out, so that none is taken while its server is down."""
    candidates = (f"127.0.0.1:{port}" for port in random.SystemRandom().sample(range(12_000, 32_000), 1000))
    return list(itertools.islice(filter(is_free, candidates), count))


def gather_nodes(logs, folders, kill, start):
    """About one first start in 15 does not form a whole cluster. The remedy is the one that the docs give."""

    def have_a_leader():
        texts = [(logs / f"{name}.log").read_text() for name in folders]
        return all(re.search(r"new (JetStream cluster )?metadata leader", text) for text in texts)

    for _ in range(10):
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            if have_a_leader():
                return
            time.sleep(0.02)
        for name, folder in folders.items():
            kill(name)
            shutil.rmtree(folder / "jetstream", ignore_errors=True)
            (logs / f"{name}.log").write_text("")
        for name in folders:
            start(name)
    raise AssertionError("the nodes never formed a cluster")


class Servers:
    """Runs what `external.configure` wrote: "nats-1", ... and "redis". Nothing restarts one but the test."""

    def __init__(self, path, prefix=lambda name: []):
        self.path, self.running, self._prefix = path, {}, prefix
        self.nodes = sorted(folder.name for folder in path.glob("nats-*"))

    def start(self, *names):
        for name in names or (*self.nodes, "redis"):
            command = (
                [find_or_fetch(REDIS), "redis.conf"] if name == "redis" else [find_or_fetch(NATS), "-c", "nats.conf"]
            )
            with (self.path / f"{name}.log").open("ab") as log:
                self.running[name] = subprocess.Popen(
                    [*self._prefix(name), *command], cwd=self.path / name, stdout=log, stderr=log
                )
        if not names and len(self.nodes) > 1:
            gather_nodes(self.path, {name: self.path / name for name in self.nodes}, self.kill, self.start)

    def kill(self, *names):
        for name in names or list(self.running):
            process = self.running.pop(name)
            process.kill()
            process.wait()


class Cluster(Squad):
    """`hubs` are the folders of the first hub and its standbys. Each has a runner, which restarts its services."""

    def __init__(self, path, name="acme", nodes=3, standbys=1):
        super().__init__(path, name)
        redis, *addresses = free_addresses(1 + 2 * nodes)
        routes = addresses[nodes:] if nodes > 1 else ()
        written = external.configure(
            self.folder, path / "servers", external.Layout.of(addresses[:nodes], redis, routes), standbys
        )
        founding.point_home_at_hub(Home(self.alice.home), self.folder)
        self.servers = Servers(path / "servers")
        self.hubs = [self.folder, *(HubFolder(home / "hub") for home in written if home.name.startswith("standby"))]

    def up(self):
        self.servers.start()
        try:
            for hub in self.hubs:
                runner.start_detached(hub)
        except BaseException:
            self.down()
            raise

    def down(self):
        for hub in self.hubs:
            processes.stop_all(hub)
        self.servers.kill()

    def controller(self, hub):
        """Its psutil.Process; None while it is down."""
        return processes.living(hub).get("controller")

    async def leading_hub(self):
        """The hub whose controller says that it is on duty."""
        async with Connection(self.folder.endpoint()) as connection:
            names = []
            connection.subscribe("duty.controller", lambda received: names.append(received.data.decode()))
            await eventually(lambda: names)
        return next(hub for hub in self.hubs if hub.instance == names[-1])

    async def leading_node(self, stream="LEDGER"):
        return await leading_node(self.folder, stream)

    async def settled(self):
        await settled(self.folder)


async def leading_node(folder, stream="LEDGER"):
    """The name of the NATS node that leads a stream."""

    async def leader():
        with best_effort():
            async with Connection(folder.endpoint()) as connection:
                return (await streams.manage(connection, f"STREAM.INFO.{stream}"))["cluster"].get("leader")

    return await eventually(leader)


async def settled(folder):
    """Waits until every replica of every stream has caught up, so that another node can be lost."""

    async def all_current():
        with best_effort():
            async with Connection(folder.endpoint()) as connection:
                listed = await streams.manage(connection, "STREAM.LIST")
            groups = [stream["cluster"] for stream in listed["streams"]]
            followers = [[one["current"] for one in group.get("replicas", ())] for group in groups]
            return not listed.get("missing") and all(current == [True, True] for current in followers)

    await eventually(all_current)
