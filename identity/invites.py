"""Invite codes, and the exchange that turns one into a member's device."""

import zlib
from typing import Annotated, Any

import msgspec

from squadbus.identity.errors import Refused
from squadbus.identity.keys import SecretKey, fingerprint, from_text, is_signed, to_text
from squadbus.identity.logins import Login, unsigned_jwt, user_claims

JOIN_SUBJECT = "join"
_PREFIX = "sqb1"
_JOIN_DOMAIN = b"squadbus join 1\n"

Key = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
PublicKey = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{43}\Z")]


class Invite(msgspec.Struct, array_like=True):
    """The secret is made on the inviter's machine: the hub and its ledger see only public halves."""

    address: str
    tls_pin: str | None
    root: Key
    secret: Key
    expires: int  # seconds since 1970
    lobby: Key
    lobby_signature: bytes  # the rest of the lobby's JWT can be worked out, which keeps the code short

    @property
    def key(self) -> SecretKey:
        return SecretKey(self.secret)

    @property
    def login(self) -> Login:
        key = self.key.derive("login")
        claims = lobby_claims(self.lobby, key.public, self.expires)
        return Login(f"{unsigned_jwt(claims)}.{to_text(self.lobby_signature)}", key)

    @property
    def code(self) -> str:
        packed = msgspec.msgpack.encode(self)
        return _PREFIX + to_text(packed + zlib.crc32(packed).to_bytes(4))

    @classmethod
    def parse(cls, code: str) -> "Invite":
        # Mail and chat programs wrap long words, and people copy the quotes around them.
        code = "".join(code.split()).strip("'\"`")
        try:
            raw = from_text(code.removeprefix(_PREFIX))
            if code.startswith(_PREFIX) and zlib.crc32(raw[:-4]).to_bytes(4) == raw[-4:]:
                return msgspec.msgpack.decode(raw[:-4], type=cls)
        except (ValueError, RecursionError):
            pass
        raise Refused("bad_invite", f"That is not a whole invite code. Copy all of it, from '{_PREFIX}' to the end.")


def lobby_inbox(login: str) -> str:
    return f"_INBOX.{fingerprint(login)}"


def lobby_claims(lobby: bytes, login: str, expires: int) -> dict[str, Any]:
    """An invitee may ask to join and hear its own answer, and nothing else."""
    permissions = {"pub": {"allow": [JOIN_SUBJECT]}, "sub": {"allow": [f"{lobby_inbox(login)}.>"]}}
    return {**user_claims(lobby, from_text(login), **permissions), "exp": expires}


class DeviceKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    device: PublicKey
    person: PublicKey
    login: PublicKey


class JoinRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    invite: PublicKey
    keys: DeviceKeys
    proof: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{86}\Z")]

    @classmethod
    def signed(cls, invite: SecretKey, keys: DeviceKeys) -> "JoinRequest":
        return cls(invite.public, keys, to_text(invite.sign(_JOIN_DOMAIN, msgspec.json.encode(keys))))

    def is_proven(self) -> bool:
        return is_signed(from_text(self.invite), _JOIN_DOMAIN, msgspec.json.encode(self.keys), from_text(self.proof))


class Welcome(msgspec.Struct, frozen=True):
    """The hub's answer to a join. Both chains lead to the root key that the invite pinned."""

    device_chain: str
    person_chain: str
    login_jwt: str


class JoinAnswer(msgspec.Struct, frozen=True, omit_defaults=True):
    welcome: Welcome | None = None
    code: str = ""
    message: str = ""
