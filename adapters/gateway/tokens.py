"""Bearer tokens. Each stands for one agent of this device, at one kind of gateway. Only its digest is kept."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.files import locked, read_json, write_json
from squadbus.bus.wire.frames import now_ms
from squadbus.identity.names import NAME_PATTERN, channel_name, clean_name

Protocol = Literal["a2a", "mcp"]

_SECRET = re.compile(rf"sqbt\.({NAME_PATTERN})\.[A-Za-z0-9_-]{{43}}")
_DAY_MS = 86_400_000
CONSENT_MINUTES = 60


class Token(msgspec.Struct, frozen=True):
    version: Literal[1]
    name: str
    protocol: Protocol
    digest: str
    created: int
    expires: int | None = None
    revoked: bool = False  # the file stays, to show that the name is a caller's and may be issued again
    capabilities: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()  # the only ones that its holder may read
    consent_until: int | None = None  # while it is set, the digest is that of a one-use code, which opens nothing else
    client: str | None = None  # the OAuth client that it was granted to

    @property
    def state(self) -> Literal["ok", "unclaimed", "revoked", "expired"]:
        if self.revoked:
            return "revoked"
        if any(end is not None and now_ms() >= end for end in (self.expires, self.consent_until)):
            return "expired"
        return "ok" if self.consent_until is None else "unclaimed"


class Tokens:
    """Every check reads the disk, so a running gateway follows what other processes add and revoke."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "gateway" / "tokens"

    def get(self, name: str) -> Token | None:
        try:
            return read_json(self._folder / f"{name}.json", Token)
        except FileNotFoundError:
            return None

    def all(self) -> list[Token]:
        return [read_json(path, Token) for path in sorted(self._folder.glob("*.json"))]

    def issue(
        self,
        name: str,
        protocol: Protocol,
        *,
        days: float | None = None,
        capabilities: Iterable[str] = (),
        channels: Iterable[str] = (),
        oauth: bool = False,
    ) -> str:
        """Gives the secret; or, with `oauth`, the code with which a person consents."""
        name, now = clean_name(name, "agent name"), now_ms()
        if (earlier := self.get(name)) and earlier.state == "ok":
            raise Refused("token_exists", f"{name} has a token. To replace it, revoke it first.")
        secret = _new_secret(name)
        expires = None if days is None else now + round(days * _DAY_MS)
        capabilities = tuple(clean_name(capability, "capability") for capability in capabilities)
        channels = tuple(f"#{channel_name(channel)}" for channel in channels)
        consent_until = now + CONSENT_MINUTES * 60_000 if oauth else None
        self._save(
            Token(1, name, protocol, _digest(secret), now, expires, False, capabilities, channels, consent_until)
        )
        return secret

    def revoke(self, name: str) -> Token:
        with locked(self._folder / "lock"):
            if (token := self.get(clean_name(name, "agent name"))) is None:
                raise Refused("unknown_token", f"{name} has no token. `squadbus gateway token list` shows them.")
            self._save(token := msgspec.structs.replace(token, revoked=True))
        return token

    def redeem(self, code: str, client: str) -> str | None:
        """Swaps a one-use code for its token's secret."""
        with locked(self._folder / "lock"):
            if (token := self.check(code, "mcp", "unclaimed")) is None:
                return None
            secret = _new_secret(token.name)
            self._save(msgspec.structs.replace(token, digest=_digest(secret), consent_until=None, client=client))
        return secret

    def check(self, secret: str, protocol: Protocol, state: str = "ok") -> Token | None:
        token = self.get(parts[1]) if (parts := _SECRET.fullmatch(secret)) else None
        if token is None or not hmac.compare_digest(token.digest, _digest(secret)):
            return None
        return token if token.protocol == protocol and token.state == state else None

    def is_good(self, token: Token) -> bool:
        return token.state == "ok" and self.get(token.name) == token

    def _save(self, token: Token) -> None:
        write_json(self._folder / f"{token.name}.json", token)


def _new_secret(name: str) -> str:
    return f"sqbt.{name}.{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
