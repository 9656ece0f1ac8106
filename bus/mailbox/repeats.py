"""Which unread mail may have been shown before: what was handed over beyond the stored cursor."""

from squadbus.bus.mailbox.cursors import source_of
from squadbus.bus.mailbox.shown_marker import ANSWER, CHANNEL, DIRECT, ShownMarker
from squadbus.bus.nats import streams
from squadbus.bus.session import Session
from squadbus.bus.wire import subjects
from squadbus.bus.wire.limits import MAX_FRAME_ITEMS
from squadbus.bus.wire.mail import INBOX, Cursor, Letter, Position


class Repeats:
    def __init__(self, shown_marker: ShownMarker, handed: list[Position]) -> None:
        self._shown_marker, self._handed = shown_marker, handed
        self._handed_earlier = tuple(handed)
        self._answered_earlier = shown_marker.furthest(ANSWER)

    @classmethod
    async def take_over(cls, session: Session, shown_marker: ShownMarker, cursor: Cursor, writer: str) -> "Repeats":
        """From the reader that wrote this cursor."""
        handed = list(cursor.handed)
        if cursor.reading:
            handed = list(map(max, handed, await _handed_before_crash(session, shown_marker, writer)))
        shown_marker.claim(session.author.session)
        for slot, position in enumerate(handed):
            shown_marker.note(slot, position)
        return cls(shown_marker, handed)

    @property
    def handed(self) -> tuple[Position, Position]:
        return self._handed[DIRECT], self._handed[CHANNEL]

    def hand_over(self, letter: Letter) -> None:
        slot = DIRECT if letter.lane == INBOX else CHANNEL
        letter.possible_repeat |= letter.handed
        letter.handed = True
        if letter.position > self._handed[slot]:
            self._handed[slot] = letter.position
            self._shown_marker.note(slot, letter.position)

    def may_have_been_shown(self, letter: Letter) -> bool:
        if letter.lane != INBOX:
            return letter.position <= self._handed_earlier[CHANNEL]
        answered = letter.item.body.reply_to is not None and letter.position <= self._answered_earlier
        return answered or letter.position <= self._handed_earlier[DIRECT]


async def _handed_before_crash(session: Session, shown_marker: ShownMarker, writer: str) -> list[Position]:
    """Without that session's own note, anything stored so far may have been."""
    if shown_marker.is_from(writer):
        return [shown_marker.furthest(DIRECT), shown_marker.furthest(CHANNEL)]
    sources = source_of(session, INBOX), source_of(session, f"#{subjects.ANY}")
    return [(await streams.last_sequence(session.connection, *source), MAX_FRAME_ITEMS) for source in sources]
