"""Making a new squad, and changing where an existing one listens."""

import getpass
from contextlib import AbstractContextManager
from pathlib import Path

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.files import locked
from squadbus.hub.folder import HubFolder, Settings
from squadbus.hub.setup.listen_address import is_free, with_address
from squadbus.hub.setup.rekeying import finish_rotation
from squadbus.identity.addresses import DEFAULT_PORT
from squadbus.identity.certificates import certificate
from squadbus.identity.home import Home, Profile
from squadbus.identity.keyfiles import load_or_create_key, save_key
from squadbus.identity.keys import SecretKey, fingerprint
from squadbus.identity.names import clean_name, member_name, name_from

_ANOTHER = "`squadbus up --squad NAME` starts another (unset SQUADBUS_HOME first, if it is set)."


def one_start_at_a_time(home: Home) -> AbstractContextManager[None]:
    """Hold it from the first look at the home until its hub runs, or two starts would mix their keys and ports."""
    return locked(home.path / "starting.lock")


def prepare(
    home: Home,
    squad: str | None = None,
    member: str | None = None,
    listen: str | None = None,
    passphrase: str | None = None,
    *,
    advertise: str | None = None,
    own_tls: tuple[Path, Path] | None = None,
) -> HubFolder:
    """Founds the squad on first use. Afterwards it remembers its settings, and only its place may change."""
    finish_rotation(home)
    folder = HubFolder(home.hub)
    if folder.exists:
        settings = folder.settings
    elif home.has_joined:
        raise Refused(
            "already_joined",
            f"{home.path} has joined a squad that runs elsewhere. {_ANOTHER}",
        )
    else:
        settings = _found(home, folder, squad, member, passphrase)
        listen = listen or (settings.listen if is_free(settings.listen) else "127.0.0.1:0")
    for option, given, kept in (("squad", squad, settings.squad), ("member", member, settings.founder)):
        if given is not None and clean_name(given) != kept:
            raise Refused("already_founded", f"This home's {option} is {kept}. {_ANOTHER}")
    settings = with_address(folder, settings, listen, advertise, own_tls)
    if not folder.exists or settings != folder.settings:
        folder.save_settings(settings)
    point_home_at_hub(home, folder)
    return folder


def point_home_at_hub(home: Home, folder: HubFolder) -> None:
    settings = folder.settings
    if settings.standby:
        return
    if not home.has_joined:
        keys = settings.founder_keys
        welcome = folder.welcome(settings.founder, fingerprint(keys.device, 10), keys)
        home.save_profile(Profile(1, settings.local_address, settings.tls_pin, settings.root, welcome))
        return
    profile = replace(home.profile, address=settings.local_address, tls_pin=settings.tls_pin, root=settings.root)
    if profile.root != home.profile.root:
        profile = replace(profile, welcome=folder.welcome(home.device.member, home.device.member_id, home.public_keys))
    if profile != home.profile:
        home.save_profile(profile)


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


def _found(home: Home, folder: HubFolder, squad: str | None, member: str | None, passphrase: str | None) -> Settings:
    member = member_name(member or name_from(_login_name(), "operator"))
    # A squad's name is for ever, and two of one name cannot link, so the default is not the same for everybody.
    squad = clean_name(squad or f"{member[:24]}-squad", "squad name")
    root = SecretKey()
    save_key(home.root_key, root, passphrase)
    (home.keys / "person.key").unlink(missing_ok=True)  # a start that was refused may have had another passphrase
    keys = home.prepare_keys(passphrase)
    load_or_create_key(folder.nats_key)
    chain = certificate(root, "hub", squad, load_or_create_key(folder.signing_key).public)
    return Settings(1, squad, f"127.0.0.1:{DEFAULT_PORT}", root.public, chain, member, keys)
