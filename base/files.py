"""Files that only their owner may read."""

import fcntl
import os
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec

from squadbus.base.errors import Refused

T = TypeVar("T")


def private_folder(path: Path) -> Path:
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """All or nothing, and on disk when this returns. Without `replace`, an existing file wins."""
    with tempfile.NamedTemporaryFile(dir=private_folder(path.parent), delete=False) as draft:
        try:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            (os.replace if replace else os.link)(draft.name, path)
        except FileExistsError:
            pass
        finally:
            Path(draft.name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_json(path: Path, value: object, *, replace: bool = True) -> None:
    write_private(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n", replace=replace)


def read_json(path: Path, model: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=model)
    except ValueError as error:
        raise Refused("damaged_file", f"{path} cannot be read: {error}. Mend it, or restore it from a copy.") from None


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the file's lock until it is closed or its process ends; None if the lock is held."""
    private_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
