"""Ed25519 keys. Every signature covers a domain prefix, so that one kind cannot pass for another."""

import base64
import hashlib
import os

from nacl import bindings
from nacl.exceptions import CryptoError


def to_text(raw: bytes) -> str:
    """Unpadded base64url: how keys and signatures are written everywhere."""
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


def from_text(text: str | bytes) -> bytes:
    padded = (text.encode() if isinstance(text, str) else text) + b"=="
    return base64.urlsafe_b64decode(padded)


def fingerprint(text: str, length: int = 16) -> str:
    """A short, lower-case digest that is safe in a subject or a file name."""
    return base64.b32encode(hashlib.sha256(text.encode()).digest())[:length].decode().lower()


def random_token() -> str:
    return base64.b32encode(os.urandom(10)).decode().lower()


class SecretKey:
    def __init__(self, seed: bytes | None = None) -> None:
        self.seed = os.urandom(32) if seed is None else seed
        self.public_bytes, self._expanded = bindings.crypto_sign_seed_keypair(self.seed)
        self.public = to_text(self.public_bytes)

    def __repr__(self) -> str:
        return f"SecretKey(public={self.public})"

    def sign(self, domain: bytes, message: bytes) -> bytes:
        return bindings.crypto_sign(domain + message, self._expanded)[:64]

    def derive(self, purpose: str) -> "SecretKey":
        """An unrelated key that the holder of this one can always make again."""
        return SecretKey(hashlib.blake2b(purpose.encode(), key=self.seed, digest_size=32).digest())


def is_signed(public: bytes, domain: bytes, message: bytes, signature: bytes) -> bool:
    if len(public) != 32 or len(signature) != 64:
        return False
    try:
        bindings.crypto_sign_open(signature + domain + message, public)
    except CryptoError:
        return False
    return True
