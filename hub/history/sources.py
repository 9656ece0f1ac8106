"""Reading the stored streams as one, in the order in which the server stored their frames.

History asks for frames and subscribes to none, so it costs the bus nothing while it rests.
"""

import asyncio
import heapq
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import NamedTuple

from squadbus.bus import streams, subjects
from squadbus.bus.connection import Connection
from squadbus.bus.streams import Stored

_SHARED = (subjects.LEDGER, subjects.CHANNELS, subjects.NOTES)
_WINDOW_BYTES = 4 * 1024 * 1024
_WIDEST_WINDOW = 48  # even the largest frames then stay under what the server will hold for one client


class Extent(NamedTuple):
    first: int
    last: int
    size: int
    last_stored: int  # in microseconds


class Found(NamedTuple):
    microseconds: int
    stream: str
    stored: Stored


def _microseconds(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1_000_000)


def found_in(stream: str, stored: Stored) -> Found:
    stamp = stored.headers.rpartition(b"\nNats-Time-Stamp: ")[2].partition(b"\r")[0]
    return Found(_microseconds(stamp.decode()), stream, stored)


async def extents(connection: Connection) -> dict[str, Extent]:
    """Every stream that history is made of, if anything was ever stored in it."""
    found, offset = {}, 0
    while True:
        page = await streams.manage(connection, "STREAM.LIST", {"offset": offset}, timeout=10)
        for info in page["streams"] or ():
            name, state = info["config"]["name"], info["state"]
            if state["last_seq"] and (name in _SHARED or name.startswith(subjects.inbox_stream(""))):
                last_stored = _microseconds(state["last_ts"]) if state["messages"] else 0
                found[name] = Extent(state["first_seq"], state["last_seq"], state["bytes"], last_stored)
        offset += page["limit"]
        if offset >= page["total"]:
            return found


async def read_stream(connection: Connection, stream: str, after: int, last: int) -> AsyncIterator[Found]:
    width = 8
    while after < last:
        queries = ({"seq": start, "next_by_subj": ">"} for start in range(after + 1, min(after + width, last) + 1))
        largest = 1
        for stored in await asyncio.gather(*(streams.fetch(connection, stream, query) for query in queries)):
            if stored is None or stored.sequence > last:
                return
            if stored.sequence > after:
                after, largest = stored.sequence, max(largest, len(stored.data))
                yield found_in(stream, stored)
        width = max(1, min(2 * width, _WIDEST_WINDOW, _WINDOW_BYTES // largest))


async def read_merged(
    connection: Connection, after: Mapping[str, int], last: Mapping[str, int]
) -> AsyncIterator[Found]:
    readers = {stream: read_stream(connection, stream, after.get(stream, 0), end) for stream, end in last.items()}
    heads = [found for reader in readers.values() if (found := await anext(reader, None))]
    heapq.heapify(heads)
    while heads:
        yield heads[0]
        if following := await anext(readers[heads[0].stream], None):
            heapq.heapreplace(heads, following)
        else:
            heapq.heappop(heads)
