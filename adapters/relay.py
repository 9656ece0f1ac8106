"""The MCP server that a connected vendor CLI starts. The daemon runs the tools, as it knows who is calling."""

import asyncio
import os
import selectors
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from squadbus.adapters import hook
from squadbus.adapters.idle_relay import become, find_caller, keep_daemon_running
from squadbus.adapters.tools.definitions import ToolResult
from squadbus.adapters.tools.stdio import MAX_LINE_BYTES, serve, write_stdout
from squadbus.adapters.wiring.program import has_moved
from squadbus.vendors.wiring import CALL_ARGUMENT, SESSION_ARGUMENT

IDLE_SECONDS = 30.0
_REPAIR = "import sys; from squadbus.adapters.wiring.connections import repair; repair(sys.argv[1])"


class Relay:
    def __init__(self, connections_file: str, folder: str) -> None:
        self._file, self._folder = connections_file, folder
        self._input = asyncio.StreamReader(MAX_LINE_BYTES)
        self._calls = 0
        self._is_mid_line = False
        self._used_at = time.monotonic()

    async def serve(self, is_connected: bool) -> None:
        """Outside the connected places there are no tools, and the model pays for nothing."""
        asyncio.get_running_loop().add_reader(0, self._read)
        serving = asyncio.create_task(serve(self._input, write_stdout, self._call if is_connected else None))
        while not (await asyncio.wait([serving], timeout=IDLE_SECONDS / 4))[0]:
            if not (self._calls or self._is_mid_line) and time.monotonic() - self._used_at > IDLE_SECONDS:
                become("idle_relay", self._file, self._folder, "connected" if is_connected else "")

    def _read(self) -> None:
        """On the loop's own thread, so that no input is lost in becoming the idle relay."""
        if chunk := os.read(0, 1 << 16):
            self._used_at, self._is_mid_line = time.monotonic(), not chunk.endswith(b"\n")
            self._input.feed_data(chunk)
        else:
            asyncio.get_running_loop().remove_reader(0)
            self._input.feed_eof()

    async def _call(self, meta: dict[str, Any], tool: str, arguments: dict[str, Any]) -> ToolResult:
        if (caller := find_caller(self._file, self._folder)) is None:
            return ToolResult("Your person has disconnected you from the squad. Go on without these tools.", True)
        session, call_id = arguments.pop(SESSION_ARGUMENT, None), arguments.pop(CALL_ARGUMENT, None)
        request = {"kind": "call", "caller": caller, "tool": tool, "arguments": arguments}  # a `protocol.ToolCall`
        request["session"] = meta.get("sessionId") or meta.get("threadId") or session
        request["call_id"] = meta.get("callId") or meta.get("claudecode/toolUseId") or call_id
        self._calls += 1
        try:
            return msgspec.json.decode(await _ask(caller["place"]["home"], request), type=ToolResult)
        except (OSError, msgspec.DecodeError):
            return ToolResult("squadbus did not answer. Call again; if that fails too, tell your person.", True)
        finally:
            self._calls -= 1
            self._used_at = time.monotonic()


async def _ask(home: str, request: dict[str, Any]) -> bytes:
    dialled = await asyncio.to_thread(hook.dial, home)
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=dialled.detach()), limit=2**20)
    try:
        writer.write(msgspec.json.encode(request) + b"\n")
        return await reader.readline()
    finally:
        writer.close()


def main(connections_file: str, folder: str | None = None, was_connected: str = "") -> None:
    """The idle relay gives the last two."""
    is_start, folder = folder is None, folder or str(Path.cwd())
    caller = find_caller(connections_file, folder) if is_start or was_connected else None
    # The wiring names this server by its module, but the hook program by a path, which an upgrade can move.
    if is_start and Path(connections_file).exists() and has_moved(connections_file):
        command = [sys.executable, "-P", "-c", _REPAIR, connections_file]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    if caller:
        keep_daemon_running(caller)

    async def run() -> None:
        await Relay(connections_file, folder).serve(bool(caller or was_connected))

    # Unlike epoll, select also takes a file as the input.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(run())


if __name__ == "__main__":
    main(*sys.argv[1:])
