"""Secret keys on disk, with or without a passphrase."""

import getpass
import os
import sys
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.identity.keys import SecretKey

PASSPHRASE_VARIABLE = "SQUADBUS_PASSPHRASE"


class KeyFile(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    seed: bytes
    salt: bytes | None = None  # present when the seed is encrypted


def save_key(path: Path, key: SecretKey, passphrase: str | None = None, *, replace: bool = True) -> None:
    content = KeyFile(1, key.seed)
    if passphrase:
        from nacl.secret import SecretBox

        salt = os.urandom(16)
        content = KeyFile(1, bytes(SecretBox(_stretch(passphrase, salt)).encrypt(key.seed)), salt)
    write_json(path, content, replace=replace)


def load_key(path: Path, passphrase: str | None = None) -> SecretKey:
    content = read_json(path, KeyFile)
    if path.stat().st_mode & 0o077:
        raise Refused("key_exposed", f"Other accounts can read {path}. Run: chmod 600 '{path}'")
    if content.salt is None:
        return SecretKey(content.seed)
    from nacl.exceptions import CryptoError
    from nacl.secret import SecretBox

    try:
        box = SecretBox(_stretch(passphrase or _ask_passphrase(path), content.salt))
        return SecretKey(box.decrypt(content.seed))
    except CryptoError:
        raise Refused("wrong_passphrase", f"That passphrase does not open {path}. Try again.") from None


def load_or_create_key(path: Path) -> SecretKey:
    """Two processes that race to create a key end up with the same one."""
    if not path.exists():
        save_key(path, SecretKey(), replace=False)
    return load_key(path)


def passphrase_for(path: Path) -> str | None:
    """None if the key has none."""
    return None if read_json(path, KeyFile).salt is None else _ask_passphrase(path)


def _ask_passphrase(path: Path) -> str:
    if given := os.environ.get(PASSPHRASE_VARIABLE):
        return given
    if sys.stdin.isatty():
        return getpass.getpass(f"Passphrase for {path.name}: ")
    raise Refused(
        "passphrase_needed",
        f"{path} has a passphrase. Run this in a terminal, set {PASSPHRASE_VARIABLE}, or act as an agent with --as.",
    )


def _stretch(passphrase: str, salt: bytes) -> bytes:
    from nacl.pwhash import argon2id

    return argon2id.kdf(32, passphrase.encode(), salt, argon2id.OPSLIMIT_INTERACTIVE, argon2id.MEMLIMIT_INTERACTIVE)
