"""The browser's only way to the network: a SOCKS5 relay inside the worker's process.

Chromium releases the requests it was holding when its debugger goes away, and a closing page can still send a beacon.
Because every connection passes through here, a worker that is killed takes the browser's network with it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

from squadbus.base.tasks import Background

NO_AUTHENTICATION = b"\x05\x00"
CONNECT_BY_NAME = b"\x05\x01\x00\x03"
CONNECTED = b"\x05\x00\x00\x01" + bytes(6)


@asynccontextmanager
async def tunnel(admits: Callable[[str, int], bool], flowing: asyncio.Event) -> AsyncIterator[str]:
    """Yield the address of a proxy that connects only to the hosts and ports that `admits` accepts.

    While `flowing` is clear, no byte passes.
    """
    relays = Background()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relays.start(_relay(reader, writer, admits, flowing))

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        await relays.close()


async def _relay(
    from_browser: asyncio.StreamReader,
    to_browser: asyncio.StreamWriter,
    admits: Callable[[str, int], bool],
    flowing: asyncio.Event,
) -> None:
    with closing(to_browser), suppress(OSError, asyncio.IncompleteReadError, UnicodeError):
        _, method_count = await from_browser.readexactly(2)
        await from_browser.readexactly(method_count)
        to_browser.write(NO_AUTHENTICATION)
        if await from_browser.readexactly(4) != CONNECT_BY_NAME:
            return
        (name_length,) = await from_browser.readexactly(1)
        host = (await from_browser.readexactly(name_length)).decode()
        port = int.from_bytes(await from_browser.readexactly(2))
        if not admits(host, port):
            return
        from_site, to_site = await asyncio.open_connection(host, port)
        to_browser.write(CONNECTED)
        await asyncio.gather(_copy(from_browser, to_site, flowing), _copy(from_site, to_browser, flowing))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, flowing: asyncio.Event) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(65536):
            await flowing.wait()
            writer.write(chunk)
            await writer.drain()
