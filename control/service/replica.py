"""One reader's copy of the ledger's effect, and the one way in which records are replayed into it or added."""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import stream_state
from squadbus.bus.redaction import read_stream
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Trust
from squadbus.control.core.engine import Engine, Round
from squadbus.control.ledger import RECORD_FRAME, LedgerRecord, check_version
from squadbus.control.service import checkpointing
from squadbus.control.service.archive import Archive
from squadbus.control.service.notifier import Notifier
from squadbus.control.service.publisher import Publisher
from squadbus.identity.certificates import Credential

_SAVE_AFTER_CHANGES = 20_000


class Replica:
    def __init__(
        self,
        connection: Connection,
        hub: Credential,
        trust: Trust,
        archive: Archive,
        worth_telling: Callable[[Collection[str]], Iterable[str]] = list,
    ) -> None:
        self.author = Author(hub)
        self.engine = Engine(hub.signer.squad_name, archive)
        self.notifier = Notifier(connection, hub, self.engine.state, self.engine.position, worth_telling)
        self.publisher = Publisher(connection, self.author, self.engine.state)
        self._connection, self._trust, self._archive = connection, trust, archive
        self._read = 0  # a standby catches up again and again

    async def catch_up(self, told: int | None = None) -> None:
        """Replays the records that the archive lacks, and those whose notices may not have been delivered.

        With `told`, the notices of later records count as undelivered, whatever the ledger says.
        """
        engine, position = self.engine, self.engine.position
        after, last = max(position.told_sequence, self._read), await self._last_sequence()
        async for found in read_stream(self._connection, self._trust, subjects.LEDGER, after, last):
            stored, record = found.stored, self._open(found.stored)
            self._read = stored.sequence
            self.notifier.add(record if told is None else replace(record, told=min(record.told, told)), stored.sequence)
            if stored.sequence > position.sequence:
                engine.replay(record, stored.data, stored.sequence)
                self._follow(record)
            if engine.unsaved > _SAVE_AFTER_CHANGES or checkpointing.is_due(position):
                await self.publisher.publish_names()
                self.save()

    def save(self) -> None:
        """Call it only between rounds."""
        self.engine.save(even_if_unchanged=True)
        if checkpointing.is_due(self.engine.position):
            checkpointing.save_checkpoint(self._archive, self.engine.state, self.engine.position)

    async def store(self, round: Round) -> LedgerRecord:
        """Raises `conflict` if another writer has added a record. The replica is of no use after any failure."""
        record = self.engine.record(round)
        wire = self.author.seal_one(subjects.LEDGER_RECORD, record)
        sequence = await streams.store(
            self._connection, subjects.LEDGER_RECORD, wire, after=self.engine.position.sequence
        )
        self.engine.commit(record, wire, sequence)
        self.notifier.add(record, sequence)
        self._follow(record)
        return record

    async def require_latest(self) -> None:
        """For an answer that no record of its own will vouch for."""
        if await self._last_sequence() != self.engine.position.sequence:
            raise Refused("conflict", "Another writer got there first.")

    async def _last_sequence(self) -> int:
        return int((await stream_state(self._connection, subjects.LEDGER))["last_seq"])

    def _open(self, stored: streams.Stored) -> LedgerRecord:
        try:
            return self._trust.open(stored.data, stored.subject, RECORD_FRAME, stored.vouched)[0].items[0].body
        except Refused as refusal:
            if refusal.code == "malformed":
                check_version(stored.data)
            message = f"The ledger's record at sequence {stored.sequence} is damaged. {refusal.message}"
            raise Refused("ledger_damaged", f"{message} Run `squadbus repair`, or restore a backup.") from None

    def _follow(self, record: LedgerRecord) -> None:
        for entry in record.entries:
            for event in entry.events:
                self.publisher.follow(event)
