"""Making a new squad, and changing where an existing one listens."""

import getpass
import ipaddress
import socket

from msgspec.structs import replace

from squadbus.hub.folder import HubFolder, Settings
from squadbus.identity.certificates import certificate
from squadbus.identity.errors import Refused
from squadbus.identity.home import Home, Profile
from squadbus.identity.keyfiles import load_or_create_key, save_key
from squadbus.identity.keys import SecretKey, fingerprint
from squadbus.identity.names import clean_name, member_name, name_from

DEFAULT_PORT = 4733


def prepare(
    home: Home,
    squad: str | None = None,
    member: str | None = None,
    listen: str | None = None,
    passphrase: str | None = None,
) -> HubFolder:
    """Founds the squad on first use. Afterwards it remembers its settings, and only `listen` may change."""
    folder = HubFolder(home.hub)
    if not folder.exists:
        if home.has_joined:
            raise Refused(
                "already_joined",
                f"{home.path} has joined a squad that runs elsewhere. Set SQUADBUS_HOME to a new folder for a hub.",
            )
        _found(home, folder, squad or "squad", member or name_from(getpass.getuser(), "operator"), listen, passphrase)
    settings = folder.settings
    for option, given, kept in (("squad", squad, settings.squad), ("member", member, settings.founder)):
        if given is not None and clean_name(given) != kept:
            raise Refused("already_founded", f"This home's {option} is {kept}. Set SQUADBUS_HOME to start another.")
    if listen is not None and (address := _address(listen)) != settings.listen:
        folder.save_settings(settings := replace(settings, listen=address))
    if not home.has_joined:
        keys = settings.founder_keys
        welcome = folder.welcome(settings.founder, fingerprint(keys.device, 10), keys)
        home.save_profile(Profile(1, settings.listen, None, settings.root, welcome))
    elif home.profile.address != settings.listen:
        home.save_profile(replace(home.profile, address=settings.listen))
    return folder


def _found(home: Home, folder: HubFolder, squad: str, member: str, listen: str | None, passphrase: str | None) -> None:
    squad, member = clean_name(squad, "squad name"), member_name(member)
    default = f"127.0.0.1:{DEFAULT_PORT}"
    address = _address(listen or (default if is_free(default) else "127.0.0.1:0"))
    root = SecretKey()
    save_key(home.keys / "root.key", root, passphrase)
    keys = home.prepare_keys(passphrase)
    load_or_create_key(folder.nats_key)
    chain = certificate(root, "hub", squad, load_or_create_key(folder.signing_key).public)
    folder.save_settings(Settings(1, squad, address, root.public, chain, member, keys))


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 65_536):
        raise Refused("bad_address", f"{address!r} is not HOST:PORT. Try 127.0.0.1:{DEFAULT_PORT}.")
    return host.strip("[]"), int(port)


def is_free(address: str) -> bool:
    try:
        _bind(*split_address(address))
    except OSError:
        return False
    return True


def _bind(host: str, port: int) -> int:
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        return int(server.getsockname()[1])


def _address(listen: str) -> str:
    """Port 0 picks a free one."""
    host, port = split_address(listen)
    if not _is_loopback(host):
        raise Refused("tls_needed", f"{host} is not a loopback address, and this hub has no TLS.")
    return f"{f'[{host}]' if ':' in host else host}:{port or _bind(host, 0)}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
