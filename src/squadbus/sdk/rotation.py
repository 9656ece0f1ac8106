"""Replacing this device's keys. It joins again as a new device of the same member, and shuts the old one out."""

import os
import shutil

from msgspec.structs import replace

from squadbus.base.files import write_private
from squadbus.control.admission_actions import RevokeDevice, device_id
from squadbus.identity.home import Home
from squadbus.identity.invites import Invite
from squadbus.identity.keys import to_text
from squadbus.sdk.agent import connect
from squadbus.sdk.joining import join


def id_of(home: Home) -> str:
    return device_id(home.device.member_id, to_text(home.device.key))


async def rotate_keys(home: str | os.PathLike[str] | None = None, *, passphrase: str | None = None) -> str:
    """Returns the device's new id. If it is cut short at any point, doing it again finishes it.

    `passphrase` protects the new person key. Agents get new keys when they next connect.
    """
    old = Home(home)
    new = Home(old.path / "rotating")
    if not new.has_joined:
        shutil.rmtree(new.path, ignore_errors=True)
        async with connect(home=old.path, presence=False) as person:
            invite = Invite.parse((await person.invite(person.name, hours=1)).code)
        as_we_reach_it = replace(invite, address=old.profile.address, tls_pin=old.profile.tls_pin)
        await join(as_we_reach_it.code, home=new.path, passphrase=passphrase)
        new = Home(new.path)
    if old.profile != new.profile:
        async with connect(home=new.path, presence=False) as person:
            await person.do(RevokeDevice(id_of(old)))
        for key in new.keys.glob("*.key"):
            write_private(old.keys / key.name, key.read_bytes())
        shutil.rmtree(old.keys / "agents", ignore_errors=True)
        old.save_profile(new.profile)
    (new.path / "profile.json").unlink()
    shutil.rmtree(new.path)
    return id_of(old)
