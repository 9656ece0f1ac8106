"""The hook daemon's socket. Only this account can reach it, as its folder is private."""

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
from squadbus.adapters.daemon.callers import Peer
from squadbus.adapters.daemon.registry import Registry
from squadbus.adapters.protocol import MAX_REQUEST_BYTES, Hold, Hook, Request, ToolCall
from squadbus.base.clock import until_next_tick
from squadbus.base.daemons import start_notifier
from squadbus.base.errors import best_effort
from squadbus.base.tasks import stop, wait_for
from squadbus.identity.account import Account
from squadbus.identity.home import Home

log = logging.getLogger(__name__)

IDLE_TICK_SECONDS, PAUSED_TICK_SECONDS = 2, 0.5
LINGER_SECONDS = 10  # with no agent and no caller, before it exits
_REQUEST: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)


class Server:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._callers = 0
        self._needed_at = time.monotonic()

    @property
    def tick_seconds(self) -> float:
        is_paused = any(session.record.paused for session in self._registry.sessions.values())
        return PAUSED_TICK_SECONDS if is_paused else IDLE_TICK_SECONDS

    def is_needed(self) -> bool:
        if self._callers or self._registry.sessions:
            self._needed_at = time.monotonic()
        return time.monotonic() - self._needed_at < LINGER_SECONDS

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._callers += 1
        try:
            peer = Peer.of(hook.peer_pid(writer.get_extra_info("socket")))
            if not (line := await reader.readline()):
                return
            answering = asyncio.create_task(self._answer(peer, _REQUEST.decode(line)))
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

    async def _answer(self, peer: Peer | None, request: Request) -> bytes:
        match request:
            case Hook():
                return await self._registry.hook(peer, request)
            case ToolCall():
                return msgspec.json.encode(await self._registry.call(peer, request))
            case Hold(caller) if caller and peer is None:
                await self._registry.hold_unseen(caller)
        return await asyncio.Future()


def _installed_version() -> int | None:
    """Installing squadbus writes each of its files anew. None while that is under way."""
    with suppress(OSError):
        return Path(hook.__file__).stat().st_mtime_ns
    return None


async def serve(home: Home) -> None:
    folder = home.path / hook.FOLDER
    folder.chmod(0o700)
    os.chdir(folder)
    (folder / "pid").write_text(str(os.getpid()))
    Account().note_agents_in(home.path)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    registry = Registry(home)
    server = Server(registry)
    registry.restore()
    for name in (hook.SOCKET, hook.FIRST_SOCKET):
        Path(name).unlink(missing_ok=True)
    Path(hook.FIRST_SOCKET).symlink_to(hook.SOCKET)
    listener = await asyncio.start_unix_server(server.handle, hook.SOCKET, limit=MAX_REQUEST_BYTES)
    version = _installed_version()
    try:
        with best_effort(), suppress(OSError):
            await asyncio.to_thread(start_notifier, home.path)
        while (
            not await wait_for(stopping, until_next_tick(server.tick_seconds))
            and server.is_needed()
            and folder.exists()
        ):
            if _installed_version() not in (version, None):
                break  # squadbus was upgraded. The agents' MCP servers start the new daemon.
            registry.tick()
    finally:
        listener.close()
        with suppress(FileNotFoundError):
            (folder / "pid").unlink()
        await registry.close()
