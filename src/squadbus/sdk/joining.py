"""Redeeming an invite code, and following a hub that has moved or has new keys."""

import os
import time
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.nats.connection import Connection, Endpoint
from squadbus.bus.nats.requests import ask
from squadbus.bus.outbox import PATIENCE_SECONDS
from squadbus.identity.certificates import Signer, verify_chain
from squadbus.identity.home import Home, Profile
from squadbus.identity.invites import (
    JOIN_SUBJECT,
    RENEW_SUBJECT,
    DeviceKeys,
    HubLocation,
    Invite,
    JoinAnswer,
    JoinRequest,
    lobby_inbox,
)
from squadbus.identity.keys import to_text

T = TypeVar("T")


async def join(code: str, *, home: str | os.PathLike[str] | None = None, passphrase: str | None = None) -> Signer:
    """Makes this home a device of the member that the code names, and returns who that is."""
    invite, device = Invite.parse(code), Home(home)
    if device.has_joined:
        whose = f"{device.device.member} in {device.device.squad_name}"
        raise Refused(
            "already_joined", f"{device.path} is already a device of {whose}. Set SQUADBUS_HOME to a new folder."
        )
    keys = device.prepare_keys(passphrase)
    await _take_welcome(device, keys, invite, JOIN_SUBJECT, JoinRequest.signed(invite.key, keys))
    return device.device


async def follow(location: HubLocation, device: Home) -> None:
    """Points a device at its hub's new address. If the hub has new keys, the device gets new certificates from it."""
    if not location.is_from(device.profile.root):
        raise Refused(
            "wrong_hub", "That code is not signed by the present keys of this squad's hub. Ask for a new one."
        )
    if location.lobby is None or location.root == device.profile.root:
        device.save_profile(replace(device.profile, address=location.address, tls_pin=location.tls_pin))
    else:
        keys = device.public_keys
        await _take_welcome(device, keys, location.lobby, RENEW_SUBJECT, keys)


async def _take_welcome(device: Home, keys: DeviceKeys, invite: Invite, subject: str, request: object) -> None:
    answer = await ask_in_lobby(invite, subject, request, JoinAnswer)
    if (welcome := answer.welcome) is None:
        raise Refused(answer.code, answer.message)
    for chain, public in ((welcome.device_chain, keys.device), (welcome.person_chain, keys.person)):
        signer = verify_chain(chain, invite.root)
        if to_text(signer.key) != public or signer.retired_at is not None:
            raise Refused("wrong_hub", "The hub certified other keys than ours. Ask for a new invite.")
    device.save_profile(Profile(1, invite.address, invite.tls_pin, invite.root, welcome))


async def ask_in_lobby(invite: Invite, subject: str, request: object, answer_type: type[T]) -> T:
    endpoint = Endpoint(invite.address, invite.login, invite.tls_pin)
    try:
        async with Connection(endpoint, inbox=lobby_inbox(endpoint.login.key.public)) as lobby:
            return await lobby.patiently(partial(ask, lobby, subject, request, answer_type), PATIENCE_SECONDS)
    except msgspec.DecodeError as error:
        raise Refused("wrong_hub", f"The hub's answer cannot be read ({error}). Upgrade squadbus on both.") from None
    except Refused:
        if time.time() >= invite.expires:
            raise Refused("invite_expired", "That invite has expired. Ask for a new one.") from None
        raise
