"""Where an agent's mail is and how far it has read, found without becoming its reader."""

from collections.abc import Collection

from msgspec.structs import replace

from squadbus.bus.nats import streams
from squadbus.bus.session import Session
from squadbus.bus.wire import subjects
from squadbus.bus.wire.limits import MAX_CHANNELS
from squadbus.bus.wire.mail import INBOX, SEEN_FRAME, Cursor, Joined


def source_of(session: Session, lane: str) -> tuple[str, str]:
    """A lane's stream and subject."""
    if lane == INBOX:
        return session.inbox_stream, session.inbox_subject
    return subjects.CHANNELS, subjects.channel(lane[1:], subjects.ANY)


def cursor_source(session: Session) -> tuple[str, str]:
    return session.inbox_stream, subjects.seen(session.me.member_id, session.me.agent, "cursor")


async def read_cursor(session: Session) -> tuple[Cursor, str]:
    """The stored cursor, and the session that wrote it."""
    stored = await session.last(*cursor_source(session))
    opened = stored and stored.open(session.trust, SEEN_FRAME)
    if stored and opened and opened[0].items and isinstance(cursor := opened[0].items[-1].body, Cursor):
        if cursor.folded >= stored.sequence:  # its writer had yet to learn that the stream began again
            cursor = replace(cursor, folded=0, rescan=0)
        return cursor, opened[0].session
    return Cursor(), ""


def adds_lane(joined: Joined, lanes: Collection[str]) -> bool:
    """Every reader applies these records in the order stored, so all agree on which joins were past the limit."""
    return joined.after is not None and f"#{joined.channel}" not in lanes and len(lanes) <= MAX_CHANNELS


async def joined_channels(session: Session) -> list[str]:
    cursor, _ = await read_cursor(session)
    lanes = {INBOX, *cursor.positions}
    subject = subjects.seen(session.me.member_id, session.me.agent, "joined")
    async for stored in streams.read_range(session.connection, session.inbox_stream, subject, cursor.folded):
        opened = stored.open(session.trust, SEEN_FRAME)
        for item in opened[0].items if opened and opened[1].address == session.me.address else ():
            if isinstance(joined := item.body, Joined):
                if adds_lane(joined, lanes):
                    lanes.add(f"#{joined.channel}")
                elif joined.after is None:
                    lanes.discard(f"#{joined.channel}")
    return sorted(lanes - {INBOX})
