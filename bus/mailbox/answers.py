"""Catching the replies that `ask` waits for, without touching the rest of the mailbox."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from squadbus.base.errors import best_effort
from squadbus.base.tasks import Coalescer, stop
from squadbus.bus.mailbox.read_progress import letters_in
from squadbus.bus.mailbox.shown_marker import ANSWER, ShownMarker
from squadbus.bus.nats.tail import Tail
from squadbus.bus.session import Session
from squadbus.bus.wire.mail import INBOX, START, Letter, Position, Taken

RECORD_DELAY_SECONDS = 0.05
RECORD_INTERVAL_SECONDS = 0.5
_POSITIONS_PER_RECORD = 20_000


class OutOfTurn:
    """Stores which letters were shown ahead of the cursor."""

    def __init__(self, session: Session) -> None:
        self.unwritten: dict[tuple[str, Position], None] = {}
        self.writer = Coalescer(self._write, RECORD_DELAY_SECONDS, RECORD_INTERVAL_SECONDS)
        self._session = session

    def add(self, letter: Letter) -> None:
        self.unwritten[letter.lane, letter.position] = None
        self.writer.poke()

    async def _write(self) -> None:
        for _ in range(0, len(self.unwritten), _POSITIONS_PER_RECORD):
            batch = list(islice(self.unwritten, _POSITIONS_PER_RECORD))
            positions = defaultdict(list)
            for lane, position in batch:
                positions[lane].append(position)
            await self._session.record(Taken(positions))
            for entry in batch:
                del self.unwritten[entry]


@dataclass(slots=True)
class _Question:
    answerer: str | None  # None for a question put to a channel, which anyone may answer
    answer: "asyncio.Future[Letter]"
    is_final: Callable[[Letter], bool] | None
    letter: Letter | None = None
    interim: set[str] = field(default_factory=set)  # the ids of replies that `is_final` was shown, and turned down


class Answers:
    """A reply counts as shown only when its `ask` returns it. If the `ask` is cancelled first, it is unread mail."""

    def __init__(self, session: Session, shown_marker: ShownMarker) -> None:
        self.out_of_turn = OutOfTurn(session)
        self.on_settled: Callable[[Position, bool], None] | None = None  # an open mailbox hears if it was shown
        self._session, self._shown_marker = session, shown_marker
        self._waiting: dict[str, _Question] = {}
        self._furthest = START
        self._starting: asyncio.Task[Tail] | None = None
        self._listener: asyncio.Task[None] | None = None

    @property
    def is_listening(self) -> bool:
        return self._listener is not None

    async def listen(self) -> None:
        """Returns once no later reply can be missed."""
        if self._listener is not None:
            return
        if self._starting is None or (self._starting.done() and self._starting.exception()):
            self._starting = asyncio.create_task(self._from_now())
        tail = await asyncio.shield(self._starting)
        self._listener = self._listener or asyncio.create_task(self._listen(tail))

    def expect(
        self, question_id: str, answerer: str | None, is_final: Callable[[Letter], bool] | None
    ) -> "asyncio.Future[Letter]":
        answer: asyncio.Future[Letter] = asyncio.get_running_loop().create_future()
        if not self._waiting:
            self._shown_marker.note_asking(self._session.author.tag)
        self._waiting[question_id] = _Question(answerer, answer, is_final)
        return answer

    def offer(self, letter: Letter) -> bool:
        """Whether this letter is the answer that an `ask` is about to return."""
        question = self._waiting.get(letter.item.body.reply_to or "")
        if question is None or question.answerer not in (None, letter.signer.address):
            return False
        if not (question.answer.done() or letter.id in question.interim):
            try:
                if question.is_final is None or question.is_final(letter):
                    question.letter = letter
                    question.answer.set_result(letter)
                else:
                    question.interim.add(letter.id)
                    self._settle(letter, shown=True)
            except Exception as error:  # the asker's own code failed
                question.answer.set_exception(error)
        return question.letter is not None and question.letter.position == letter.position

    def settle(self, question_id: str, answer: "asyncio.Future[Letter]", shown: bool) -> None:
        """Ends the wait. `shown` says that the answer is being returned, with no `await` in between."""
        question = self._waiting.get(question_id)
        if question is None or question.answer is not answer:  # the same request has been put again meanwhile
            return
        if (letter := self._waiting.pop(question_id).letter) is not None:
            self._settle(letter, shown)

    def _settle(self, letter: Letter, shown: bool) -> None:
        if shown:
            self._furthest = max(letter.position, self._furthest)
            self._shown_marker.note(ANSWER, self._furthest)
            self.out_of_turn.add(letter)
        if self.on_settled is not None:
            self.on_settled(letter.position, shown)

    async def close(self) -> None:
        await stop(self._starting, self._listener)
        with best_effort():
            async with asyncio.timeout(3):
                await self.out_of_turn.writer.flush()
        await self.out_of_turn.writer.cancel()

    async def _from_now(self) -> Tail:
        source = self._session.inbox_stream, self._session.inbox_subject
        return Tail.following(await self._session.last(*source), self._session.connection, *source)

    async def _listen(self, tail: Tail) -> None:
        with tail:
            while True:
                for stored in await tail.read():
                    if self._waiting:
                        for letter in letters_in(stored, INBOX, self._session.trust):
                            self.offer(letter)
