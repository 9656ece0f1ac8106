"""How devices get in and out."""

from typing import Annotated

from msgspec import Meta

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Label, Model
from squadbus.identity.invites import PublicKey
from squadbus.identity.keys import fingerprint


class LobbyPass(Model, frozen=True):
    address: str
    tls_pin: str | None
    lobby: bytes
    signature: bytes


class GetLobbyPass(Action[LobbyPass], frozen=True, tag="lobby_pass"):
    """Get the address and login with which your invitee can reach the hub."""

    invitation: PublicKey
    login: PublicKey


class Device(Model, frozen=True, omit_defaults=False):
    id: str
    member: str
    invited_by: str
    revoked_at: int | None


def device_id(member_id: str, device_key: str) -> str:
    return fingerprint(f"{member_id} {device_key}", 12)


class ListDevices(Action[list[Device]], frozen=True, tag="devices"):
    """List your devices; for an operator, everybody's."""


class RevokeDevice(Action[Device], frozen=True, tag="revoke_device"):
    """Shut out one device and its agents' keys. Its member keeps its name, mail and other devices."""

    id: Annotated[Label, Meta(description="The device's id, from `squadbus keys list`")]
