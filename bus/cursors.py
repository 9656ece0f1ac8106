"""Where an agent's mail is and how far it has read, found without becoming its reader."""

from squadbus.bus import streams, subjects
from squadbus.bus.mail import INBOX, SEEN_FRAME, Cursor, Joined
from squadbus.bus.station import Station
from squadbus.bus.tail import Tail


def source_of(station: Station, lane: str) -> tuple[str, str]:
    """A lane's stream and subject."""
    if lane == INBOX:
        return station.inbox_stream, station.inbox_subject
    return subjects.CHANNELS, subjects.channel(lane[1:], subjects.ANY)


async def read_cursor(station: Station) -> tuple[Cursor, str, int]:
    """The stored cursor, the session that wrote it, and its sequence."""
    subject = subjects.seen(station.me.member_id, station.me.agent, "cursor")
    stored = await streams.last(station.connection, station.inbox_stream, subject)
    opened = stored and stored.open(station.trust, SEEN_FRAME)
    if stored and opened and opened[0].items and isinstance(cursor := opened[0].items[-1].body, Cursor):
        return cursor, opened[0].session, stored.sequence
    return Cursor(), "", 0


async def joined_channels(station: Station) -> list[str]:
    cursor, _, _ = await read_cursor(station)
    lanes = set(cursor.positions) - {INBOX}
    subject = subjects.seen(station.me.member_id, station.me.agent, "joined")
    with Tail(station.connection, station.inbox_stream, subject, cursor.folded) as tail:
        async for stored in tail.backlog():
            opened = stored.open(station.trust, SEEN_FRAME)
            for item in opened[0].items if opened else ():
                if isinstance(item.body, Joined):
                    (lanes.discard if item.body.after is None else lanes.add)(f"#{item.body.channel}")
    return sorted(lanes)
