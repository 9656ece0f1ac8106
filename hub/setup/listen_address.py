"""Where a hub listens, where members find it, and how they know it. Beyond loopback there is always TLS."""

import socket
from pathlib import Path

import psutil
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.nats.tls import BY_AUTHORITY
from squadbus.hub.folder import HubFolder, Settings
from squadbus.identity.addresses import is_loopback, is_wildcard, join_address, reachable_address, split_address


def with_address(
    folder: HubFolder,
    settings: Settings,
    listen: str | None = None,
    advertise: str | None = None,
    own_tls: tuple[Path, Path] | None = None,
) -> Settings:
    """The settings with these changes. An advertised address is kept until the hub listens elsewhere."""
    if listen is None and advertise is None and own_tls is None:
        return settings
    if settings.redis is not None:
        raise Refused("external_servers", "This hub's servers run elsewhere. Use `squadbus hub configure`.")
    host, port = split_address(listen or settings.listen)
    listen = join_address(host, port or _bind(host, 0))
    if advertise is not None:
        advertise = reachable_address(advertise)
    elif listen == settings.listen:
        advertise = settings.advertise
    if advertise is None and is_wildcard(host):
        advertise = join_address(_only_outside_address(), split_address(listen)[1])
    files = (str(own_tls[0].absolute()), str(own_tls[1].absolute())) if own_tls else settings.tls_files
    settings = replace(settings, listen=listen, advertise=advertise, tls_files=files)
    return replace(settings, tls_pin=tls_pin_for(folder, settings))


def hosts_of(*addresses: str) -> list[str]:
    return [split_address(address)[0] for several in addresses for address in several.split(",")]


def is_free(address: str) -> bool:
    try:
        _bind(*split_address(address))
    except OSError:
        return False
    return True


def tls_pin_for(folder: HubFolder, settings: Settings) -> str | None:
    if settings.tls_files is not None:
        from squadbus.hub.setup.tls import check_own

        check_own(*settings.tls_files)
        return BY_AUTHORITY + hosts_of(settings.address)[0]
    if settings.tls_pin is None and all(map(is_loopback, hosts_of(settings.listen, settings.address))):
        return None
    return folder.server_key("nats", settings.tls_generation).pin


def _bind(host: str, port: int) -> int:
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        return int(server.getsockname()[1])


def _only_outside_address() -> str:
    addresses = (address for interface in psutil.net_if_addrs().values() for address in interface)
    hosts = sorted({one.address for one in addresses if one.family == socket.AF_INET and not is_loopback(one.address)})
    if len(hosts) != 1:
        raise Refused(
            "advertise_needed",
            "Say where members reach this machine, with --advertise HOST:PORT. "
            f"Its addresses are: {', '.join(hosts) or 'loopback only'}.",
        )
    return hosts[0]
