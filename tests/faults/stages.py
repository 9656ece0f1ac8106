"""What the faults are aimed at: a hub's processes, the clients, and the links between them."""

import asyncio
import itertools
import json
import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil
from msgspec.structs import replace
from redis.asyncio import Redis
from redis.exceptions import RedisError

from squadbus.identity.home import Home
from tests.faults.clients import BATCHES, CHANNEL, HOME_SQUAD, agent_name
from tests.faults.wires import Wire
from tests.federation.cluster import Cluster
from tests.federation.linked import link, share
from tests.squad import Squad

ROOT = Path(__file__).parents[2]
PLANNER = "alice"
OWNERS = ("bob/worker", "carol/worker", "dave/worker")


class SingleHub:
    """`squadbus up`: its runner restarts whatever is killed."""

    servers = ("controller", "nats-server", "redis")
    links = ()
    owners = OWNERS
    faults_at_once = 10  # and then it must recover

    def __init__(self, path, seed):
        self.path, self.seed = path, seed
        self.journals = path / "journals"
        self.members, self.clients, self._wires = {}, {}, {}
        self._stack = AsyncExitStack()
        self._starts = 0

    @property
    def choices(self):
        return [
            *((kind, target) for kind in ("kill", "freeze") for target in (*self.servers, *self.owners[1:])),
            ("wipe", "redis"),
            *((kind, target) for kind in ("cut", "mute") for target in (PLANNER, self.owners[0], *self.links)),
        ]

    async def __aenter__(self):
        try:
            await self._start_hub()
            self.journals.mkdir()
            for address in (PLANNER, *self.owners):
                await self._admit(address)
            await self._introduce()
            for address in self.members:
                await self._wire_up(address)
            self._stack.callback(self.stop_clients)
            for address in self.members:
                self._start_client(address)
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def connect(self, address):
        return self.members[address].connect(agent_name(address), presence=False)

    def process(self, name):
        if name not in self.clients:
            return self._server_process(name)
        return self.clients[name] if self.clients[name].poll() is None else None

    def restart(self, name, killed):
        if self.clients.get(name) is killed:
            killed.wait()
            self._start_client(name)

    def wires_of(self, name):
        return self._wires[name]

    async def wipe_redis(self):
        while True:
            with suppress(RedisError, OSError):
                async with self._redis() as redis:
                    await redis.flushall()
                    return
            await asyncio.sleep(0.05)

    def crashed_clients(self):
        """A client ends only when it is killed, or meets something that it should not."""
        return [name for name, client in self.clients.items() if client.poll() not in (None, -9)]

    def stop_clients(self):
        for client in self.clients.values():
            with suppress(psutil.NoSuchProcess):
                client.kill()
            client.wait()
            client.stdin.close()

    async def _start_hub(self):
        self.squad = self._stack.enter_context(Squad(self.path, HOME_SQUAD))

    async def _introduce(self):
        """Members of one squad know each other already."""

    def _squad_of(self, address):
        return self.squad

    def _server_process(self, name):
        return self.squad.process(name)

    def _redis(self):
        return Redis(unix_socket_path=os.path.relpath(self.squad.folder.path / "redis.sock"), socket_timeout=5)

    async def _admit(self, address):
        member = address.partition("/")[0]
        self.members[address] = self.squad.alice if member == PLANNER else await self._squad_of(address).member(member)
        async with self.connect(address) as agent:
            await agent.join_channel(CHANNEL)

    async def _wire_up(self, address):
        home = Home(self.members[address].home)
        wires = [await self._stack.enter_async_context(Wire(node)) for node in home.profile.address.split(",")]
        self._wires[address] = wires
        home.save_profile(replace(home.profile, address=",".join(wire.address for wire in wires)))

    def _start_client(self, address):
        self._starts += 1
        role, peers = "planner" if address == PLANNER else "owner", [one for one in self.members if one != address]
        arguments = [self.journals, f"{self.seed}.{self._starts}", role, address, *peers]
        if (earlier := self.clients.get(address)) is not None:
            earlier.stdin.close()
        with (self.path / "clients.log").open("ab") as log:
            self.clients[address] = psutil.Popen(
                [sys.executable, "-m", "tests.faults.clients", *arguments],
                cwd=ROOT,
                env=self.members[address].env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )


class ThreeNodes(SingleHub):
    """Three NATS nodes, an external Redis, and two controllers, of which one stands by."""

    nodes = links = ("nats-1", "nats-2", "nats-3")
    servers = ("controller-1", "controller-2", *nodes, "redis")

    def restart(self, name, killed):
        servers = self.squad.servers
        if name in servers.running:
            servers.kill(name)
            servers.start(name)
        else:
            super().restart(name, killed)

    async def _start_hub(self):
        self.squad = Cluster(self.path, HOME_SQUAD, standbys=1)
        await self._wire_routes()
        await asyncio.to_thread(self._stack.enter_context, self.squad)  # the routes are relayed by this loop

    async def _wire_routes(self):
        """Every route between two nodes goes through a wire, so that a node can be cut off from the others."""
        paths = {node: self.squad.servers.path / node / "nats.conf" for node in self.nodes}
        configs = {node: json.loads(path.read_text()) for node, path in paths.items()}
        # Nodes tell each other where to find a third. This port, bound and deaf, keeps them from going round a wire.
        deaf = self._stack.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        for node, config in configs.items():
            config["cluster"] |= {"routes": [], "advertise": f"127.0.0.1:{deaf.getsockname()[1]}"}
            self._wires[node] = []
        for near, far in itertools.permutations(self.nodes, 2):
            wire = await self._stack.enter_async_context(Wire(configs[far]["cluster"]["listen"]))
            configs[near]["cluster"]["routes"].append(f"nats-route://{wire.address}")
            self._wires[near].append(wire)
            self._wires[far].append(wire)
        for node, path in paths.items():
            path.write_text(json.dumps(configs[node], indent=2))

    def _server_process(self, name):
        if name.startswith("controller"):
            return self.squad.controller(self.squad.hubs[self.servers.index(name)])
        return self.squad.servers.process(name)

    def _redis(self):
        folder = self.squad.folder
        url = folder.redis_url.partition("?")[0]
        return Redis.from_url(url, ssl_ca_certs=str(folder.redis_certificate), socket_timeout=5)


class TwoSquads(SingleHub):
    """One owner belongs to another squad, and mails and claims across the link."""

    servers = (*SingleHub.servers, "controller@beta", "nats-server@beta")
    links = ("link",)
    owners = (*OWNERS[:2], "dave/worker@beta")

    async def _start_hub(self):
        await super()._start_hub()
        self.beta = self._stack.enter_context(Squad(self.path / "beta", "beta"))
        self._wires["link"] = [await self._stack.enter_async_context(Wire(self.squad.folder.settings.listen))]
        await link(self.squad, self.beta, *self._wires["link"])

    async def _introduce(self):
        await share(self.squad, self.beta, PLANNER, *self.owners[:2], CHANNEL, *(f"batch:{one}" for one in BATCHES))
        await share(self.beta, self.squad, self.owners[2].partition("@")[0], CHANNEL)

    def _squad_of(self, name):
        return self.beta if name.endswith("@beta") else self.squad

    def _server_process(self, name):
        return self._squad_of(name).process(name.partition("@")[0])


STAGES = {"hub": SingleHub, "cluster": ThreeNodes, "linked": TwoSquads}
