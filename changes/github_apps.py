"""The GitHub Apps that this device acts as, by role."""

from pathlib import Path

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from squadbus.base.errors import Refused
from squadbus.base.files import locked, read_json, write_json


class App(msgspec.Struct, frozen=True):
    id: str
    private_key: str

    @classmethod
    def of(cls, id: str, pem: bytes) -> "App":
        try:
            if isinstance(load_pem_private_key(pem, password=None), RSAPrivateKey):
                return cls(id.strip(), pem.decode())
        except (ValueError, TypeError, UnsupportedAlgorithm):
            pass
        raise Refused("invalid", "That is not an App's private key. Give the .pem file that GitHub generated for it.")


class _Apps(msgspec.Struct):
    roles: dict[str, App] = {}


def load_apps(home: Path) -> dict[str, App]:
    path = home / "github-apps.json"
    return read_json(path, _Apps).roles if path.exists() else {}


def set_app(home: Path, role: str, app: App | None) -> None:
    with locked(home / "github-apps.lock"):
        others = {name: kept for name, kept in load_apps(home).items() if name != role}
        write_json(home / "github-apps.json", _Apps(others | ({role: app} if app else {})))
