"""Redeeming an invite code."""

import os
import time
from typing import TypeVar

import msgspec

from squadbus.bus.connection import Connection, Endpoint
from squadbus.bus.outbox import PATIENCE_SECONDS
from squadbus.identity.certificates import Signer, verify_chain
from squadbus.identity.errors import Refused, Unreachable
from squadbus.identity.home import Home, Profile
from squadbus.identity.invites import JOIN_SUBJECT, Invite, JoinAnswer, JoinRequest, lobby_inbox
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
    keys, root = device.prepare_keys(passphrase), to_text(invite.root)
    answer = await ask_in_lobby(
        invite, JOIN_SUBJECT, msgspec.json.encode(JoinRequest.signed(invite.key, keys)), JoinAnswer
    )
    if (welcome := answer.welcome) is None:
        raise Refused(answer.code, answer.message)
    for chain, public in ((welcome.device_chain, keys.device), (welcome.person_chain, keys.person)):
        if to_text(verify_chain(chain, root).key) != public:
            raise Refused("wrong_hub", "The hub certified other keys than ours. Ask for a new invite.")
    device.save_profile(Profile(1, invite.address, invite.tls_pin, root, welcome))
    return device.device


async def ask_in_lobby(invite: Invite, subject: str, request: bytes, answer_type: type[T]) -> T:
    endpoint, deadline = Endpoint(invite.address, invite.login, invite.tls_pin), time.monotonic() + PATIENCE_SECONDS
    try:
        async with Connection(endpoint, inbox=lobby_inbox(endpoint.login.key.public)) as lobby:
            while True:
                try:
                    answer = await lobby.request(subject, request)
                    return msgspec.json.decode(answer.data, type=answer_type)
                except Unreachable:
                    if time.monotonic() > deadline:
                        raise
                    await lobby.before_retry()
    except msgspec.DecodeError as error:
        raise Refused("wrong_hub", f"The hub's answer cannot be read ({error}). Upgrade squadbus on both.") from None
    except Refused:
        if time.time() >= invite.expires:
            raise Refused("invite_expired", "That invite has expired. Ask for a new one.") from None
        raise
