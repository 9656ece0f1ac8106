"""An agent's unread mail: its inbox and its channels, from a stored cursor.

Mail stays pending until it is acknowledged. There is one reader per agent: a second on the same device is refused,
and one on another device takes over.
"""

import asyncio
import math
import time
from collections import OrderedDict
from dataclasses import dataclass

from msgspec.structs import replace

from squadbus.base.errors import Refused, Unreachable, best_effort
from squadbus.base.tasks import Background, Coalescer, wait_for
from squadbus.bus.mailbox.answers import RECORD_DELAY_SECONDS, Answers
from squadbus.bus.mailbox.cursors import adds_lane, read_cursor, source_of
from squadbus.bus.mailbox.read_progress import Progress, letters_in
from squadbus.bus.mailbox.reader_lock import ReaderLock
from squadbus.bus.mailbox.repeats import Repeats
from squadbus.bus.mailbox.shown_marker import ShownMarker
from squadbus.bus.nats.streams import Stored
from squadbus.bus.nats.tail import Tail
from squadbus.bus.session import Session
from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.mail import INBOX, SEEN_FRAME, START, Cursor, Joined, Landmark, Letter, Position, Taken

_READ_AHEAD_LETTERS = 2000
_READ_AHEAD_BYTES = 16 * 1024 * 1024
_OTHER_ASKER_MS = 1000
_CURSOR_INTERVAL_SECONDS = 3.0  # each cursor is a signed, synced frame, so a busy reader stores few


@dataclass
class _Lane:
    progress: Progress
    tail: Tail
    landmark: Landmark | None
    pump: "asyncio.Task[None] | None" = None
    complete_as_of: float = -math.inf  # as the tail's, but only once its letters have been admitted
    error: Unreachable | None = None  # why the last read failed


