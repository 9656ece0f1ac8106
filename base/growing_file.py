"""Following a file that another program appends to."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


class GrowingFile:
    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self.unfinished = b""  # What follows the last line break.

    def new_lines(self) -> Iterator[bytes]:
        """The whole lines that have been added since the last call."""
        with suppress(OSError):
            size = self._path.stat().st_size
            if size < self._offset:
                self._offset = 0
            if size == self._offset:
                return
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    self.unfinished = b"" if line.endswith(b"\n") else line
                    if self.unfinished:
                        return
                    self._offset += len(line)
                    yield line
