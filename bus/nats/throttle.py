"""A subscription that a flood cannot turn into the hub's whole day."""

import asyncio
import time

from squadbus.bus.nats.connection import Connection, Handler, Received
from squadbus.bus.wire.frames import Trust


def subscribe_throttled(connection: Connection, trust: Trust, subject: str, handler: Handler, per_second: int) -> None:
    """Past the rate it stops listening for the rest of the second, so the server drops the excess for us."""
    sid, count, window_ends = 0, 0, 0.0

    def listen() -> None:
        nonlocal sid
        sid = connection.subscribe(subject, on_message)

    def on_message(received: Received) -> None:
        nonlocal count, window_ends
        now = time.monotonic()
        if now >= window_ends:
            count, window_ends = 0, now + 1
        count += 1
        if count <= per_second:
            handler(received)
            return
        trust.refused["too_fast"] += 1
        connection.unsubscribe(sid)
        asyncio.get_running_loop().call_later(window_ends - now, listen)

    listen()
