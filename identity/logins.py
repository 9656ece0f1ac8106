"""NATS logins: nkeys and the JWTs that admit them. A login key never signs anything of ours."""

import base64
import binascii
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from squadbus.identity.keys import SecretKey, to_text

_PREFIXES = {"operator": 14 << 3, "account": 0, "user": 20 << 3}
_JWT_HEADER = to_text(b'{"typ":"JWT","alg":"ed25519-nkey"}')
UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


@dataclass(frozen=True)
class Login:
    jwt: str
    key: SecretKey

    def answer(self, nonce: str) -> bytes:
        return to_text(self.key.sign(b"", nonce.encode())).encode()


def nkey(kind: Literal["operator", "account", "user"], public: bytes) -> str:
    body = bytes([_PREFIXES[kind]]) + public
    return base64.b32encode(body + binascii.crc_hqx(body, 0).to_bytes(2, "little")).decode()


def unsigned_jwt(claims: dict[str, Any]) -> str:
    return f"{_JWT_HEADER}.{to_text(msgspec.json.encode(claims))}"


def sign_jwt(issuer: SecretKey, claims: dict[str, Any]) -> str:
    unsigned = unsigned_jwt(claims)
    return f"{unsigned}.{to_text(issuer.sign(b'', unsigned.encode()))}"


def user_claims(account: bytes, user: bytes, **permissions: Any) -> dict[str, Any]:
    """Issued at second 1, so that a revocation of the key always covers it, whatever the clocks say."""
    return {
        "iat": 1,
        "iss": nkey("account", account),
        "sub": nkey("user", user),
        "nats": {**UNLIMITED, **permissions, "type": "user", "version": 2},
    }
