"""Release 0.1.0, from this repository's history, running beside today's code."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from squadbus.hub.run.binaries import NATS, REDIS, find_or_fetch
from tests.federation.cluster import Servers, free_addresses
from tests.squad import SQUADBUS, Member, eventually

pytestmark = pytest.mark.heavy

RELEASE = "80356b9"
AGENT = """
import asyncio, squadbus
async def main():
    async with squadbus.connect("old", patience=60) as agent:
        print("connected", flush=True)
        while not agent.pauses:
            await agent.squad_change()
        print(agent.pauses[0].reason, flush=True)
        try:
            await agent.claim()
        except squadbus.Refused as refusal:
            print(refusal.code, flush=True)
        await agent.send("alice", "Upgrade me")
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Environment variables that make `squadbus` the release."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "site").mkdir()
    package = (folder / "sdk").rename(folder / "site" / "squadbus")
    for init in list(folder.glob("*/__init__.py")):
        init.parent.rename(package / init.parent.name)
    return {"PYTHONPATH": str(folder / "site")} | {one.variable: str(find_or_fetch(one)) for one in (NATS, REDIS)}


class Installed(Member):
    def __init__(self, name, home, variables):
        super().__init__(name, home)
        self.variables = variables

    @property
    def env(self):
        return super().env | self.variables

    def __enter__(self):
        self.json("up", "--detach", "--listen", "127.0.0.1:0", "--squad", self.home.name, "--member", self.name)
        return self

    def __exit__(self, *_):
        self.run("down")

    def upgrade(self):
        self.json("down")
        self.variables = {}
        self.json("up", "--detach")


async def test_a_released_client_that_is_running_stops_and_says_why(tmp_path, release):
    with Installed("alice", tmp_path / "acme", release) as alice:
        old = await asyncio.create_subprocess_exec(sys.executable, "-c", AGENT, env=alice.env, stdout=subprocess.PIPE)
        try:
            assert await old.stdout.readline() == b"connected\n"
            assert Member("alice", alice.home).json("status", status=1)[0]["code"] == "client_too_new"
            alice.upgrade()
            reason, code = (await old.stdout.read()).decode().splitlines()
        finally:
            if old.returncode is None and not old.stdout.at_eof():
                old.kill()
            await old.wait()
        assert "Upgrade squadbus here" in reason
        assert code == "client_too_old"
        assert "Upgrade me" in [one["text"] for one in alice.json("inbox")]
        assert json.loads(alice.run("status", "--json", env=alice.env | release).stdout)["code"] == "client_too_old"


async def test_a_link_to_a_released_hub_holds_its_mail_until_that_is_upgraded(tmp_path, release):
    with Installed("alice", tmp_path / "acme", release) as alice, Installed("bea", tmp_path / "beta", release) as bea:
        bea.json("link", "accept", alice.json("link", "invite", "beta")[0]["code"])
        alice.json("link", "share", "beta", "alice")
        bea.json("link", "share", "acme", "bea")
        await eventually(lambda: alice.json("link", "list")[0]["they_share"])

        alice.upgrade()
        for side in (alice, bea):
            await eventually(lambda side=side: side.json("link", "list")[0]["state"] == "incompatible")
        assert "upgraded on beta's hub" in alice.run("link", "list").stderr
        alice.json("send", "bea@beta", "It waits")
        assert bea.json("inbox") == []

        bea.upgrade()
        assert [one["text"] for one in bea.json("inbox", "--wait", "60")] == ["It waits"]


async def test_a_released_cluster_keeps_its_mail_work_and_pauses(tmp_path, release):
    alice, servers = Installed("alice", tmp_path / "acme", release), tmp_path / "servers"
    redis, *addresses = free_addresses(7)
    where = [f"--{'node' if n < 3 else 'route'}={address}" for n, address in enumerate(addresses)]
    configure = ("hub", "configure", servers, *where, "--redis", redis, "--squad", "acme", "--member", "alice")
    alice.json(*configure)
    running = Servers(servers)
    try:
        running.start("redis")
        for node in running.nodes:
            running.running[node] = psutil.Popen([SQUADBUS, "hub", "node"], cwd=servers / node, env=alice.env)
        alice.json("up", "--detach")
        alice.json("inbox", "--as", "coder")
        alice.json("send", "coder", "Before")
        offered = alice.json("handoff", "offer", "Work")[0]["id"]
        alice.json("pause")

        alice.json("down")
        for name in list(running.running):
            running.stop(name)
        alice.variables = {}
        alice.json(*configure)
        running.start()
        alice.json("up", "--detach")

        assert alice.json("handoff", "claim", offered, "--as", "coder", status=1)[0]["code"] == "paused"
        alice.json("resume")
        assert alice.json("handoff", "claim", offered, "--as", "coder")[0]["title"] == "Work"
        alice.json("send", "coder", "After")
        mail = alice.json("inbox", "--as", "coder")
        assert [one["text"] for one in mail if one["sender"] == "alice"] == ["Before", "After"]
        assert alice.json("verify")[0]["ok"]
        alice.json("doctor")
    finally:
        alice.run("down")
        running.kill()
