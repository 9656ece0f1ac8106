"""An MCP server for tools, over lines of JSON.

The official SDK takes half a second to import. A vendor's CLI that has no list of tools by then starts without them.
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from threading import Thread
from typing import Any

import msgspec

from squadbus.adapters.tools.definitions import INSTRUCTIONS, ToolResult, describe

Call = Callable[[dict[str, Any], str, dict[str, Any]], Awaitable[ToolResult]]  # the request's _meta, name, arguments

MAX_LINE_BYTES = 8 * 1024 * 1024
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSIONS = ("2026-07-28",)
_KEY = "io.modelcontextprotocol/"
_SERVER = {"name": "squadbus", "version": version("squadbus")}
_UNCACHED = {"cacheScope": "private", "ttlMs": 0}
_PARSE_ERROR, _INVALID_REQUEST, _NO_METHOD, _INTERNAL_ERROR, _BAD_VERSION = -32700, -32600, -32601, -32603, -32022


class _Params(msgspec.Struct, rename={"meta": "_meta", "version": "protocolVersion", "request_id": "requestId"}):
    meta: dict[str, Any] | None = None
    version: str = ""
    request_id: int | str | None = None
    name: str = ""
    arguments: dict[str, Any] | None = None


class _Request(msgspec.Struct):
    method: str
    id: int | str | None = None
    params: _Params | None = None


class _Session:
    def __init__(
        self, write: Callable[[bytes], object], call: Call | None, tools: Sequence[dict[str, Any]], instructions: str
    ) -> None:
        self.running: dict[int | str | None, asyncio.Task[None]] = {}
        self._write, self._call, self._tools = write, call, tools
        self._about = {"capabilities": {"tools": {}}, "instructions": instructions} if call else {"capabilities": {}}

    def take(self, line: bytes) -> None:
        message = None
        try:
            message = msgspec.json.decode(line)
            request = msgspec.convert(message, _Request)
        except msgspec.ValidationError as error:
            return self.fail(message.get("id") if isinstance(message, dict) else None, _INVALID_REQUEST, str(error))
        except (ValueError, RecursionError) as error:
            return self.fail(None, _PARSE_ERROR, str(error))
        id, params = request.id, request.params or _Params()
        if id is not None:
            self.running[id] = asyncio.create_task(self._answer(id, request.method, params))
            self.running[id].add_done_callback(lambda _: self.running.pop(id, None))
        elif request.method == "notifications/cancelled" and params.request_id in self.running:
            self.running[params.request_id].cancel()
        return None

    def fail(self, id: object, code: int, message: str, **more: object) -> None:
        self._send(id, error={"code": code, "message": message, **more})

    async def _answer(self, id: int | str, method: str, params: _Params) -> None:
        revision = (params.meta or {}).get(f"{_KEY}protocolVersion")
        if revision is not None and revision not in STATELESS_VERSIONS:
            data = {"supported": STATELESS_VERSIONS, "requested": revision}
            return self.fail(id, _BAD_VERSION, "Unsupported protocol version", data=data)
        try:
            result = await self._result(method, params)
        except Exception as error:  # One call's fault must not take the other tools away.
            sys.excepthook(type(error), error, error.__traceback__)
            return self.fail(id, _INTERNAL_ERROR, f"{type(error).__name__} in squadbus")
        if result is None:
            return self.fail(id, _NO_METHOD, "Method not found")
        if revision is not None:
            result |= {"resultType": "complete", "_meta": {f"{_KEY}serverInfo": _SERVER}}
            result |= {} if method == "tools/call" else _UNCACHED
        return self._send(id, result=result)

    async def _result(self, method: str, params: _Params) -> dict[str, Any] | None:
        match method:
            case "initialize":
                revision = params.version if params.version in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
                return {"protocolVersion": revision, "serverInfo": _SERVER, **self._about}
            case "server/discover":
                return {"supportedVersions": STATELESS_VERSIONS, **self._about}
            case "ping":
                return {}
            case "tools/list":
                return {"tools": self._tools if self._call else ()}
            case "tools/call" if self._call:
                result = await self._call(params.meta or {}, params.name, params.arguments or {})
                # Text alone: given structured content too, some clients show the model only that.
                return {"content": [{"type": "text", "text": result.text}], "isError": result.is_error}
        return None

    def _send(self, id: object, **fields: object) -> None:
        with suppress(OSError):  # The client has gone, and its input ends next.
            self._write(msgspec.json.encode({"jsonrpc": "2.0", "id": id, **fields}) + b"\n")


async def serve(
    reader: asyncio.StreamReader,
    write: Callable[[bytes], object],
    call: Call | None,
    *,
    tools: Sequence[dict[str, Any]] | None = None,
    instructions: str = INSTRUCTIONS,
) -> None:
    """Until the input ends. Without `call` it offers no tools. Give the reader a limit of `MAX_LINE_BYTES`."""
    session = _Session(write, call, describe() if tools is None else tools, instructions)
    try:
        while not reader.at_eof():
            try:
                line = (await reader.readline()).strip()
            except ValueError:
                session.fail(None, _INVALID_REQUEST, f"A request may have {MAX_LINE_BYTES:,} bytes.")
                continue
            if line:
                session.take(line)
                await asyncio.sleep(0)  # What needs no waiting is answered even if the input ends here.
    finally:
        for task in list(session.running.values()):
            task.cancel()


def write_stdout(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()


async def serve_stdio(call: Call) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_LINE_BYTES)

    def read() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while chunk := os.read(0, 1 << 16):
                loop.call_soon_threadsafe(reader.feed_data, chunk)
            loop.call_soon_threadsafe(reader.feed_eof)

    Thread(target=read, daemon=True).start()  # The loop can watch a pipe, but not a file.
    await serve(reader, write_stdout, call)
