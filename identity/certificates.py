"""Certificate chains: root > hub > (person | device > agent).

A chain travels in every frame, so a reader needs nothing but the squad's root public key.
A certificate is `role:name:public key:signature`, and a chain is its certificates joined by spaces.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, cast

from squadbus.identity.errors import Refused
from squadbus.identity.keys import SecretKey, fingerprint, from_text, is_signed, to_text
from squadbus.identity.names import HUB, NAME_PATTERN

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

    squad: str  # the root key's fingerprint
    squad_name: str
    role: Role
    member: str
    member_id: str
    agent: str | None
    address: str
    key: bytes
    key_ids: tuple[str, ...]  # every key in the chain, this one last: revoking any of them revokes it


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
    issuer_key = issuer.key if issuer else from_text(root)
    if not is_signed(issuer_key, DOMAIN, parts["signed"].encode(), from_text(parts["signature"])):
        raise Refused("forged", "The certificate chain does not lead to this squad's root key.")

    key, key_id = from_text(parts["key"]), fingerprint(parts["key"])
    if issuer is None:
        return Signer(fingerprint(root), name, "hub", HUB, HUB, None, HUB, key, (key_id,))
    agent = None if names_member else name
    member, member_id = (name, member_id) if names_member else (issuer.member, issuer.member_id)
    address = member if agent is None else f"{member}/{agent}"
    key_ids = (*issuer.key_ids, key_id)
    return Signer(issuer.squad, issuer.squad_name, cast(Role, role), member, member_id, agent, address, key, key_ids)
