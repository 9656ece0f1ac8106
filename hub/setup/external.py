"""Configuration for servers that somebody else runs: one or more NATS nodes, Redis, and standby controllers.

Each gets a folder that holds only what it needs. All of them speak TLS, on loopback too: a cluster's route port
asks for no login, so its certificate is what keeps others out.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.files import write_private
from squadbus.hub.folder import HubFolder
from squadbus.hub.run.server_config import cluster_block, nats_config, redis_config, redis_over_tls
from squadbus.hub.setup.listen_address import hosts_of
from squadbus.identity.addresses import as_ip, join_address, reachable_address, split_address


class Layout(NamedTuple):
    nodes: list[str]
    redis: str
    routes: list[str]
    advertise: str | None

    @classmethod
    def of(cls, nodes: Sequence[str], redis: str, routes: Sequence[str] = (), advertise: str | None = None) -> "Layout":
        """From addresses as typed."""
        nodes = [_one_address(node) for node in nodes]
        return cls(nodes, _one_address(redis), _routes(nodes, routes), advertise and reachable_address(advertise))


def configure(folder: HubFolder, target: Path, layout: Layout, standbys: int = 0) -> list[Path]:
    """Writes the folders, and points this hub at those servers. Doing it again keeps their data and keys."""
    nodes, redis, routes, advertise = layout
    settings = folder.settings
    key = folder.server_key("nats", settings.tls_generation)
    settings = replace(
        settings, listen=",".join(nodes), advertise=advertise, redis=redis, tls_pin=key.pin, tls_files=None
    )

    written = [target / name for name in settings.node_names]
    key.write(hosts_of(settings.listen, settings.address, *routes), *written)
    for index, path in enumerate(written):
        cluster = cluster_block(path.name, _listener(routes[index]), routes) if routes else {}
        config = nats_config(folder.accounts, _listener(nodes[index]), tls=("tls.crt", "tls.key"), **cluster)
        write_private(path / "nats.conf", config.encode())

    written.append(path := target / "redis")
    folder.server_key("redis", settings.tls_generation).write(hosts_of(redis), path)
    listener = redis_over_tls(*split_address(_listener(redis)), folder.redis_password)
    write_private(path / "redis.conf", redis_config(listener).encode())
    write_private(folder.redis_certificate, (path / "ca.crt").read_bytes())
    folder.save_settings(settings)

    for number in range(1, standbys + 1):
        written.append(path := target / f"standby-{number}")
        standby = HubFolder(path / "hub")
        for file in (folder.signing_key, folder.nats_key, folder.redis_certificate):
            write_private(standby.path / file.name, file.read_bytes())
        standby.save_settings(replace(settings, standby=True))
    return written


def _one_address(typed: str) -> str:
    split_address(typed)
    return reachable_address(typed)


def _routes(nodes: Sequence[str], given: Sequence[str]) -> list[str]:
    if len(nodes) not in (1, 3, 5):
        raise Refused("bad_cluster", f"Give one, three or five nodes, not {len(nodes)}: a cluster needs a majority.")
    if len(nodes) == 1 and not given:
        return []
    routes = [_one_address(route) for route in given]
    routes = routes or [_one_address(join_address(host, port + 1)) for host, port in map(split_address, nodes)]
    if len(routes) != len(nodes) or len(nodes) == 1 or len({*nodes, *routes}) != 2 * len(nodes):
        raise Refused(
            "bad_cluster",
            "Each node of a cluster needs two addresses of its own: --node for clients, and --route for the other "
            "nodes (by default the next port).",
        )
    return routes


def _listener(address: str) -> str:
    """A name may stand for a container or a balancer, so a server known by name listens on every interface."""
    host, port = split_address(address)
    return address if as_ip(host) or host == "localhost" else f"0.0.0.0:{port}"
