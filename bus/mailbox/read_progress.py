"""One source of mail in a mailbox: what has been read ahead, what is shown, and where the cursor stands."""

from collections import deque
from collections.abc import Iterator

from squadbus.bus.nats.streams import Stored
from squadbus.bus.redaction import Reissue, reissue_in
from squadbus.bus.wire.frames import Trust, session_tag
from squadbus.bus.wire.limits import MAX_FRAME_ITEMS
from squadbus.bus.wire.mail import MAIL_FRAME, NOTICE_SESSION, Letter, Position

_STORED_MARKS = 128
_LIVE_MARKS = 50_000


def letters_in(stored: Stored, lane: str, trust: Trust) -> Iterator[Letter]:
    if (opened := stored.open(trust, MAIL_FRAME)) is None:
        return
    frame, signer = opened
    tag = session_tag(signer.key_ids[-1], frame.session)
    if carried := reissue_in(frame, signer, trust):
        yield from _reissued(*carried, stored.sequence, lane, f"{tag}.{frame.items[0].n}", trust)
        return
    size = len(stored.data) // max(len(frame.items), 1)
    for index, item in enumerate(frame.items):
        if item.body.notice is not None and signer.role != "hub":
            trust.refused["forged"] += 1
            continue
        position = (stored.sequence, index)
        yield Letter(f"{tag}-{item.n}", item, signer, frame.on_behalf_of, frame.time, lane, position, tag, size)


def _reissued(reissue: Reissue, wire: bytes, sequence: int, lane: str, mark: str, trust: Trust) -> Iterator[Letter]:
    frame, signer = trust.open(wire, reissue.subject, MAIL_FRAME, vouched=True)
    tag = session_tag(signer.key_ids[-1], frame.session)
    for index, readers in reissue.unread:
        item, position = frame.items[index], (sequence, index)
        yield Letter(
            f"{tag}-{item.n}", item, signer, frame.on_behalf_of, frame.time, lane, position, mark, reissued_for=readers
        )


class Progress:
    """Pure bookkeeping. The cursor never passes a letter that has not been shown."""

    def __init__(self, position: Position, marks: dict[str, int]) -> None:
        self.marks = dict(marks)  # as of the cursor
        self._marks_ahead = dict(marks)
        self._scanned = position
        self._ahead: deque[Letter] = deque()
        self._pinned: Position | None = None

    @property
    def position(self) -> Position:
        return self._pinned or (self._ahead[0].position if self._ahead else self._scanned)

    def is_behind_cursor(self, letter: Letter) -> bool:
        return letter.position < self._scanned

    def admit(self, letter: Letter) -> bool:
        """False for a duplicate: a sender's retry, or a replay."""
        if letter.item.n <= self._marks_ahead.get(_mark_of(letter), -1):
            return False
        _remember(self._marks_ahead, letter, _LIVE_MARKS)
        self._ahead.append(letter)
        return True

    def scanned(self, sequence: int) -> None:
        self._scanned = (sequence + 1, 0)

    def begin_again(self, sequence: int) -> None:
        """The stream uses this and later sequences anew. What was read ahead of them moves to just before."""
        before = (sequence - 1, MAX_FRAME_ITEMS)
        self._scanned = min(self._scanned, (sequence, 0))
        self._pinned = self._pinned and min(self._pinned, before)
        for letter in self._ahead:
            letter.position = min(letter.position, before)

    def pass_over(self, letter: Letter) -> bool:
        """Marks the letter shown. False if it was out of turn, so that the cursor cannot yet say so."""
        letter.shown = True
        while self._ahead and self._ahead[0].shown:
            passed = self._ahead.popleft()
            if self._pinned is None or passed.position < self._pinned:
                _remember(self.marks, passed, _STORED_MARKS)
        return letter.position < self.position

    def leave_for_later(self, letter: Letter) -> None:
        """Forgets the letter but holds the cursor before it, so that the next reader finds it."""
        self._pinned = min(self.position, letter.position)
        self.pass_over(letter)


def _mark_of(letter: Letter) -> str:
    notice = None if letter.reissued_for else letter.item.body.notice
    return f"{NOTICE_SESSION}.{letter.signer.squad}.{notice.restored}" if notice else letter.tag


def _remember(marks: dict[str, int], letter: Letter, most: int) -> None:
    mark = _mark_of(letter)
    marks.pop(mark, None)
    marks[mark] = letter.item.n
    if len(marks) > most:
        del marks[next(old for old in marks if not old.startswith(f"{NOTICE_SESSION}."))]
