"""A hub's folder: its settings, its online keys and its data."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.bus.connection import Endpoint
from squadbus.hub.accounts import Accounts
from squadbus.identity.certificates import Credential
from squadbus.identity.files import read_json, write_json
from squadbus.identity.invites import DeviceKeys, Welcome
from squadbus.identity.keyfiles import load_key
from squadbus.identity.keys import from_text


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    squad: str
    listen: str
    root: str
    chain: str  # the hub key's certificate
    founder: str
    founder_keys: DeviceKeys


class HubFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_path = path / "settings.json"
        self.signing_key = path / "hub.key"
        self.nats_key = path / "nats.key"
        self.lock = path / "lock"
        self.processes = path / "processes.json"
        self.logs = path / "logs"
        self.indexes = path / "indexes"  # everything here can be deleted, and is rebuilt from the streams

    @property
    def exists(self) -> bool:
        return self.settings_path.exists()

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

    @property
    def redis_url(self) -> str:
        """A socket in this private folder. The path is relative, since a socket's path must be short."""
        return "unix://?path=redis.sock"

    def endpoint(self, account: Literal["hub", "system"] = "hub") -> Endpoint:
        return Endpoint(self.settings.listen, self.accounts.service_login(account))

    def welcome(self, member: str, member_id: str, keys: DeviceKeys) -> Welcome:
        return Welcome(
            device_chain=self.credential.certify("device", f"{member}.{member_id}", keys.device),
            person_chain=self.credential.certify("person", f"{member}.{member_id}", keys.person),
            login_jwt=self.accounts.member_login(member_id, from_text(keys.login)),
        )
