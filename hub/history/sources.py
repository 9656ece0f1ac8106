"""Reading the stored streams as one, in the order in which the server stored their frames.

History asks for frames and subscribes to none, so it costs the bus nothing while it rests.
"""

import asyncio
import heapq
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import NamedTuple

from squadbus.bus import redaction
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import Stored
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust

_SHARED = (subjects.LEDGER, subjects.CHANNELS, subjects.NOTES, subjects.LINKS)
_REPLICA_TRIES = 10
_WINDOW_BYTES = 4 * 1024 * 1024
_WIDEST_WINDOW = 48  # even the largest frames then stay under what the server will hold for one client


class Extent(NamedTuple):
    last: int
    size: int
    last_stored: int  # in microseconds


class Found(NamedTuple):
    microseconds: int
    stream: str
    stored: Stored
    stand_in: bytes | None = None  # the hub's frame that vouches for `stored`, if that was redacted

    @property
    def redacted(self) -> bool:
        return self.stand_in is not None


def _microseconds(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1_000_000)


async def extents(connection: Connection) -> dict[str, Extent]:
    """Every stream that history is made of, if anything was ever stored in it."""
    found, offset = {}, 0
    while True:
        page = await streams.manage(connection, "STREAM.LIST", {"offset": offset}, timeout=10)
        for info in page["streams"] or ():
            name, state = info["config"]["name"], info["state"]
            if state["last_seq"] and (name in _SHARED or name.startswith(subjects.inbox_stream(""))):
                last_stored = _microseconds(state["last_ts"]) if state["messages"] else 0
                found[name] = Extent(state["last_seq"], state["bytes"], last_stored)
        offset += page["limit"]
        if offset >= page["total"]:
            return found


async def read_stream(connection: Connection, trust: Trust, stream: str, after: int, last: int) -> AsyncIterator[Found]:
    """A frame that was redacted comes as its stand-in."""
    redacted: list[int] | None = None
    frames = _read_stored(connection, stream, after, last)
    while after < last:
        stored = await anext(frames, None)
        sequence = stored.sequence if stored else last + 1
        if sequence > after + 1:
            redacted = await _redacted_in(connection, stream) if redacted is None else redacted
            for erased in redacted[bisect_right(redacted, after) : bisect_left(redacted, sequence)]:
                if vouching := await redaction.fetch_stand_in(connection, stream, erased):
                    stand_in = redaction.open_stand_in(trust, vouching.data, stream, erased)
                    yield Found(stand_in.microseconds, stream, stand_in.as_stored(), vouching.data)
        if stored:
            stamp = stored.headers.rpartition(b"\nNats-Time-Stamp: ")[2].partition(b"\r")[0]
            yield Found(_microseconds(stamp.decode()), stream, stored)
        after = sequence


async def _read_stored(connection: Connection, stream: str, after: int, last: int) -> AsyncIterator[Stored]:
    width, tries = 8, _REPLICA_TRIES if connection.clustered else 1
    while after < last and tries:
        queries = ({"seq": start, "next_by_subj": ">"} for start in range(after + 1, min(after + width, last) + 1))
        largest = 1
        for stored in await asyncio.gather(*(streams.fetch(connection, stream, query) for query in queries)):
            if stored is None:  # the rest was deleted, or a replica that lags answered
                tries -= 1
                await asyncio.sleep(0.05 * bool(tries))
                break
            if stored.sequence > last:
                return
            if stored.sequence > after:
                after, largest = stored.sequence, max(largest, len(stored.data))
                yield stored
        width = max(1, min(2 * width, _WIDEST_WINDOW, _WINDOW_BYTES // largest))


async def _redacted_in(connection: Connection, stream: str) -> list[int]:
    wanted = {"subjects_filter": redaction.stand_in_subject(stream, subjects.ANY)}
    info = await streams.manage(connection, f"STREAM.INFO.{redaction.STREAM}", wanted)
    return sorted(int(subject.split(".")[2]) for subject in info["state"].get("subjects", ()))


async def read_merged(
    connection: Connection, trust: Trust, after: Mapping[str, int], last: Mapping[str, int]
) -> AsyncIterator[Found]:
    readers = {name: read_stream(connection, trust, name, after.get(name, 0), end) for name, end in last.items()}
    heads = [found for reader in readers.values() if (found := await anext(reader, None))]
    heapq.heapify(heads)
    while heads:
        yield heads[0]
        if following := await anext(readers[heads[0].stream], None):
            heapq.heapreplace(heads, following)
        else:
            heapq.heappop(heads)
