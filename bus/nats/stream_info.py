"""What the server says of its streams. Only the hub's own account may ask."""

from typing import Any

from squadbus.base.errors import Refused
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection


async def stream_infos(connection: Connection, *, skip_leaderless: bool = False) -> list[dict[str, Any]]:
    infos: list[dict[str, Any]] = []
    offset = 0
    while True:
        page = await streams.manage(connection, "STREAM.LIST", {"offset": offset}, timeout=10)
        if page.get("missing") and not skip_leaderless:
            raise Refused("jetstream", f"These streams have no leader: {', '.join(page['missing'])}. Try again.")
        infos += page["streams"] or ()
        if (offset := offset + page["limit"]) >= page["total"]:
            return infos


async def stream_state(connection: Connection, stream: str, subjects_filter: str | None = None) -> dict[str, Any]:
    """With a filter, its "subjects" has the number of messages on each subject that matches."""
    request = {"subjects_filter": subjects_filter} if subjects_filter else None
    state: dict[str, Any] = (await streams.manage(connection, f"STREAM.INFO.{stream}", request))["state"]
    return state
