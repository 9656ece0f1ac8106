"""Making a ledger with lost records whole again, without touching the records that can stay.

A lost record gets a stand-in, as a redacted one does, which carries the hash that the next record names. Its events
come from history's index, which checksums them. Where that lacks them, later events that rest on them are dropped too.
"""

from contextlib import closing
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.directory import Member
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import stream_state
from squadbus.bus.redaction import StandIn, read_stream, stand_in_subject, unsigned
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Trust
from squadbus.control import rows
from squadbus.control.audit.past import SAVE_AFTER_CHANGES, SCRATCH
from squadbus.control.core.engine import Engine
from squadbus.control.ledger import RECORD_FRAME, REPAIRED, Entry, Event, LedgerRecord, Receipt, record_hash
from squadbus.control.linking import Link
from squadbus.control.service.archive import Archive
from squadbus.hub.alerts import Announcer
from squadbus.hub.folder import HubFolder
from squadbus.hub.history.index import Index
from squadbus.hub.storage.deletion import delete


@dataclass
class LedgerPatch:
    recovered: list[int] = field(default_factory=list)  # the lost records whose effect is known
    unknown: list[int] = field(default_factory=list)  # and those whose effect is not
    dropped: list[str] = field(default_factory=list)  # the rows whose later changes rested on those
    since: int = 0  # when the record before the first loss was made
    told: int = 0
    members: dict[str, Member] = field(default_factory=dict)
    accounts: list[str] = field(default_factory=list)  # on the server: of members, former members and links
    stand_ins: list[StandIn] = field(default_factory=list)
    appended: list[bytes] = field(default_factory=list)

    async def apply(self, connection: Connection, announcer: Announcer) -> None:
        for stand_in in self.stand_ins:
            await announcer.store(stand_in_subject(subjects.LEDGER, stand_in.sequence), stand_in)
            await delete(connection, subjects.LEDGER, stand_in.sequence)
        for wire in self.appended:
            await streams.store(connection, subjects.LEDGER_RECORD, wire)


async def plan_patch(folder: HubFolder, connection: Connection, index: Index | None, once_had: int) -> LedgerPatch:
    """Changes nothing. `once_had` is how many records the ledger is known to have had."""
    last = (await stream_state(connection, subjects.LEDGER))["last_seq"]
    trust = Trust(folder.settings.root)
    with closing(Archive(SCRATCH)) as archive:
        planner = _Planner(Engine(folder.settings.squad, archive), Author(folder.credential), index, last)
        async for found in read_stream(connection, trust, subjects.LEDGER, 0, last):
            stored = found.stored
            record = trust.open(stored.data, stored.subject, RECORD_FRAME, stored.vouched)[0].items[0].body
            planner.stand_in_up_to(stored.sequence - 1, record.previous)
            planner.take(record, stored.data, stored.sequence, found.microseconds)
        planner.stand_in_up_to(max(last, once_had), None)
        if not planner.engine.state.operators:
            raise Refused("beyond_repair", "The records that founded the squad are lost. Restore a backup.")
        planner.patch.members = {name: member.entry for name, member in planner.engine.state.members.items()}
        wires = (link.wire for link in planner.engine.state.open(Link).values() if link.wire)
        planner.patch.accounts = [*planner.engine.state.open(rows.Member), *wires]
    return planner.patch


class _Planner:
    def __init__(self, engine: Engine, author: Author, index: Index | None, last: int) -> None:
        self.engine, self.patch = engine, LedgerPatch()
        self._author, self._index, self._last = author, index, last
        self._microseconds = 0

    def take(self, record: LedgerRecord, wire: bytes, sequence: int, microseconds: int) -> None:
        if record.previous != self.engine.position.hash:
            raise Refused("beyond_repair", f"Ledger record {record.number} is from another history. Restore a backup.")
        self._microseconds = microseconds
        if (entries := self._apply(record.entries)) != record.entries:
            self._put(replace(record, rules=REPAIRED, frames=[], entries=entries), sequence, record_hash(wire))
        else:
            self.engine.commit(record, wire, sequence)
        self.patch.told = record.told
        if self.engine.unsaved > SAVE_AFTER_CHANGES:
            self.engine.save()

    def stand_in_up_to(self, last_lost: int, its_hash: str | None) -> None:
        position, patch = self.engine.position, self.patch
        for sequence in range(position.sequence + 1, last_lost + 1):
            patch.since = patch.since or position.time
            entries = self._from_index(number := position.number + 1, sequence)
            (patch.unknown if entries is None else patch.recovered).append(number)
            time, entries = max(position.time, self._microseconds // 1000), self._apply(entries or [])
            record = LedgerRecord(number, position.hash, time, REPAIRED, False, patch.told, [], entries)
            self._put(record, sequence, its_hash if sequence == last_lost else None)

    def _apply(self, entries: list[Entry]) -> list[Entry]:
        """The entries, without the events that change a row whose making is lost."""
        applied, is_whole = [], True
        for entry in entries:
            events = []
            for event in entry.events:
                try:
                    self.engine.state.apply(event)
                    events.append(event)
                except msgspec.ValidationError:
                    if not self.patch.unknown:
                        raise
                    is_whole = False
                    if (row := f"{event.table} {event.key}") not in self.patch.dropped:
                        self.patch.dropped.append(row)
            applied.append(replace(entry, events=tuple(events), call=None, input=Raw(b"null")))
        return entries if is_whole else applied

    def _put(self, record: LedgerRecord, sequence: int, known_hash: str | None) -> None:
        wire = self._author.seal_one(subjects.LEDGER_RECORD, record)
        if sequence > self._last:
            self.patch.appended.append(wire)
        else:
            body = wire[wire.index(b",") + 1 : -1]
            wire = unsigned(body, wire).replace(
                record_hash(wire).encode(), (known_hash or record_hash(wire)).encode(), 1
            )
            stand_in = StandIn(subjects.LEDGER, sequence, subjects.LEDGER_RECORD, self._microseconds, Raw(wire))
            self.patch.stand_ins.append(stand_in)
        self.engine.commit(record, wire, sequence)

    def _from_index(self, number: int, sequence: int) -> list[Entry] | None:
        index = self._index
        if index is None or not index.has_read_record(sequence):
            return None
        entries = []
        for found in index.ledger_events(number):
            told, self._microseconds = found.record, max(self._microseconds, found.position)
            event = Event(told.event or "", told.kind, told.about[-1], told.data, (), told.text, found.readers)
            entries.append(Entry(told.sender, Receipt(""), (event,), cause=told.cause))
        return entries
