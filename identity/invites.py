"""Invite codes, and the exchange that turns one into a member's device."""

import zlib
from typing import Annotated, Any, ClassVar, Self

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.identity.certificates import verify_hub
from squadbus.identity.keys import SecretKey, fingerprint, from_text, is_signed, to_text
from squadbus.identity.logins import Login, unsigned_jwt, user_claims
from squadbus.identity.roots import MAX_ROTATIONS, Root, succeeds

JOIN_SUBJECT = "join"
LINK_SUBJECT = "join-squad"
RENEW_SUBJECT = "renew"
LOBBY_SUBJECTS = [JOIN_SUBJECT, LINK_SUBJECT, RENEW_SUBJECT]
_PLACE_DOMAIN = b"squadbus place 1\n"

Key = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
PublicKey = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{43}\Z")]
Signature = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{86}\Z")]


class Code(msgspec.Struct, array_like=True):
    """One word that people pass to each other."""

    prefix: ClassVar[str]
    usage: ClassVar[str]

    @property
    def code(self) -> str:
        packed = msgspec.msgpack.encode(self)
        return self.prefix + to_text(packed + zlib.crc32(packed).to_bytes(4))

    @classmethod
    def parse(cls, code: str) -> Self:
        # Mail and chat programs wrap long words, and people copy the quotes around them.
        code = "".join(code.split()).strip("'\"`\ufeff\u2018\u2019\u201c\u201d")
        for other in (Invite, LinkInvite, HubLocation):
            if other is not cls and code.startswith(other.prefix):
                raise Refused("bad_invite", f"That code is for `squadbus {other.usage} CODE`.")
        try:
            raw = from_text(code.removeprefix(cls.prefix))
            if code.startswith(cls.prefix) and zlib.crc32(raw[:-4]).to_bytes(4) == raw[-4:]:
                return msgspec.msgpack.decode(raw[:-4], type=cls)
        except (ValueError, RecursionError):
            pass
        raise Refused("bad_invite", f"That is not a whole code. Copy all of it, from '{cls.prefix}' to the end.")


class Invite(Code):
    """The secret is made on the inviter's machine: the hub and its ledger see only public halves."""

    prefix: ClassVar[str] = "sqb1"
    usage: ClassVar[str] = "join"

    address: str
    tls_pin: str | None
    root: Root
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


class LinkInvite(Invite):
    prefix: ClassVar[str] = "sql1"
    usage: ClassVar[str] = "link accept"

    squad: str  # the inviter's name


class HubLocation(Code):
    """Where a hub is now and which keys it has, in its own signed word. Whoever knew the squad's key can check it."""

    prefix: ClassVar[str] = "sqp1"
    usage: ClassVar[str] = "hub follow"

    address: str
    tls_pin: str | None
    root: Root
    handovers: tuple[bytes, ...]
    lobby: Invite | None  # after a rotation, the way to new certificates and logins. It admits nobody
    chain: str
    signature: bytes = b""

    def signed(self, hub: SecretKey) -> "HubLocation":
        return replace(self, signature=hub.sign(_PLACE_DOMAIN, self._said))

    def is_from(self, root: str) -> bool:
        """Never for keys that `root` shows to be retired, so a thief of those cannot lead anybody back."""
        try:
            signer = verify_hub(self.chain, self.root)
        except Refused:
            return False
        same_squad = succeeds(self.root, root, self.handovers)
        return same_squad and is_signed(signer.key, _PLACE_DOMAIN, self._said, self.signature)

    @property
    def _said(self) -> bytes:
        return msgspec.msgpack.encode(replace(self, signature=b""))


def lobby_inbox(login: str) -> str:
    return f"_INBOX.{fingerprint(login)}"


def lobby_claims(lobby: bytes, login: str, expires: int) -> dict[str, Any]:
    """An invitee may ask to join and hear its own answer, and nothing else."""
    permissions = {"pub": {"allow": LOBBY_SUBJECTS}, "sub": {"allow": [f"{lobby_inbox(login)}.>"]}}
    return {**user_claims(lobby, from_text(login), **permissions), "exp": expires}


class DeviceKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    device: PublicKey
    person: PublicKey
    login: PublicKey


class SquadKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    root: Root
    chain: Annotated[str, msgspec.Meta(max_length=1000)]  # the hub's, which names the squad
    login: PublicKey
    handovers: Annotated[tuple[bytes, ...], msgspec.Meta(max_length=MAX_ROTATIONS)] = ()


class _Redeeming(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Keys, signed for by an invite's secret."""

    domain: ClassVar[bytes]

    invite: PublicKey
    keys: DeviceKeys | SquadKeys
    proof: Signature

    @classmethod
    def signed(cls, invite: SecretKey, keys: DeviceKeys | SquadKeys) -> Self:
        return cls(invite.public, keys, to_text(invite.sign(cls.domain, msgspec.json.encode(keys))))

    def is_proven(self) -> bool:
        return is_signed(from_text(self.invite), self.domain, msgspec.json.encode(self.keys), from_text(self.proof))


class JoinRequest(_Redeeming, frozen=True):
    domain: ClassVar[bytes] = b"squadbus join 1\n"

    keys: DeviceKeys


class LinkRequest(_Redeeming, frozen=True):
    domain: ClassVar[bytes] = b"squadbus link 1\n"

    keys: SquadKeys


class Welcome(msgspec.Struct, frozen=True):
    """The hub's answer to a join. Both chains lead to the root key that the invite pinned. None of it is secret."""

    device_chain: str
    person_chain: str
    login_jwt: str


class JoinAnswer(msgspec.Struct, frozen=True, omit_defaults=True):
    welcome: Welcome | None = None
    code: str = ""
    message: str = ""


class LinkAnswer(msgspec.Struct, frozen=True, omit_defaults=True):
    chain: str = ""  # the inviting hub's
    login_jwt: str = ""
    handovers: tuple[bytes, ...] = ()
    code: str = ""
    message: str = ""
