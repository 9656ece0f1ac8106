"""Catching the replies that `ask` waits for, without touching the rest of the mailbox."""

import asyncio
from collections import defaultdict
from itertools import islice

from squadbus.base.errors import best_effort
from squadbus.base.tasks import Coalescer, stop
from squadbus.bus.mailbox.read_progress import letters_in
from squadbus.bus.mailbox.shown_marker import ANSWER, ShownMarker
from squadbus.bus.nats.tail import Tail
from squadbus.bus.session import Session
from squadbus.bus.wire.mail import INBOX, Letter, Position, Taken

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


class Answers:
    def __init__(self, session: Session, shown_marker: ShownMarker) -> None:
        self.out_of_turn = OutOfTurn(session)
        self.taken: dict[tuple[str, Position], int] | None = None  # an open mailbox's, to keep it up to date
        self._session, self._shown_marker = session, shown_marker
        self._waiting: dict[str, tuple[str | None, asyncio.Future[Letter]]] = {}
        self._starting: asyncio.Task[Tail] | None = None
        self._listener: asyncio.Task[None] | None = None

    async def listen(self) -> None:
        """Returns once no later reply can be missed."""
        if self._listener is not None:
            return
        session = self._session
        if self._starting is None or (self._starting.done() and self._starting.exception()):
            self._starting = asyncio.create_task(
                Tail.from_now(session.connection, session.inbox_stream, session.inbox_subject)
            )
        tail = await asyncio.shield(self._starting)
        self._listener = self._listener or asyncio.create_task(self._listen(tail))

    def expect(self, question_id: str, answerer: str | None) -> "asyncio.Future[Letter]":
        """`answerer` is None for a question put to a channel, which anyone may answer."""
        answer: asyncio.Future[Letter] = asyncio.get_running_loop().create_future()
        if not self._waiting:
            self._shown_marker.note_asking(self._session.author.tag)
        self._waiting[question_id] = (answerer, answer)
        return answer

    def forget(self, question_id: str) -> None:
        self._waiting.pop(question_id, None)

    def take(self, letter: Letter) -> bool:
        """Hands the letter to the `ask` that waits for it, if there is one."""
        answerer, answer = self._waiting.get(letter.item.body.reply_to or "", (None, None))
        if answer is None or answer.done() or answerer not in (None, letter.signer.address):
            return False
        self._shown_marker.note(ANSWER, letter.position)
        answer.set_result(letter)
        self.out_of_turn.add(letter)
        if self.taken is not None:
            self.taken[INBOX, letter.position] = letter.position[0]
        return True

    async def close(self) -> None:
        await stop(self._starting, self._listener)
        with best_effort():
            async with asyncio.timeout(3):
                await self.out_of_turn.writer.flush()
        await self.out_of_turn.writer.cancel()

    async def _listen(self, tail: Tail) -> None:
        with tail:
            while True:
                for stored in await tail.read():
                    if self._waiting:
                        for letter in letters_in(stored, INBOX, self._session.trust):
                            self.take(letter)