class Mailbox:
    def __init__(self, session: Session, answers: Answers, shown_marker: ShownMarker, lock: ReaderLock) -> None:
        self.unread: OrderedDict[Letter, None] = OrderedDict()  # a plain dict is slow to find its first key
        self.changed = asyncio.Event()
        self.failure: Refused | None = None
        self._session, self._answers, self._shown_marker = session, answers, shown_marker
        self._lock = lock
        self._lanes: dict[str, _Lane] = {}
        self._answering: dict[Position, Letter] = {}  # replies that an `ask` is about to return
        self._taken: dict[tuple[str, Position], int] = {}  # -> a sequence no later than the record that says so
        self._bytes = 0
        self._room = asyncio.Event()
        self._reading = True
        self._opened = asyncio.Event()
        self._records: Tail | None = None
        self._records_as_of = -math.inf
        self._background = Background(on_failure=self.fail)
        self._writer = Coalescer(self._write_cursor, RECORD_DELAY_SECONDS, _CURSOR_INTERVAL_SECONDS)

    async def open(self) -> None:
        self._lock.acquire()
        try:
            await self._restore()
        except BaseException:
            await self._background.close()
            await self._release()
            raise
        self._opened.set()

    async def close(self) -> None:
        await self._background.close()
        self._reading = False
        with best_effort():
            async with asyncio.timeout(3):
                await self.store_cursor()
        await self._release()

    async def store_cursor(self) -> None:
        """Returns once everything acknowledged so far is on disk."""
        await self._answers.out_of_turn.writer.flush()
        self._writer.poke()
        await self._writer.flush()

    async def catch_up(self, since: float | None = None) -> None:
        """Returns once `unread` holds what was stored by now, or by that monotonic time, as far as there is room.

        It takes as long as it must while mail is coming in, and gives up only on a hub that does not answer.
        """
        connection, answered_at = self._session.connection, time.monotonic()
        since = answered_at if since is None else since
        while self.failure is None:
            behind = [lane for lane in self._lanes.values() if lane.complete_as_of < since]
            if not behind or self._is_full():
                return
            error = next((lane.error for lane in behind if lane.error), None)
            if error is None and connection.up.is_set():
                answered_at = time.monotonic()
            elif time.monotonic() > answered_at + self._session.patience:
                raise error or connection.unreachable()
            for lane in behind:
                lane.tail.confirm(since)
            self.changed.clear()
            await wait_for(self.changed, 1)
        raise self.failure

    async def wait_for_change(self) -> None:
        self.changed.clear()
        if self.failure is None:
            await self.changed.wait()
        if self.failure is not None:
            raise self.failure

    def hand_over(self, letter: Letter) -> None:
        """Call this just before showing a letter, so that a crash leaves it marked as a possible repeat."""
        self._repeats.hand_over(letter)

    def acknowledge(self, letter: Letter) -> None:
        if self._remove(letter):
            if not self._lanes[letter.lane].progress.pass_over(letter):
                self._taken[letter.lane, letter.position] = self._folded
                self._answers.out_of_turn.add(letter)
            self._writer.poke()

    def leave_for_later(self, letter: Letter) -> None:
        """Keeps the letter pending but out of the way. It comes back when the mailbox is next opened."""
        if self._remove(letter):
            self._lanes[letter.lane].progress.leave_for_later(letter)

    def _remove(self, letter: Letter) -> bool:
        if letter not in self.unread:
            return False
        del self.unread[letter]
        self._bytes -= letter.size
        if not self._is_full():
            self._room.set()
        return True

    def _is_full(self) -> bool:
        return len(self.unread) >= _READ_AHEAD_LETTERS or self._bytes > _READ_AHEAD_BYTES

    async def _restore(self) -> None:
        """After the cursor, all the rest takes one round trip."""
        session, out_of_turn = self._session, self._answers.out_of_turn
        cursor, writer = await read_cursor(session)
        self._repeats = await Repeats.take_over(session, self._shown_marker, cursor, writer)
        self._folded = cursor.folded
        await out_of_turn.writer.flush()
        self._answers.on_settled = self._on_settled
        self._taken.update(dict.fromkeys(out_of_turn.unwritten, cursor.rescan))
        for name, position in ({INBOX: START} | cursor.positions).items():
            self._add_lane(name, position, cursor.marks.get(name, {}), cursor.landmarks.get(name))
        records = self._records = Tail(session.connection, session.inbox_stream, session.seen_subject, cursor.rescan)
        opening = replace(cursor, handed=self._repeats.handed, reading=True)
        self._cursor_sequence, batch = await asyncio.gather(session.record(opening), self._read_records(records))
        while batch:
            for stored in batch:
                self._fold(stored, live=False)
            batch = await self._read_records(records)
        self._background.start(self._follow_records(records))

    async def _read_records(self, records: Tail) -> list[Stored]:
        return await self._session.connection.patiently(records.read_ready, self._session.patience)

    def _add_lane(self, name: str, position: Position, marks: dict[str, int], landmark: Landmark | None) -> None:
        tail = Tail(self._session.connection, *source_of(self._session, name), max(position[0] - 1, 0), landmark)
        lane = self._lanes[name] = _Lane(Progress(position, marks), tail, landmark)
        lane.pump = self._background.start(self._pump(name, lane))

    async def _pump(self, name: str, lane: _Lane) -> None:
        tail = lane.tail
        while True:
            while self._is_full():
                self._room.clear()
                await self._room.wait()
            try:
                batch, lane.error = await tail.read_ready(), None
            except Unreachable as error:
                lane.error = error
                await self._session.connection.before_retry()
                continue
            await self._opened.wait()
            if tail.began_again_at is not None:
                self._begin_again(name, lane, tail.began_again_at)
            for stored in batch:
                if "@" in stored.subject:
                    await self._session.directory.know_signer(stored)
                for letter in letters_in(stored, name, self._session.trust):
                    if letter.item.body.reply_to and name == INBOX:
                        await self._let_other_asker_take(letter)
                    self._admit(lane.progress, letter)
                lane.progress.scanned(stored.sequence)
            lane.landmark, lane.complete_as_of = tail.landmark, tail.complete_as_of
            self.changed.set()
            await tail.wait()

    def _begin_again(self, name: str, lane: _Lane, sequence: int) -> None:
        """The hub has lost the stream from there on, and what it holds now at those sequences is new mail."""
        lane.tail.began_again_at = lane.landmark = None
        lane.progress.begin_again(sequence)
        self._writer.poke()
        for entry in [entry for entry in self._taken if entry[0] == name and entry[1][0] >= sequence]:
            del self._taken[entry]

    async def _let_other_asker_take(self, letter: Letter) -> None:
        """Another process of this agent may be waiting for this reply, and will say so within a moment."""
        tag = (letter.item.body.reply_to or "").partition("-")[0]
        if tag != self._session.author.tag and self._shown_marker.is_asking(tag):
            await asyncio.sleep(max(0, min(letter.time - now_ms(), 0) + _OTHER_ASKER_MS) / 1000)

    def _admit(self, progress: Progress, letter: Letter) -> None:
        if progress.is_behind_cursor(letter):
            return
        if not progress.admit(letter):
            self._session.trust.refused["replayed"] += 1
            return
        is_answer = letter.lane == INBOX and self._answers.offer(letter)
        if self._needs_no_showing(letter):
            progress.pass_over(letter)
            self._writer.poke()
            return
        letter.possible_repeat = self._repeats.may_have_been_shown(letter)
        if is_answer:
            self._answering[letter.position] = letter
        elif self.failure is None:
            self.unread[letter] = None
            self._bytes += letter.size

    def _needs_no_showing(self, letter: Letter) -> bool:
        if letter.reissued_for is not None and not self._takes_reissue(letter):
            return True
        is_own_post = letter.lane != INBOX and letter.signer.address == self._session.me.address
        return is_own_post or (letter.lane, letter.position) in self._taken

    def _on_settled(self, position: Position, shown: bool) -> None:
        letter = self._answering.pop(position, None)
        if shown:
            self._taken[INBOX, position] = position[0]
            if letter is not None:
                self._lanes[INBOX].progress.pass_over(letter)
                self._writer.poke()
        elif letter is not None and self.failure is None:
            later = [one for one in self.unread if one.lane == INBOX and one.position > position]
            self.unread[letter] = None
            self._bytes += letter.size
            for one in later:
                self.unread.move_to_end(one)
            self.changed.set()

    def _takes_reissue(self, letter: Letter) -> bool:
        """The masked copy takes the place of an original that was read ahead, unless that is being shown."""
        original = next((unread for unread in self.unread if unread.id == letter.id), None)
        if self._session.me.address not in (letter.reissued_for or ()) or (original and original.handed):
            return False
        if original:
            self.acknowledge(original)
        return True

    async def _follow_records(self, records: Tail) -> None:
        while True:
            await records.wait()
            batch = await self._session.connection.patiently(records.read_ready)
            if records.began_again_at is not None:
                self._folded = self._cursor_sequence = records.began_again_at - 1
                records.began_again_at = None
                self._writer.poke()  # the stored cursor may be lost too
            for stored in batch:
                self._fold(stored, live=True)
            self._records_as_of = records.complete_as_of
            self.changed.set()

    def _fold(self, stored: Stored, live: bool) -> None:
        opened = stored.open(self._session.trust, SEEN_FRAME)
        if opened is None or opened[1].address != self._session.me.address:
            return
        mine = opened[0].session == self._session.author.session
        for item in opened[0].items:
            match item.body:
                case Taken(positions) if not (live and mine):
                    self._note_taken(positions, stored.sequence - 1)
                case Joined() as joined if stored.sequence > self._folded:
                    self._change_channel(joined)
                case Cursor(reading=True) if not mine and stored.sequence > self._cursor_sequence:
                    address = self._session.me.address
                    self.fail(Refused("reader_replaced", f"Another device has started reading {address}'s mail."))
        self._folded = max(self._folded, stored.sequence)

    def _note_taken(self, positions: dict[str, list[Position]], sequence: int) -> None:
        self._taken.update({(lane, position): sequence for lane, taken in positions.items() for position in taken})
        for letter in [letter for letter in self.unread if (letter.lane, letter.position) in self._taken]:
            self._remove(letter)
            self._lanes[letter.lane].progress.pass_over(letter)

    def _change_channel(self, joined: Joined) -> None:
        name = f"#{joined.channel}"
        if adds_lane(joined, self._lanes):
            after = joined.after or 0
            self._add_lane(name, (after + 1, 0), {}, (after, joined.stored) if joined.stored else None)
        elif joined.after is None and (lane := self._lanes.pop(name, None)):
            lane.tail.close()
            if lane.pump is not None:
                lane.pump.cancel()
            for letter in [letter for letter in self.unread if letter.lane == name]:
                self._remove(letter)

    async def take_in_records(self) -> None:
        """Returns once the channels that have been joined or left so far are in effect here."""
        since = time.monotonic()
        while self._records is not None and self._records_as_of < since:
            self._records.confirm(since)
            await self.wait_for_change()

    async def _write_cursor(self) -> None:
        if self.failure is not None:
            return
        positions = {name: lane.progress.position for name, lane in self._lanes.items()}
        for entry in [entry for entry in self._taken if entry[0] not in positions or entry[1] < positions[entry[0]]]:
            del self._taken[entry]
        cursor = Cursor(
            positions,
            {name: lane.progress.marks for name, lane in self._lanes.items()},
            self._repeats.handed,
            self._folded,
            min([self._folded, *self._taken.values()]),
            self._reading,
            {name: lane.landmark for name, lane in self._lanes.items() if lane.landmark},
        )
        self._cursor_sequence = await self._session.record(cursor)

    def fail(self, refusal: Refused) -> None:
        self.failure = refusal
        self.unread.clear()
        self.changed.set()

    async def _release(self) -> None:
        await self._writer.cancel()
        self._answers.on_settled = None
        if self._records is not None:
            self._records.close()
            self._records = None
        self.changed.set()
        for lane in self._lanes.values():
            lane.tail.close()
        self._lock.release()
