"""How far each stream reaches, and how much it holds."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import stream_infos
from squadbus.bus.wire import subjects

_SHARED = (subjects.LEDGER, subjects.CHANNELS, subjects.NOTES, subjects.LINKS)
BEYOND_HISTORY = (subjects.FILES, subjects.DIRECTORY)


class Extent(NamedTuple):
    last: int
    size: int
    last_stored: int  # in microseconds
    frames: int


async def extents(connection: Connection, also: Collection[str] = ()) -> dict[str, Extent]:
    """Every stream that history is made of, if anything was ever stored in it."""
    found = {}
    for info in await stream_infos(connection, skip_leaderless=True):
        name, state = info["config"]["name"], info["state"]
        if state["last_seq"] and (name in _SHARED or name in also or name.startswith(subjects.inbox_stream(""))):
            last_stored = _microseconds(state["last_ts"]) if state["messages"] else 0
            found[name] = Extent(state["last_seq"], state["bytes"], last_stored, state["messages"])
    return found


def _microseconds(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1_000_000)
