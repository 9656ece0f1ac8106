"""A local note of the furthest mail handed over, written just before each handing.

The stored cursor is coalesced, so it lags. After a crash this note tells which of the mail beyond the cursor may be
a repeat. It is not synced to disk, and so it is believed only if the machine has not restarted.
"""

import os
import struct
import time
from pathlib import Path

from squadbus.base.files import private_folder
from squadbus.bus.wire.mail import Position

DIRECT, CHANNEL, ANSWER = range(3)
_OWNER = struct.Struct("<32sd")
_SLOT = struct.Struct("<QQ")
_ASKER = struct.Struct("16s")
_ASKER_OFFSET = _OWNER.size + 3 * _SLOT.size


def _boot_time() -> float:
    return time.time() - time.monotonic()


class ShownMarker:
    def __init__(self, path: Path) -> None:
        private_folder(path.parent)
        self.path = path
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def close(self) -> None:
        os.close(self._file)

    def is_from(self, session: str) -> bool:
        owner, booted = _OWNER.unpack(self._read(0, _OWNER.size))
        return bool(owner.rstrip(b"\0") == session.encode() and abs(booted - _boot_time()) < 2)

    def claim(self, session: str) -> None:
        os.pwrite(self._file, _OWNER.pack(session.encode(), _boot_time()), 0)

    def furthest(self, slot: int) -> Position:
        return _SLOT.unpack(self._read(_OWNER.size + slot * _SLOT.size, _SLOT.size))

    def note(self, slot: int, position: Position) -> None:
        os.pwrite(self._file, _SLOT.pack(*position), _OWNER.size + slot * _SLOT.size)

    def note_asking(self, tag: str) -> None:
        os.pwrite(self._file, _ASKER.pack(tag.encode()), _ASKER_OFFSET)

    def is_asking(self, tag: str) -> bool:
        """Whether this is the last session on the device to have put a question."""
        return self._read(_ASKER_OFFSET, _ASKER.size) == _ASKER.pack(tag.encode())

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file, size, offset).ljust(size, b"\0")
