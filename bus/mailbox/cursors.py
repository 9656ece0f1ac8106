"""Where an agent's mail is and how far it has read, found without becoming its reader."""

from squadbus.bus.nats import streams
from squadbus.bus.nats.tail import Tail
from squadbus.bus.session import Session
from squadbus.bus.wire import subjects
from squadbus.bus.wire.mail import INBOX, SEEN_FRAME, Cursor, Joined


def source_of(session: Session, lane: str) -> tuple[str, str]:
    """A lane's stream and subject."""
    if lane == INBOX:
        return session.inbox_stream, session.inbox_subject
    return subjects.CHANNELS, subjects.channel(lane[1:], subjects.ANY)


async def read_cursor(session: Session) -> tuple[Cursor, str, int]:
    """The stored cursor, the session that wrote it, and its sequence."""
    subject = subjects.seen(session.me.member_id, session.me.agent, "cursor")
    stored = await streams.last(session.connection, session.inbox_stream, subject)
    opened = stored and stored.open(session.trust, SEEN_FRAME)
    if stored and opened and opened[0].items and isinstance(cursor := opened[0].items[-1].body, Cursor):
        return cursor, opened[0].session, stored.sequence
    return Cursor(), "", 0


async def joined_channels(session: Session) -> list[str]:
    cursor, _, _ = await read_cursor(session)
    lanes = set(cursor.positions) - {INBOX}
    subject = subjects.seen(session.me.member_id, session.me.agent, "joined")
    with Tail(session.connection, session.inbox_stream, subject, cursor.folded) as tail:
        async for stored in tail.backlog():
            opened = stored.open(session.trust, SEEN_FRAME)
            for item in opened[0].items if opened else ():
                if isinstance(item.body, Joined):
                    (lanes.discard if item.body.after is None else lanes.add)(f"#{item.body.channel}")
    return sorted(lanes)
