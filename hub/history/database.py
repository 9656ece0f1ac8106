"""The index's file. It is sealed with a checksum when it is closed, so that any change while the hub is down shows."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from squadbus.hub.history.index import Index

NAME = "history.sqlite"


@contextmanager
def opened(path: Path) -> Iterator[Index]:
    seal = path.with_name(f"{path.name}-seal")
    if seal.exists() and path.exists() and seal.read_bytes() not in (b"", _checksum(path)):
        raise sqlite3.DatabaseError("it was changed while the hub was down")
    seal.unlink(missing_ok=True)
    try:
        with closing(Index(path)) as index:
            yield index
    finally:
        with suppress(OSError):  # on a full disk it stays unsealed, as after a crash
            if not path.with_name(f"{path.name}-wal").exists():
                seal.write_bytes(_checksum(path))


def _checksum(path: Path) -> bytes:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1024 * 1024):
            checksum = zlib.crc32(chunk, checksum)
    return b"%08x" % checksum
