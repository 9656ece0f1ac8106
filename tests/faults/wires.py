"""A network link that can be cut: a TCP relay on loopback."""

import asyncio
from contextlib import suppress

from squadbus.identity.addresses import split_address


class Wire:
    def __init__(self, target):
        self._target = split_address(target)
        self._open = {"out": asyncio.Event(), "back": asyncio.Event()}
        self._writers = set()
        self.mend()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.reset()
        self.mend()

    def hold(self, *directions):
        """Nothing passes, and neither end is told."""
        for direction in directions or self._open:
            self._open[direction].clear()

    def reset(self):
        """Whatever was being held is lost."""
        for writer in list(self._writers):
            writer.transport.abort()

    def mend(self):
        for direction in self._open.values():
            direction.set()

    async def _relay(self, near_reader, near_writer):
        writers = {near_writer}
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(*self._target)
            writers.add(far_writer)
            self._writers |= writers
            await asyncio.gather(
                self._pump(near_reader, far_writer, "out"), self._pump(far_reader, near_writer, "back")
            )
        self._writers -= writers
        for writer in writers:
            writer.transport.abort()

    async def _pump(self, reader, writer, direction):
        while True:
            data = await reader.read(65536)
            await self._open[direction].wait()
            if not data or writer.is_closing():
                writer.close()
                return
            writer.write(data)
            await writer.drain()
