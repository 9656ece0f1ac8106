"""Reading the stored streams as one, in the order in which the server stored their frames.

History asks for frames and subscribes to none, so it costs the bus nothing while it rests.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from squadbus.bus import redaction
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import Stored
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust

_SHARED = (subjects.LEDGER, subjects.CHANNELS, subjects.NOTES, subjects.LINKS)


class Extent(NamedTuple):
    last: int
    size: int
    last_stored: int  # in microseconds
    frames: int


class Found(NamedTuple):
    microseconds: int
    stream: str
    stored: Stored
    stand_in: bytes | None = None  # the hub's frame that vouches for `stored`, if that was redacted

    @property
    def redacted(self) -> bool:
        return self.stand_in is not None


async def extents(connection: Connection, also: Collection[str] = ()) -> dict[str, Extent]:
    """Every stream that history is made of, if anything was ever stored in it."""
    found, offset = {}, 0
    while True:
        page = await streams.manage(connection, "STREAM.LIST", {"offset": offset}, timeout=10)
        for info in page["streams"] or ():
            name, state = info["config"]["name"], info["state"]
            if state["last_seq"] and (name in _SHARED or name in also or name.startswith(subjects.inbox_stream(""))):
                last_stored = _microseconds(state["last_ts"]) if state["messages"] else 0
                found[name] = Extent(state["last_seq"], state["bytes"], last_stored, state["messages"])
        offset += page["limit"]
        if offset >= page["total"]:
            return found


def _microseconds(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1_000_000)


async def read_stream(connection: Connection, trust: Trust, stream: str, after: int, last: int) -> AsyncIterator[Found]:
    """A frame that was redacted comes as its stand-in."""
    redacted: list[int] | None = None
    frames = streams.read_range(connection, stream, ">", after, last)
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
            yield Found(stored.microseconds, stream, stored)
        after = sequence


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
