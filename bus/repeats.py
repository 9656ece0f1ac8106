"""Which unread mail may have been shown before: what was handed over beyond the stored cursor."""

from squadbus.bus import streams, subjects
from squadbus.bus.cursors import source_of
from squadbus.bus.handover import ANSWER, CHANNEL, DIRECT, Handover
from squadbus.bus.limits import MAX_FRAME_ITEMS
from squadbus.bus.mail import INBOX, Cursor, Letter, Position
from squadbus.bus.station import Station


class Repeats:
    def __init__(self, handover: Handover, handed: list[Position]) -> None:
        self._handover, self._handed = handover, handed
        self._handed_earlier = tuple(handed)
        self._answered_earlier = handover.furthest(ANSWER)

    @classmethod
    async def take_over(cls, station: Station, handover: Handover, cursor: Cursor, writer: str) -> "Repeats":
        """From the reader that wrote this cursor."""
        handed = list(cursor.handed)
        if cursor.reading:
            handed = list(map(max, handed, await _handed_before_crash(station, handover, writer)))
        handover.claim(station.author.session)
        for slot, position in enumerate(handed):
            handover.note(slot, position)
        return cls(handover, handed)

    @property
    def handed(self) -> tuple[Position, Position]:
        return self._handed[DIRECT], self._handed[CHANNEL]

    def hand_over(self, letter: Letter) -> None:
        slot = DIRECT if letter.lane == INBOX else CHANNEL
        letter.possible_repeat |= letter.handed
        letter.handed = True
        if letter.position > self._handed[slot]:
            self._handed[slot] = letter.position
            self._handover.note(slot, letter.position)

    def may_have_been_shown(self, letter: Letter) -> bool:
        if letter.lane != INBOX:
            return letter.position <= self._handed_earlier[CHANNEL]
        answered = letter.item.body.reply_to is not None and letter.position <= self._answered_earlier
        return answered or letter.position <= self._handed_earlier[DIRECT]


async def _handed_before_crash(station: Station, handover: Handover, session: str) -> list[Position]:
    """Without that session's own note, anything stored so far may have been."""
    if handover.is_from(session):
        return [handover.furthest(DIRECT), handover.furthest(CHANNEL)]
    sources = source_of(station, INBOX), source_of(station, f"#{subjects.ANY}")
    return [(await streams.last_sequence(station.connection, *source), MAX_FRAME_ITEMS) for source in sources]
