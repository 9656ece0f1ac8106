"""What the hub's processes print: a log of bounded size, and the line that calls for a restart of nats-server."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

_LOG_BYTES = 5 * 1024 * 1024
_ROOM_BYTES = 4 * 1024 * 1024
_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 30  # another kind of failure may come straight back, and the other streams work meanwhile
_STOP_SECONDS = 10


async def lines_of(pipe: asyncio.StreamReader | None) -> AsyncIterator[str]:
    assert pipe is not None
    while not pipe.at_eof():
        with suppress(ValueError):  # a line that is too long is left out
            if line := (await pipe.readline()).decode(errors="replace").rstrip():
                yield line


class Log:
    """Its last line is also kept in memory, so that a failure has a reason on a full disk too."""

    def __init__(self, path: Path) -> None:
        self.path, self.last_line = path, ""

    def write(self, line: str) -> None:
        self.last_line = line
        with suppress(OSError), self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
            if file.tell() > _LOG_BYTES:
                self.path.replace(self.path.with_suffix(".old"))


class WriteErrorWatch:
    """After one failed write, nats-server takes nothing more on that stream and answers nobody, until it restarts.

    This ends such a server once its disk has room, for the caller to start again.
    """

    def __init__(self, server: asyncio.subprocess.Process, folder: Path) -> None:
        self.has_ended_it = False
        self._server, self._folder = server, folder
        self._task: asyncio.Task[None] | None = None

    def __enter__(self) -> "WriteErrorWatch":
        return self

    def __exit__(self, *_: object) -> None:
        if self._task is not None:
            self._task.cancel()

    def check(self, line: str) -> None:
        if self._task is None and "[ERR]" in line and "critical write error" in line.lower():
            is_full = "no space left" in line or "quota exceeded" in line
            self._task = asyncio.create_task(self._end_when_there_is_room(_LOOK_SECONDS if is_full else _RETRY_SECONDS))

    async def _end_when_there_is_room(self, delay: float) -> None:
        await asyncio.sleep(delay)
        while shutil.disk_usage(self._folder).free < _ROOM_BYTES:
            await asyncio.sleep(_LOOK_SECONDS)
        self.has_ended_it = True
        with suppress(ProcessLookupError):
            self._server.terminate()
            await asyncio.sleep(_STOP_SECONDS)
            self._server.kill()
