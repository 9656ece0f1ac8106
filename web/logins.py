"""Who may use the page: one-use pairing codes, and the logins that they are exchanged for.

Each is a file, so that the command line and the server need no lock, and deleting one revokes it. A file's name is a
digest keyed with the person's own key: it does not give the secret away, and without that key nobody can add one.
"""

import hmac
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.base.text import one_line, shorten
from squadbus.bus.wire.frames import now_ms
from squadbus.identity.keys import SecretKey

PAIRING_MINUTES = 10
LOGIN_DAYS = 30
_ID_CHARACTERS = 8


class _Pairing(msgspec.Struct, frozen=True):
    version: Literal[1]
    expires: int
    login_days: float


class Login(msgspec.Struct, frozen=True):
    version: Literal[1]
    id: str
    device: str  # as the browser describes itself
    created: int
    expires: int


class Logins:
    def __init__(self, folder: Path) -> None:
        self._pairings, self._logins = folder / "pairings", folder / "logins"

    def new_code(self, key: SecretKey, login_days: float = LOGIN_DAYS) -> str:
        code = secrets.token_urlsafe(16)
        write_json(self._pairings / _name(key, code), _Pairing(1, now_ms() + PAIRING_MINUTES * 60_000, login_days))
        for path in self._pairings.glob("*.json"):
            with suppress(OSError, Refused):
                if read_json(path, _Pairing).expires < now_ms():
                    path.unlink()
        return code

    def exchange(self, key: SecretKey, code: str, device: str) -> str:
        """The new login's token."""
        path, now = self._pairings / _name(key, code), now_ms()
        try:
            pairing = read_json(path, _Pairing)
            path.unlink()  # of two that race, only one gets past this
        except FileNotFoundError:
            pairing = None
        if pairing is None or pairing.expires < now:
            raise Refused("bad_code", "That link has been used, or has expired.")
        token = secrets.token_urlsafe(32)
        name, expires = _name(key, token), now + round(pairing.login_days * 86_400_000)
        write_json(self._logins / name, Login(1, name[:_ID_CHARACTERS], shorten(one_line(device), 60), now, expires))
        return token

    def find(self, key: SecretKey, token: str) -> Login | None:
        return _unexpired(self._logins / _name(key, token))

    def __iter__(self) -> Iterator[Login]:
        return iter(sorted(filter(None, map(_unexpired, self._logins.glob("*.json"))), key=lambda one: one.created))

    def revoke(self, id: str) -> None:
        if not (paths := [path for path in self._logins.glob("*.json") if path.name[:_ID_CHARACTERS] == id]):
            raise Refused("unknown_login", f"There is no login {id}. `squadbus web logins` lists them.")
        for path in paths:
            path.unlink(missing_ok=True)

    def revoke_all(self) -> int:
        """Links that are not yet used go too."""
        count = len(list(self))
        for path in (*self._pairings.glob("*.json"), *self._logins.glob("*.json")):
            path.unlink(missing_ok=True)
        return count


def link(url: str, code: str) -> str:
    """The code is in the fragment, which no proxy logs and no link preview fetches."""
    return f"{url}/#pair={code}"


def _name(key: SecretKey, secret: str) -> str:
    return hmac.new(key.derive("web logins").seed, secret.encode(errors="replace"), "sha256").hexdigest() + ".json"


def _unexpired(path: Path) -> Login | None:
    with suppress(OSError, Refused):
        if (login := read_json(path, Login)).expires > now_ms():
            return login
        path.unlink()
    return None
