"""The switchboard's socket. Only this account can reach it, as its folder is private."""

import asyncio
import logging
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from squadbus.adapters import hook
from squadbus.adapters.daemon.registry import Registry
from squadbus.adapters.protocol import MAX_REQUEST_BYTES, AwaitWake, Hook, Request, ToolCall
from squadbus.base.tasks import stop, wait_for
from squadbus.identity.home import Home

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
LINGER_SECONDS = 10  # with no agent and no caller, before it exits
_REQUEST: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)


class Server:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._callers = 0
        self._needed_at = time.monotonic()

    def is_needed(self) -> bool:
        if self._callers or self._registry.agent_sessions:
            self._needed_at = time.monotonic()
        return time.monotonic() - self._needed_at < LINGER_SECONDS

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._callers += 1
        try:
            answering = asyncio.create_task(self._answer(_REQUEST.decode(await reader.readline())))
            hung_up = asyncio.create_task(reader.read(1))
            await asyncio.wait([answering, hung_up], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                writer.write(answering.result() + b"\n")
            await stop(answering, hung_up)
        except (ConnectionError, psutil.Error):
            pass  # The caller has gone.
        except Exception:
            log.exception("A request failed")
        finally:
            self._callers -= 1
            writer.close()

    async def _answer(self, request: Request) -> bytes:
        match request:
            case Hook(caller, event):
                answer = await self._registry.hook(caller, event)
                return msgspec.json.encode(answer) if answer else b""
            case AwaitWake(caller, event):
                return (await self._registry.await_wake(caller, event)).encode()
            case ToolCall():
                return msgspec.json.encode(await self._registry.call(request))
        return await asyncio.Future()


async def serve(home: Home) -> None:
    folder = home.path / hook.FOLDER
    folder.chmod(0o700)
    os.chdir(folder)
    (folder / "pid").write_text(str(os.getpid()))
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    registry = Registry(home)
    server = Server(registry)
    registry.restore()
    Path(hook.SOCKET).unlink(missing_ok=True)
    listener = await asyncio.start_unix_server(server.handle, hook.SOCKET, limit=MAX_REQUEST_BYTES)
    try:
        while not await wait_for(stopping, TICK_SECONDS) and server.is_needed() and folder.exists():
            registry.tick()
    finally:
        listener.close()
        with suppress(FileNotFoundError):
            (folder / "pid").unlink()
        await registry.close()
