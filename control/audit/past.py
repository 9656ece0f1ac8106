"""The squad as it was at a past moment, folded from the ledger's events as history has them."""

from collections.abc import AsyncIterator
from contextlib import closing

from squadbus.bus import directory
from squadbus.bus.wire.frames import Model
from squadbus.bus.wire.history import Record
from squadbus.control.core.engine import Engine
from squadbus.control.core.transaction import Transaction, question
from squadbus.control.ledger import Event
from squadbus.control.rows import Handoff, PauseRow
from squadbus.control.service.archive import Archive
from squadbus.control.squad_actions import GetStatus, Status

SCRATCH = ""  # SQLite keeps a database of this name in a private temporary file, so memory stays flat
SAVE_AFTER_CHANGES = 5000


class Past(Model, frozen=True, omit_defaults=False):
    at: int
    status: Status
    members: list[directory.Member]
    paused: list[directory.Pause]
    handoffs: list[Handoff]  # those that were open


async def fold(squad: str, events: AsyncIterator[Record], at: int, asker: str, batch: str | None) -> Past:
    with closing(Archive(SCRATCH)) as archive:
        engine = Engine(squad, archive)
        state = engine.state
        async for record in events:
            state.apply(Event(record.event or "", record.kind, record.about[-1], record.data))
            if engine.unsaved > SAVE_AFTER_CHANGES:
                engine.save()
        engine.save()
        handoffs = [row for row in state.open(Handoff).values() if batch is None or row.batch == batch.lower()]
        return Past(
            at,
            question[GetStatus](Transaction(state, at, asker), GetStatus(batch)),
            [member.entry for member in state.members.values()],
            [pause.entry for pause in state.open(PauseRow).values()],
            sorted(handoffs, key=lambda handoff: handoff.number),
        )
