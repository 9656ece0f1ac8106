"""What the server says of its streams. Only the hub's own account may ask."""

from typing import Any, NamedTuple

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection


class Copy(NamedTuple):
    """What one node holds of a stream."""

    last: int
    gone: int  # how many of the sequences up to there have no message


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


async def stream_names(connection: Connection) -> list[str]:
    """Also of those that have no leader, or are half restored."""
    return (await streams.manage(connection, "STREAM.NAMES"))["streams"] or []


async def stream_state(connection: Connection, stream: str, subjects_filter: str | None = None) -> dict[str, Any]:
    """With a filter, its "subjects" has the number of messages on each subject that matches."""
    request = {"subjects_filter": subjects_filter} if subjects_filter else None
    state: dict[str, Any] = (await streams.manage(connection, f"STREAM.INFO.{stream}", request))["state"]
    return state


async def copies_on(system: Connection, node: str) -> dict[str, Copy] | None:
    """By its own word, since a leader calls a replica current before it has the messages. None if it is silent."""
    query = msgspec.json.encode({"server_name": node, "accounts": True, "streams": True})
    try:
        report = msgspec.json.decode((await system.request("$SYS.REQ.SERVER.PING.JSZ", query)).data)
    except Unreachable:
        return None
    accounts = report.get("data", {}).get("account_details", ())
    states = {stream["name"]: stream["state"] for account in accounts for stream in account.get("stream_detail", ())}
    return {name: Copy(state["last_seq"], state["last_seq"] - state["messages"]) for name, state in states.items()}
