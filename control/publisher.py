"""Writes the directory entries that the ledger's events have changed."""

import asyncio

from squadbus.bus import streams, subjects
from squadbus.bus.connection import Connection
from squadbus.bus.directory import Holders, Squad
from squadbus.bus.frames import Author
from squadbus.control.ledger import Event
from squadbus.control.rows import Agent, Member, Pause
from squadbus.control.state import State

_WRITES_AT_ONCE = 200


def squad_entry(state: State, term: int) -> Squad:
    return Squad(
        state.squad,
        term,
        members={name: member.entry for name, member in state.members.items()},
        pauses=tuple(pause.entry for pause in state.open(Pause).values()),
        revoked={id: member.revoked_at for id, member in state.open(Member).items() if member.revoked_at is not None},
    )


class Publisher:
    def __init__(self, connection: Connection, author: Author, state: State) -> None:
        self.squad_changed = True
        self._connection, self._author, self._state = connection, author, state
        self._names: set[str] = set()

    def follow(self, event: Event) -> None:
        if event.table == Agent.table:
            self._names.add(event.key.partition("/")[2])
        elif event.table in (Member.table, Pause.table):
            self.squad_changed = True

    async def publish_names(self) -> None:
        while self._names:
            names = [self._names.pop() for _ in range(min(len(self._names), _WRITES_AT_ONCE))]
            entries = {subjects.agent_entry(name): Holders(tuple(self._state.holders[name])) for name in names}
            await asyncio.gather(*(self._store(subject, entry) for subject, entry in entries.items()))

    async def publish_squad(self, squad: Squad) -> None:
        self.squad_changed = False
        await self._store(subjects.SQUAD_ENTRY, squad)

    async def _store(self, subject: str, entry: object) -> None:
        await streams.store(self._connection, subject, self._author.seal_one(subject, entry))
