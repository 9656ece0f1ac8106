"""Network addresses, as people type them."""

import ipaddress
import re

from squadbus.base.errors import Refused

DEFAULT_PORT = 4733
_HOST_NAME = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?")


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.strip().lower().rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    if not ((as_ip(host) or _HOST_NAME.fullmatch(host)) and re.fullmatch("[0-9]{1,5}", port) and int(port) < 65_536):
        raise Refused("bad_address", f"{address[:300]!r} is not HOST:PORT. Try 127.0.0.1:{DEFAULT_PORT}.")
    return host, int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def reachable_address(typed: str) -> str:
    """An address that somebody is to connect to; or several, with commas between."""
    parts = [split_address(address) for address in typed.split(",")]
    if any(is_wildcard(host) or not port for host, port in parts):
        raise Refused("bad_address", f"Nobody can connect to {typed}. Give a host's own name or address, and a port.")
    return ",".join(join_address(*part) for part in parts)


def as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return ip.is_loopback if (ip := as_ip(host)) else host == "localhost"


def is_wildcard(host: str) -> bool:
    return bool((ip := as_ip(host)) and ip.is_unspecified)
