"""The MCP server that a connected vendor CLI starts. The daemon runs the tools, as it knows who is calling."""

import asyncio
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from squadbus.adapters import hook
from squadbus.adapters.tools.definitions import ToolResult
from squadbus.adapters.tools.stdio import serve_stdio
from squadbus.adapters.wiring.program import has_moved
from squadbus.vendors.wiring import CALL_ARGUMENT, SESSION_ARGUMENT

RESTART_SECONDS = 2
_REPAIR = "import sys; from squadbus.adapters.wiring.connections import repair; repair(sys.argv[1])"


class Relay:
    """Its requests are those of `protocol`, which takes too long to import."""

    def __init__(self, caller: dict[str, Any]) -> None:
        self._caller, self._home = caller, caller["place"]["home"]

    async def call(self, meta: dict[str, Any], tool: str, arguments: dict[str, Any]) -> ToolResult:
        if _find_caller(self._caller["wiring"][0], self._caller["folder"]) is None:
            return ToolResult("Your person has disconnected you from the squad. Go on without these tools.", True)
        session, call_id = arguments.pop(SESSION_ARGUMENT, None), arguments.pop(CALL_ARGUMENT, None)
        try:
            answer = await self._ask(
                "call",
                tool=tool,
                arguments=arguments,
                session=meta.get("sessionId") or meta.get("threadId") or session,
                call_id=meta.get("callId") or meta.get("claudecode/toolUseId") or call_id,
            )
            return msgspec.json.decode(answer, type=ToolResult)
        except (OSError, msgspec.DecodeError):
            return ToolResult("squadbus did not answer. Call again; if that fails too, tell your person.", True)

    async def keep_daemon_running(self) -> None:
        """An idle agent runs no hook, so nothing else would bring back a daemon that was killed."""
        while Path(self._home).exists():
            with suppress(OSError):
                await self._ask("hold")
            await asyncio.sleep(RESTART_SECONDS)

    async def _ask(self, kind: str, **fields: Any) -> bytes:
        dialled = await asyncio.to_thread(hook.dial, self._home)
        reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=dialled.detach()), limit=2**20)
        try:
            writer.write(msgspec.json.encode({"kind": kind, "caller": self._caller, **fields}) + b"\n")
            return await reader.readline()
        finally:
            writer.close()


def _find_caller(connections_file: str, folder: str) -> dict[str, Any] | None:
    return hook.caller(connections_file, folder) if Path(connections_file).exists() else None


async def _repair_wiring(connections_file: str) -> None:
    """The wiring names this server by its module, but the hook program by a path, which an upgrade can move."""
    if Path(connections_file).exists() and has_moved(connections_file):
        command = [sys.executable, "-P", "-c", _REPAIR, connections_file]
        await asyncio.to_thread(subprocess.run, command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


async def serve(connections_file: str) -> None:
    caller = _find_caller(connections_file, str(Path.cwd()))
    relay = Relay(caller) if caller else None
    chores = [_repair_wiring(connections_file), *([relay.keep_daemon_running()] if relay else [])]
    tasks = [asyncio.create_task(chore) for chore in chores]
    try:
        # Outside the connected places there are no tools, and the model pays for nothing.
        await serve_stdio(relay.call if relay else None)
    finally:
        for task in tasks:
            task.cancel()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
