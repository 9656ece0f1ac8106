"""The compose files, without a container engine.

Docker Compose itself reads each file. Each service's command then runs natively, on a host of that service's name,
with folders for its volumes. The images, their users and the published ports are not tested.
"""

import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import platformdirs
import pytest

from squadbus.identity.invites import Invite
from tests.federation.cluster import kill_server, start_server
from tests.federation.hosts import Device, Network
from tests.squad import eventually

pytestmark = pytest.mark.heavy

FILES = Path(__file__).parents[2] / "compose"


@cache
def docker_compose():
    prefix = platformdirs.user_cache_path("squadbus-tests") / "docker-compose"
    program = Path(shutil.which("docker-compose") or prefix / "bin" / "docker-compose")
    if not program.exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "docker-compose"], check=True)
    return program


@contextmanager
def running(file, path):
    """Gives a device for each of squadbus's own containers, as `docker compose exec` would."""
    config = subprocess.run(
        [docker_compose(), "-f", FILES / file, "config", "--format", "json"], check=True, stdout=subprocess.PIPE
    )
    services = json.loads(config.stdout)["services"]
    with Network() as network, ExitStack() as stack:
        hosts = {name: network.host() for name in services}
        network.name_hosts(hosts, path / "hosts")
        devices = {}
        for name, service in sorted(services.items(), key=lambda entry: "depends_on" in entry[1]):
            for mount in service["volumes"]:
                volume, target = path / "volumes" / mount["source"], path / name / mount["target"][1:]
                volume.mkdir(parents=True, exist_ok=True)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(volume)
            if "working_dir" not in service:
                devices[name] = Device(hosts[name], name, path / name / "data")
                if "depends_on" not in service:
                    words = [path / name / word[1:] if word.startswith("/") else word for word in service["command"]]
                    devices[name].json(*words)
                    devices[name].words = words
                continue
            folder = path / name / service["working_dir"][1:]
            server = start_server(service["entrypoint"], folder, path / f"{name}.log", hosts[name].prefix)
            stack.callback(kill_server, server)
        for name, device in devices.items():
            if "depends_on" in services[name]:
                stack.callback(device.run, "down")
                device.json(*services[name]["command"], "--detach")
        yield devices


def test_the_single_hub_serves_and_outlasts_being_configured_again(tmp_path):
    with running("compose.yaml", tmp_path) as devices:
        hub, configure = devices["hub"], devices["configure"]
        assert Invite.parse(hub.json("invite", "bob")[0]["code"]).address == "127.0.0.1:4733"
        hub.json("handoff", "offer", "Work")
        configure.json(*configure.words)  # as every `docker compose up` does
        hub.json("down")
        hub.json("up", "--detach")
        assert hub.json("handoff", "claim", "acme-1")[0]["fence"]


def test_the_cluster_serves_from_its_standby(tmp_path):
    with running("cluster.yaml", tmp_path) as devices:
        hub = devices["hub"]
        hub.json("handoff", "offer", "Work")
        hub.json("down")
        assert hub.json("handoff", "claim", "acme-1")[0]["fence"]


async def test_the_two_squads_link(tmp_path):
    with running("two-squads.yaml", tmp_path) as devices:
        acme, beta = devices["acme"], devices["beta"]
        beta.json("link", "accept", acme.json("link", "invite", "beta")[0]["code"])
        acme.json("link", "share", "beta", "alice")
        beta.json("link", "share", "acme", "bob")
        await eventually(lambda: acme.json("link", "list")[0]["they_share"])
        acme.json("send", "bob@beta", "hello")
        await eventually(lambda: [one for one in beta.json("inbox") if one["sender"] == "alice@acme"])
