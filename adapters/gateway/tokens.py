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
from squadbus.base.files import read_json, write_json
from squadbus.bus.wire.frames import now_ms
from squadbus.identity.names import NAME_PATTERN, channel_name, clean_name

Protocol = Literal["a2a", "mcp"]

_SECRET = re.compile(rf"sqbt\.({NAME_PATTERN})\.[A-Za-z0-9_-]{{43}}")
_DAY_MS = 86_400_000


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

    @property
    def state(self) -> Literal["ok", "revoked", "expired"]:
        if self.revoked:
            return "revoked"
        return "ok" if self.expires is None or now_ms() < self.expires else "expired"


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
    ) -> str:
        name, now = clean_name(name, "agent name"), now_ms()
        if (earlier := self.get(name)) and earlier.state == "ok":
            raise Refused("token_exists", f"{name} has a token. To replace it, revoke it first.")
        secret = f"sqbt.{name}.{secrets.token_urlsafe(32)}"
        expires = None if days is None else now + round(days * _DAY_MS)
        capabilities = tuple(clean_name(capability, "capability") for capability in capabilities)
        channels = tuple(f"#{channel_name(channel)}" for channel in channels)
        self._save(Token(1, name, protocol, _digest(secret), now, expires, False, capabilities, channels))
        return secret

    def revoke(self, name: str) -> Token:
        token = self.get(clean_name(name, "agent name"))
        if token is None:
            raise Refused("unknown_token", f"{name} has no token. `squadbus gateway token list` shows them.")
        token = msgspec.structs.replace(token, revoked=True)
        self._save(token)
        return token

    def check(self, secret: str, protocol: Protocol) -> Token | None:
        token = self.get(parts[1]) if (parts := _SECRET.fullmatch(secret)) else None
        if token is None or not hmac.compare_digest(token.digest, _digest(secret)):
            return None
        return token if token.protocol == protocol and token.state == "ok" else None

    def is_good(self, token: Token) -> bool:
        return token.state == "ok" and self.get(token.name) == token

    def _save(self, token: Token) -> None:
        write_json(self._folder / f"{token.name}.json", token)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
