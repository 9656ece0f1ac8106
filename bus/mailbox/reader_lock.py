"""One reader of an agent's mail on a device."""

import fcntl
import os
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.base.files import try_lock


class ReaderLock:
    def __init__(self, path: Path, address: str) -> None:
        self._path, self._address = path, address
        self._descriptor: int | None = None

    def acquire(self) -> None:
        if self._descriptor is None:
            self._descriptor = try_lock(self._path)
        if self._descriptor is None:
            message = f"Another process is reading {self._address}'s mail. Stop it, or use another name."
            raise Refused("already_reading", message)

    def release(self) -> None:
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # closing is not enough while a forked child has a copy
            os.close(self._descriptor)
            self._descriptor = None
