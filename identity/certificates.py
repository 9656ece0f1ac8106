"""Certificate chains: root > hub > (person | device > agent).

A chain travels in every frame, so a reader needs nothing but the squad's public key.
A certificate is `role:name:public key:signature`, and a chain is its certificates joined by spaces.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, cast

from squadbus.base.errors import Refused
from squadbus.identity.keys import SecretKey, fingerprint, from_text, is_signed, to_text
from squadbus.identity.names import HUB, NAME_PATTERN
from squadbus.identity.roots import root_keys, squad_id

Role = Literal["hub", "person", "device", "agent"]

DOMAIN = b"squadbus certificate 1\n"
_ISSUED_BY = {"hub": "root", "person": "hub", "device": "hub", "agent": "device"}
_CERTIFICATE = re.compile(
    rf"(?P<signed>(?P<role>[a-z]+):(?P<name>{NAME_PATTERN})(?:\.(?P<id>[a-z2-7]{{10}}))?:(?P<key>[\w-]{{43}}))"
    r":(?P<signature>[\w-]{86})",
    re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Signer:
    """What a verified chain says of the key at its end."""

    squad: str  # its id
    squad_name: str
    role: Role
    member: str
    member_id: str
    agent: str | None
    address: str
    key: bytes
    key_ids: tuple[str, ...]  # every key in the chain, this one last: revoking any of them revokes it
    retired_at: int | None = None  # when the root key that the chain leads to was replaced


@dataclass(frozen=True, slots=True)
class Credential:
    """A secret key, and the chain that says whose it is."""

    key: SecretKey
    chain: str
    signer: Signer

    @classmethod
    def of(cls, key: SecretKey, chain: str, root: str) -> "Credential":
        return cls(key, chain, verify_chain(chain, root))

    def certify(self, role: Role, name: str, public: str) -> str:
        """The chain of a key one step below this one."""
        return f"{self.chain} {certificate(self.key, role, name, public)}"


def certificate(issuer: SecretKey, role: Role, name: str, public: str) -> str:
    """`name` is the squad's for a hub, `member.id` for a person or device, and the agent's own for an agent."""
    signed = f"{role}:{name}:{public}"
    return f"{signed}:{to_text(issuer.sign(DOMAIN, signed.encode()))}"


def verify_hub(chain: str, root: str) -> Signer:
    """The chain must be a hub's, under the root's present key."""
    signer = verify_chain(chain, root)
    if signer.role != "hub" or signer.retired_at is not None:
        raise Refused("forged", "The certificate is not that of the squad's present hub.")
    return signer


@lru_cache(maxsize=16_384)
def verify_chain(chain: str, root: str) -> Signer:
    above, _, last = chain.rpartition(" ")
    parts = _CERTIFICATE.fullmatch(last)
    if parts is None or above.count(" ") > 1:
        raise Refused("forged", "The certificate chain is malformed.")
    issuer = verify_chain(above, root) if above else None
    role, name, member_id = parts["role"], parts["name"], parts["id"]
    names_member = role in ("person", "device")
    if _ISSUED_BY.get(role) != (issuer.role if issuer else "root") or names_member != bool(member_id):
        raise Refused("forged", "A certificate was issued by a key that may not issue it.")
    issuers = {issuer.key: issuer.retired_at} if issuer else {from_text(key): at for key, at in root_keys(root).items()}
    signed, signature = parts["signed"].encode(), from_text(parts["signature"])
    if (issuer_key := next((key for key in issuers if is_signed(key, DOMAIN, signed, signature)), None)) is None:
        raise Refused("forged", "The certificate chain does not lead to this squad's root key.")

    key, key_id = from_text(parts["key"]), fingerprint(parts["key"])
    if issuer is None:
        return Signer(squad_id(root), name, "hub", HUB, HUB, None, HUB, key, (key_id,), issuers[issuer_key])
    agent = None if names_member else name
    member, member_id = (name, member_id) if names_member else (issuer.member, issuer.member_id)
    address = member if agent is None else f"{member}/{agent}"
    return replace(
        issuer,
        role=cast(Role, role),
        member=member,
        member_id=member_id,
        agent=agent,
        address=address,
        key=key,
        key_ids=(*issuer.key_ids, key_id),
    )
