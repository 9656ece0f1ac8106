"""Puts the ledger's notices in agents' inboxes, so that they arrive also if the agent is offline.

A notice's number comes from its place in the ledger. After a crash the notifier sends the last ones again,
and readers drop those that they have had.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache

import msgspec

from squadbus.base.errors import SquadbusError
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Item
from squadbus.bus.wire.mail import NOTICE_SESSION, Mail, Notice
from squadbus.control import attention
from squadbus.control.core.state import State
from squadbus.control.ledger import Event, LedgerRecord, Position
from squadbus.control.lifecycle import INVITES_A_CLAIM
from squadbus.control.linking import live_link
from squadbus.control.rows import Handoff, PauseRow, Standby
from squadbus.identity.certificates import Credential
from squadbus.identity.names import HUB

_EVENTS_PER_RECORD = 2**20
_LINGER_SECONDS = 0.02  # lets notices share a frame, and an offer be claimed before anyone is woken for it


def _about(event: Event) -> str:
    if event.table == Standby.table:
        return str((event.fields or {})["woken_for"])
    return event.key.rpartition(" ")[0] if event.table == PauseRow.table else event.key


class Notifier:
    def __init__(
        self,
        connection: Connection,
        hub: Credential,
        state: State,
        place: Position,
        worth_telling: Callable[[Collection[str]], Iterable[str]] = list,
    ) -> None:
        self._connection, self._state, self._place = connection, state, place
        self._hub, self._worth_telling = hub, worth_telling
        self._notices: list[tuple[int, str, Event]] = []
        self._through = (place.told, place.told_sequence)
        self._hint = self._is_delivering = False
        self._arrived = asyncio.Event()

    def add(self, record: LedgerRecord, sequence: int) -> None:
        if record.told > self._place.told:  # an earlier controller got further than the archive knows
            self._place.told = record.told
            self._notices = [notice for notice in self._notices if notice[0] // _EVENTS_PER_RECORD > record.told]
        events = ((entry.by, event) for entry in record.entries for event in entry.events)
        first = record.number * _EVENTS_PER_RECORD
        self._notices += [(first + index, by, event) for index, (by, event) in enumerate(events) if event.tell]
        self._through = (record.number, sequence)
        self._hint = self._hint or any(
            attention.concerns_people(event) for entry in record.entries for event in entry.events
        )
        if self._notices or self._hint:
            self._arrived.set()
        elif not self._is_delivering:
            self._place.told, self._place.told_sequence = self._through

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            await asyncio.sleep(_LINGER_SECONDS)
            self._arrived.clear()
            if self._hint:
                self._hint = False
                self._connection.publish(attention.SUBJECT, b"")
            notices, self._notices, through = self._notices, [], self._through
            # Record numbers are used again after a restore, so its notices are a new series, with new ids.
            restored = self._state.storage.restored
            author = Author(self._hub, f"{NOTICE_SESSION}{restored or ''}")
            by_inbox, capable = defaultdict(list), cache(self._capable)
            for number, by, event in notices:
                about = _about(event)
                for address in dict.fromkeys(self._recipients(event, by, capable)):
                    # Abroad, a name without its squad would pass for one of theirs.
                    who = f"{HUB if '@' in by else by}@{self._state.squad}" if "@" in address else by
                    mail = Mail(event.text, notice=Notice(event.kind, about, who, restored))
                    by_inbox[address].append(msgspec.json.encode(Item(number, mail)))
            self._is_delivering = True
            await asyncio.gather(*(self._deliver(author, address, items) for address, items in by_inbox.items()))
            self._is_delivering = False
            self._place.told, self._place.told_sequence = through if self._notices else self._through

    def _recipients(self, event: Event, by: str, capable: Callable[[str], list[str]]) -> Iterator[str]:
        """Nobody is invited to claim work that has been taken meanwhile. Its offerer still hears what became of it."""
        if event.kind in INVITES_A_CLAIM:
            handoff = self._state.open(Handoff).get(_about(event))
            if handoff is None or (handoff.state != "offered" and handoff.transfer_to not in event.tell):
                if event.kind != "offered" and (handoff := handoff or self._state.get(Handoff, _about(event))):
                    yield from (name for name in event.tell if name == handoff.offerer)
                return
        for name in event.tell:
            if name.startswith("capability:"):
                yield from (address for address in capable(name.partition(":")[2]) if address != by)
            else:
                yield name

    def _capable(self, capability: str) -> list[str]:
        return list(self._worth_telling(self._state.capable[capability]))

    async def _deliver(self, author: Author, address: str, items: list[bytes]) -> None:
        local, _, squad = address.partition("@")
        name, _, agent = local.partition("/")
        if squad:
            link = live_link(self._state, squad)
            member_id = link.entry.member_id(address) if link else None
        else:
            member_id = member.id if (member := self._state.members.get(name)) else None
        if member_id is None:
            return
        subject = subjects.mail(member_id, agent or None, HUB)
        for wire in author.seal_all(subject, items):
            while True:
                try:
                    await streams.store(self._connection, subject, wire)
                    break
                except SquadbusError:
                    await asyncio.sleep(0.2)
