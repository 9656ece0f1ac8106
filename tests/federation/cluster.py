"""A squad on external servers: NATS nodes and Redis that the test runs from `hub configure`'s files, and standbys."""

import itertools
import json
import random
import time
from contextlib import suppress

import psutil

from squadbus.base.errors import best_effort
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.hub import runner
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import processes
from squadbus.hub.run.binaries import NATS, REDIS, find_or_fetch
from squadbus.hub.setup import external, founding
from squadbus.hub.setup.listen_address import is_free
from squadbus.identity.home import Home
from tests.squad import SQUADBUS, Squad, eventually


def free_addresses(count):
    """Below the range that the system hands out, so that none is taken while its server is down."""
    candidates = (f"127.0.0.1:{port}" for port in random.SystemRandom().sample(range(12_000, 32_000), 1000))
    return list(itertools.islice(filter(is_free, candidates), count))


def start_server(command, folder, log, prefix=()):
    """`command` is as the docs give it. The programs are those that squadbus would use."""
    program = {NATS.name: find_or_fetch(NATS), REDIS.name: find_or_fetch(REDIS), "squadbus": SQUADBUS}[command[0]]
    with log.open("ab") as output:
        return psutil.Popen([*prefix, program, *command[1:]], cwd=folder, stdout=output, stderr=output)


def kill_server(process):
    """With the nats-server that `hub node` has started."""
    with suppress(psutil.NoSuchProcess):
        process.suspend()  # so that it starts no other
        for child in process.children():
            with suppress(psutil.NoSuchProcess):
                child.kill()
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.001)
        process.kill()
    process.wait()


class Servers:
    """Runs what `external.configure` wrote: "nats-1", ... and "redis". Nothing restarts one but the test."""

    def __init__(self, path, prefix=lambda name: []):
        self.path, self.running, self._prefix = path, {}, prefix
        self.nodes = sorted(folder.name for folder in path.glob("nats-?"))

    def start(self, *names, options=()):
        for name in names or (*self.nodes, "redis"):
            command = ["redis-server", "redis.conf"] if name == "redis" else ["squadbus", "hub", "node", *options]
            self.running[name] = start_server(command, self.path / name, self.path / f"{name}.log", self._prefix(name))

    def stop(self, name):
        stopped = self.running.pop(name)
        stopped.terminate()
        stopped.wait()

    def kill(self, *names):
        for name in names or list(self.running):
            kill_server(self.running.pop(name))

    def process(self, name):
        """The server itself, as a psutil.Process; None while it is down."""
        with suppress(psutil.NoSuchProcess):
            started = self.running[name]
            for process in started.children() if name in self.nodes else [started]:
                if process.status() != psutil.STATUS_ZOMBIE and "--version" not in process.cmdline():
                    return process
        return None


class Cluster(Squad):
    """`hubs` are the folders of the first hub and its standbys. Each has a runner, which restarts its services."""

    def __init__(self, path, name="acme", standbys=1):
        super().__init__(path, name)
        redis, *addresses = free_addresses(7)
        self._layout, self._standbys = external.Layout.of(addresses[:3], redis, addresses[3:]), standbys
        self.configure()

    def configure(self):
        self.folder = HubFolder(self.folder.path)
        written = external.configure(self.folder, self.path / "servers", self._layout, self._standbys)
        founding.point_home_at_hub(Home(self.alice.home), self.folder)
        self.servers = Servers(self.path / "servers")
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

    async def leading_hub(self, service="controller"):
        """The hub whose copy of that service says that it leads."""
        async with Connection(self.folder.endpoint()) as connection:
            beats = []
            connection.subscribe(f"leader.{service}", lambda received: beats.append(json.loads(received.data)))
            await eventually(lambda: beats)
        return next(hub for hub in self.hubs if hub.instance == max(beats)[1])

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

    behind = None

    async def all_current():
        nonlocal behind
        with best_effort():
            async with Connection(folder.endpoint()) as connection:
                listed = await streams.manage(connection, "STREAM.LIST")
            behind = listed.get("missing", []) + [
                (stream["config"]["name"], stream["state"]["last_seq"], stream["cluster"])
                for stream in listed["streams"]
                if [one["current"] for one in stream["cluster"].get("replicas", ())] != [True, True]
            ]
            return not behind

    try:
        await eventually(all_current)
    except AssertionError:
        raise AssertionError(f"These replicas are behind: {behind}") from None
