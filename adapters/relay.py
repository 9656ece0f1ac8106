"""The MCP server that a connected vendor CLI starts. The switchboard runs the tools, as it knows who is calling."""

import asyncio
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from mcp.server import Server

from squadbus.adapters import hook
from squadbus.adapters.protocol import Caller, Hold, Request, ToolCall
from squadbus.adapters.tools.definitions import ToolResult
from squadbus.adapters.tools.server import Context, build_server, serve_stdio
from squadbus.vendors.opencode.hooks import SESSION_ARGUMENT

RESTART_SECONDS = 2


class Relay:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def call(self, context: Context, tool: str, arguments: dict[str, Any]) -> ToolResult:
        if _find_caller(self._caller.wiring[0], self._caller.folder) is None:
            return ToolResult("Your person has disconnected you from the squad. Go on without these tools.", True)
        meta: dict[str, Any] = dict(context.meta or {})
        session = arguments.pop(SESSION_ARGUMENT, None) if self._caller.vendor == "opencode" else meta.get("threadId")
        call_id = meta.get("callId") or meta.get("claudecode/toolUseId")
        try:
            answer = await self._ask(ToolCall(self._caller, tool, arguments, session, call_id))
            return msgspec.json.decode(answer, type=ToolResult)
        except (OSError, msgspec.DecodeError):
            return ToolResult("squadbus did not answer. Call again; if that fails too, tell your person.", True)

    async def keep_switchboard_running(self) -> None:
        """An idle agent runs no hook, so nothing else would bring back a switchboard that was killed."""
        while Path(self._caller.place.home).exists():
            with suppress(OSError):
                await self._ask(Hold())
            await asyncio.sleep(RESTART_SECONDS)

    async def _ask(self, request: Request) -> bytes:
        line = await asyncio.to_thread(hook.dial, self._caller.place.home)
        reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=line.detach()), limit=2**20)
        try:
            writer.write(msgspec.json.encode(request) + b"\n")
            return await reader.readline()
        finally:
            writer.close()


def _find_caller(connections_file: str, folder: str) -> Caller | None:
    found = hook.caller(connections_file, folder) if Path(connections_file).exists() else None
    return msgspec.convert(found, Caller) if found else None


async def serve(connections_file: str) -> None:
    caller = _find_caller(connections_file, str(Path.cwd()))
    if caller is None:  # Outside the connected places there are no tools, and the model pays for nothing.
        return await serve_stdio(Server("squadbus"))
    relay = Relay(caller)
    keeper = asyncio.create_task(relay.keep_switchboard_running())
    try:
        return await serve_stdio(build_server(relay.call))
    finally:
        keeper.cancel()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
