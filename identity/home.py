"""One device's folder: its keys, and the squad that it belongs to."""

import os
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.clock import until_next_tick
from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.identity.account import Account
from squadbus.identity.certificates import Credential, Signer, verify_chain
from squadbus.identity.invites import DeviceKeys, Welcome
from squadbus.identity.keyfiles import load_key, load_or_create_key, save_key
from squadbus.identity.keys import SecretKey, to_text
from squadbus.identity.logins import Login
from squadbus.identity.names import clean_name
from squadbus.identity.roots import Root

HOME_VARIABLE = "SQUADBUS_HOME"
LAUNCH_VARIABLE = "SQUADBUS_LAUNCH"  # Marks each process of an agent that squadbus launched.
PROFILE_CHECK_SECONDS = 2


class Profile(msgspec.Struct, frozen=True):
    version: Literal[1]
    address: str
    tls_pin: str | None
    root: Root
    welcome: Welcome


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get(HOME_VARIABLE) or Account().home_here()).expanduser().absolute()
        self.keys = self.path / "keys"
        self.root_key = self.keys / "root.key"  # only where the squad was founded
        self.hub = self.path / "hub"
        self._profile_path = self.path / "profile.json"

    @property
    def has_joined(self) -> bool:
        return self._profile_path.exists()

    @cached_property
    def profile(self) -> Profile:
        if not self.has_joined:
            advice = "Start one with `squadbus up`, run `squadbus join CODE`, or choose one with `squadbus squad`."
            raise Refused("no_squad", f"{self.path} belongs to no squad yet. {advice}")
        return read_json(self._profile_path, Profile)

    def locate_hub(self) -> tuple[str, str | None]:
        """The hub's address and pin as they are on disk now."""
        profile = read_json(self._profile_path, Profile)
        return profile.address, profile.tls_pin

    async def until_keys_change(self) -> None:
        """Returns once the certificates on disk are not those of `profile`, so that a service can connect anew."""
        import asyncio

        while read_json(self._profile_path, Profile).welcome == self.profile.welcome:
            await asyncio.sleep(until_next_tick(PROFILE_CHECK_SECONDS))

    def save_profile(self, profile: Profile) -> None:
        write_json(self._profile_path, profile)
        self.profile = profile

    @property
    def device(self) -> Signer:
        return verify_chain(self.profile.welcome.device_chain, self.profile.root)

    @property
    def public_keys(self) -> DeviceKeys:
        person = verify_chain(self.profile.welcome.person_chain, self.profile.root)
        return DeviceKeys(to_text(self.device.key), to_text(person.key), load_key(self.keys / "login.key").public)

    def prepare_keys(self, passphrase: str | None = None) -> DeviceKeys:
        """Keys are on disk before the hub hears of them, so a join that was cut short can be repeated."""
        save_key(self.keys / "person.key", SecretKey(), passphrase, replace=False)
        return DeviceKeys(
            device=load_or_create_key(self.keys / "device.key").public,
            person=load_key(self.keys / "person.key", passphrase).public,
            login=load_or_create_key(self.keys / "login.key").public,
        )

    def login(self) -> Login:
        return Login(self.profile.welcome.login_jwt, load_key(self.keys / "login.key"))

    def credential(self, agent: str | None) -> Credential:
        """The person's own key, or an agent's, which this device makes and certifies on first use."""
        root, welcome = self.profile.root, self.profile.welcome
        if agent is None:
            return Credential.of(load_key(self.keys / "person.key"), welcome.person_chain, root)
        name = clean_name(agent, "agent name")
        device = Credential.of(load_key(self.keys / "device.key"), welcome.device_chain, root)
        key = load_or_create_key(self.keys / "agents" / f"{name}.key")
        return Credential.of(key, device.certify("agent", name, key.public), root)
