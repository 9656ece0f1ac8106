"""The squad as it was at a past moment, folded from the ledger's events as history has them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing, suppress
from typing import Protocol

import msgspec

from squadbus.base.errors import Unreachable
from squadbus.bus import directory
from squadbus.bus.rpc.calls import Action, Result
from squadbus.bus.wire.frames import Model
from squadbus.bus.wire.history import HistoryAction, Record, Search
from squadbus.bus.wire.limits import MAX_INTEGER
from squadbus.control.checkpoints import Checkpoint, GetCheckpoint
from squadbus.control.core.engine import Engine
from squadbus.control.core.transaction import Transaction, question
from squadbus.control.ledger import Event
from squadbus.control.rows import TABLES, Handoff, PauseRow
from squadbus.control.service.archive import Archive
from squadbus.control.squad_actions import GetStatus, Status

SCRATCH = ""  # SQLite keeps a database of this name in a private temporary file, so memory stays flat
SAVE_AFTER_CHANGES = 5000
_PROGRESS_EVENTS = 20_000
_CONTROLLER_SECONDS = 3


class Past(Model, frozen=True, omit_defaults=False):
    at: int
    status: Status
    members: list[directory.Member]
    paused: list[directory.Pause]
    handoffs: list[Handoff]  # those that were open


class Source(Protocol):
    """What a past moment is read from: a connected agent."""

    name: str

    async def do(self, action: Action[Result]) -> Result: ...

    async def ask_history(self, action: HistoryAction[Result]) -> Result: ...

    def replay(self, *, after: int, before: int, until: int, kind: str) -> AsyncIterator[Record]: ...


async def state_at(
    source: Source, squad: str, at: int, batch: str | None, progress: Callable[[str], None] | None
) -> Past:
    """From the nearest checkpoint; or from the beginning, while the controller is down."""
    parts, position = await _checkpoint(source, at, batch)
    events = source.replay(after=position, before=MAX_INTEGER, until=at, kind="ledger")
    return await fold(squad, events, at, source.name, batch, parts, progress)


async def _checkpoint(source: Source, at: int, batch: str | None) -> tuple[list[Checkpoint], int]:
    """Its parts, and its position in history."""
    before = at
    with suppress(TimeoutError, Unreachable):
        while first := await asyncio.wait_for(source.do(GetCheckpoint(before, batch)), _CONTROLLER_SECONDS):
            found = (await source.ask_history(Search(id=first.last_event, limit=1))).records
            if found and found[0].time <= at:  # history goes by when a record was stored, a moment after its own time
                rest = [await source.do(GetCheckpoint(first.time, part=part)) for part in range(1, first.parts)]
                if all(part and part.last_event == first.last_event for part in rest):
                    return [first, *filter(None, rest)], found[0].position
            before = first.time - 1
    return [], 0


async def fold(
    squad: str,
    events: AsyncIterator[Record],
    at: int,
    asker: str,
    batch: str | None,
    start: Sequence[Checkpoint] = (),
    progress: Callable[[str], None] | None = None,
) -> Past:
    with closing(Archive(SCRATCH)) as archive:
        engine = Engine(squad, archive)
        state = engine.state
        for part in start:
            for name, counts in part.closed.items():
                archive.keep("counts", name, counts)
            for saved in part.rows:
                row = msgspec.convert(saved.fields, TABLES[saved.table])
                state.write(row.table, row.key, row)
        state.unsaved.clear()
        replayed = 0
        async for record in events:
            state.apply(Event(record.event or "", record.kind, record.about[-1], record.data))
            if engine.unsaved > SAVE_AFTER_CHANGES:
                engine.save()
            if (replayed := replayed + 1) % _PROGRESS_EVENTS == 0 and progress is not None:
                progress(f"Replayed {replayed:,} events")
        engine.save()
        handoffs = [row for row in state.open(Handoff).values() if batch is None or row.batch == batch.lower()]
        return Past(
            at,
            question[GetStatus](Transaction(state, at, asker), GetStatus(batch)),
            [member.entry for member in state.members.values()],
            [pause.entry for pause in state.open(PauseRow).values()],
            sorted(handoffs, key=lambda handoff: handoff.number),
        )
