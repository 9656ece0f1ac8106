"""Files that only their owner may read, and the version that each JSON file carries.

A model is at version 1 until it declares another, as in `version: Literal[1, 2]`. A file without a version is 1.
"""

import fcntl
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from squadbus.base.errors import Refused

T = TypeVar("T")


def private_folder(path: Path) -> Path:
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def sync(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache. Some network file systems offer nothing better."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError:
            pass
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    """A new or renamed file can be lost in a power cut until its folder is synced."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """All or nothing, and on disk when this returns. Without `replace`, an existing file wins."""
    with tempfile.NamedTemporaryFile(dir=private_folder(path.parent), delete=False) as draft:
        try:
            draft.write(content)
            draft.flush()
            sync(draft.fileno())
            (os.replace if replace else os.link)(draft.name, path)
        except FileExistsError:
            pass
        finally:
            Path(draft.name).unlink(missing_ok=True)
    sync_folder(path.parent)


def write_json(path: Path, value: object, *, replace: bool = True) -> None:
    if isinstance(value, msgspec.Struct):
        fields = msgspec.json.decode(msgspec.json.encode(value), type=dict[str, msgspec.Raw])
        value = {"version": getattr(value, "version", 1), **fields}
    write_private(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n", replace=replace)


def read_json(path: Path, model: type[T]) -> T:
    try:
        return decode_versioned(path.read_text(encoding="utf-8-sig"), model, path)
    except ValueError as error:
        raise Refused("damaged_file", f"{path} cannot be read: {error}. Mend it, or restore it from a copy.") from None


def decode_versioned(text: str | bytes, model: type[T], source: object) -> T:
    """Refuses what a later squadbus wrote, and raises ValueError for anything else that does not fit the model."""
    if not (isinstance(model, type) and issubclass(model, msgspec.Struct)):
        return msgspec.json.decode(text, type=model)
    fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    declared = _declared_version(model)
    require_version(source, msgspec.json.decode(fields.get("version", b"1"), type=int), declared or 1)
    if declared is None and fields.pop("version", None) is not None:
        text = msgspec.json.encode(fields)
    return msgspec.json.decode(text, type=model)


def require_version(source: object, found: int, newest: int) -> None:
    if found > newest:
        raise Refused(
            "file_too_new",
            f"{source} was written by a later squadbus: it has version {found}, and this one reads up to {newest}. "
            "Upgrade squadbus here. The file is not damaged.",
        )


@cache
def _declared_version(model: type[msgspec.Struct]) -> int | None:
    if "version" not in model.__struct_fields__:
        return None
    field = next(field for field in msgspec.structs.fields(model) if field.name == "version")
    return int(max(get_args(field.type) or [field.default]))


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the file's lock until it is closed or its process ends; None if the lock is held."""
    descriptor = _open_lock(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for the file's lock, and holds it."""
    descriptor = _open_lock(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _open_lock(path: Path) -> int:
    private_folder(path.parent)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
