"""Writes the directory entries that the ledger's events have changed."""

import asyncio

from squadbus.bus import directory
from squadbus.bus.directory import Holders, Squad, squad_frame
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author
from squadbus.bus.wire.links import BATCH, revocations_from
from squadbus.control.budgets import Budgets
from squadbus.control.core.rules.budgets import refusals_by_scope
from squadbus.control.core.state import State
from squadbus.control.ledger import Event
from squadbus.control.linking import Link, RevokedDevice, revocations
from squadbus.control.rows import Agent, Member, PauseRow
from squadbus.control.storage_state import StorageState
from squadbus.identity.names import HUB

_WRITES_AT_ONCE = 200


def squad_entry(state: State, term: int) -> Squad:
    links = [link for link in state.open(Link).values() if link.root is not None]
    pauses, revoked = [pause.entry for pause in state.open(PauseRow).values()], revocations(state)
    for link in links:
        revoked |= revocations_from(link.entry.squad, link.revoked.items())
        # A linked squad's pause holds our agents only in their work on its own batches.
        batches = (name for name in link.theirs.paused if name.startswith(BATCH))
        pauses += [directory.Pause(f"{batch}@{link.name}", f"{HUB}@{link.name}", link.since) for batch in batches]
    departures = [(one.revoked_at, one.name) for one in state.open(Member).values() if one.revoked_at is not None]
    return Squad(
        state.squad,
        term,
        members={name: member.entry for name, member in state.members.items()},
        pauses=tuple(pauses),
        revoked=revoked,
        links={link.name: link.entry for link in links},
        restored=state.storage.restored,
        disk_full=state.storage.disk_full,
        over_budget=refusals_by_scope(state),
        departed={name: at for at, name in sorted(departures)},
    )


class Publisher:
    def __init__(self, connection: Connection, author: Author, state: State) -> None:
        self.squad_changed = True
        self._connection, self._author, self._state = connection, author, state
        self._names: set[str] = set()
        self._sequence: int | None = None

    async def begin(self) -> None:
        """From now on each write is a compare-and-set, so that a deposed controller cannot hide a later pause."""
        info = await streams.manage(self._connection, f"STREAM.INFO.{subjects.DIRECTORY}")
        self._sequence = info["state"]["last_seq"]

    def follow(self, event: Event) -> None:
        if event.table == Agent.table:
            self._names.add(event.key.partition("/")[2])
        elif event.table in (
            Member.table,
            PauseRow.table,
            Link.table,
            RevokedDevice.table,
            StorageState.table,
            Budgets.table,
        ):
            self.squad_changed = True

    async def publish_names(self) -> None:
        if self._sequence is None and await streams.last(self._connection, subjects.DIRECTORY, subjects.SQUAD_ENTRY):
            return  # the directory is not being rebuilt, and another controller may be keeping it
        while self._names:
            names = [self._names.pop() for _ in range(min(len(self._names), _WRITES_AT_ONCE))]
            entries = {subjects.agent_entry(name): Holders(tuple(self._state.holders[name])) for name in names}
            await asyncio.gather(*(self._store(to, self._author.seal_one(to, entry)) for to, entry in entries.items()))

    async def publish_squad(self, squad: Squad) -> None:
        self.squad_changed = False
        await self._store(subjects.SQUAD_ENTRY, squad_frame(self._author, squad))

    async def _store(self, subject: str, wire: bytes) -> None:
        if (after := self._sequence) is not None:
            self._sequence = after + 1
        await streams.store(self._connection, subject, wire, after=after)
