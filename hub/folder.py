"""A hub's folder: its settings, its online keys and its data."""

import socket
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from squadbus.base.files import read_json, write_json
from squadbus.bus.nats.transport import Endpoint
from squadbus.hub.setup.accounts import Accounts
from squadbus.identity.addresses import is_wildcard, join_address, split_address
from squadbus.identity.certificates import Credential
from squadbus.identity.invites import DeviceKeys, HubLocation, Invite, Welcome
from squadbus.identity.keyfiles import load_key
from squadbus.identity.keys import SecretKey, fingerprint, from_text, to_text
from squadbus.identity.roots import Root

if TYPE_CHECKING:
    from squadbus.hub.setup.tls import ServerKey

_RENEWAL_SECONDS = 30 * 86_400


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    squad: str
    listen: str  # with external servers, the NATS nodes, with commas between
    root: Root
    chain: str  # the hub key's certificate
    founder: str
    founder_keys: DeviceKeys
    handovers: tuple[bytes, ...] = ()  # each retired root key's signature for the next
    advertise: str | None = None
    tls_pin: str | None = None
    tls_generation: int = 1  # rises when the TLS key is rotated
    tls_files: tuple[str, str] | None = None  # an operator's own certificate and key
    redis: str | None = None  # its address, if the servers are external: then `up` runs neither
    standby: bool = False  # this folder is a copy, with no member's device beside it

    @property
    def address(self) -> str:
        """Where members connect."""
        return self.advertise or self.listen

    @property
    def node_names(self) -> list[str]:
        """Of external NATS servers, and of their folders."""
        return [f"nats-{number}" for number, _ in enumerate(self.listen.split(","), 1)]

    @property
    def local_address(self) -> str:
        """Where the hub's own processes connect."""
        if self.redis is not None:
            return self.listen
        host, port = split_address(self.listen)
        return join_address("::1" if ":" in host else "127.0.0.1", port) if is_wildcard(host) else self.listen


class HubFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_path = path / "settings.json"
        self.signing_key = path / "hub.key"
        self.nats_key = path / "nats.key"
        self.redis_certificate = path / "redis.crt"
        self.lock = path / "lock"
        self.processes = path / "processes.json"
        self.known_streams = path / "streams.json"
        self.logs = path / "logs"
        self.indexes = path / "indexes"  # everything here can be deleted, and is rebuilt from the streams

    @property
    def exists(self) -> bool:
        return self.settings_path.exists()

    @property
    def rotating(self) -> "HubFolder":
        """Where new keys wait until they are all made."""
        return HubFolder(self.path / "rotating")

    @cached_property
    def instance(self) -> str:
        """Tells this folder's processes from a standby's. One of each runs per folder, so it outlives a restart."""
        return fingerprint(f"{self.path.stat().st_ino} {socket.gethostname()} {self.path}")

    @cached_property
    def settings(self) -> Settings:
        return read_json(self.settings_path, Settings)

    def save_settings(self, settings: Settings) -> None:
        write_json(self.settings_path, settings)
        self.settings = settings

    @cached_property
    def credential(self) -> Credential:
        return Credential.of(load_key(self.signing_key), self.settings.chain, self.settings.root)

    @cached_property
    def accounts(self) -> Accounts:
        return Accounts(load_key(self.nats_key))

    def server_key(self, server: Literal["nats", "redis"], generation: int) -> "ServerKey":
        from squadbus.hub.setup.tls import ServerKey

        return ServerKey(load_key(self.nats_key).derive(f"tls {server} {generation}"))

    @property
    def redis_password(self) -> str:
        return to_text(load_key(self.nats_key).derive("redis password").seed)

    @property
    def redis_url(self) -> str:
        """Paths are relative to this folder, since a socket's path must be short."""
        if (address := self.settings.redis) is None:
            return "unix://?path=redis.sock"
        return f"rediss://:{self.redis_password}@{address}?ssl_ca_certs={self.redis_certificate.name}"

    def endpoint(self, account: Literal["hub", "system"] = "hub") -> Endpoint:
        return Endpoint(self.settings.local_address, self.accounts.service_login(account), self.settings.tls_pin)

    def location(self) -> HubLocation:
        settings, lobby = self.settings, None
        where = settings.address, settings.tls_pin, settings.root
        if settings.handovers:
            secret, expires = SecretKey(), int(time.time()) + _RENEWAL_SECONDS
            lobby = Invite(
                *where, secret.seed, expires, *self.accounts.lobby_pass(secret.derive("login").public, expires)
            )
        return HubLocation(*where, settings.handovers, lobby, settings.chain).signed(self.credential.key)

    def welcome(self, member: str, member_id: str, keys: DeviceKeys) -> Welcome:
        return Welcome(
            device_chain=self.credential.certify("device", f"{member}.{member_id}", keys.device),
            person_chain=self.credential.certify("person", f"{member}.{member_id}", keys.person),
            login_jwt=self.accounts.member_login(member_id, from_text(keys.login)),
        )
