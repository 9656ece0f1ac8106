"""The hub's side of presence: it listens to heartbeats, answers `who`, and stores changes of state."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import partial

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.directory import scopes_of
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.nats.throttle import subscribe_throttled
from squadbus.bus.outbox import Outbox
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Item, Trust, encode, now_ms
from squadbus.bus.wire.notes import Note
from squadbus.control import attention
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction
from squadbus.control.rows import Agent
from squadbus.identity.certificates import Credential
from squadbus.identity.names import HUB, member_of
from squadbus.presence.model import BEAT_FRAME, Presence, Who
from squadbus.presence.roster import Roster

_BEATS_PER_SECOND = 3000  # from one member
_STORE_SECONDS = 0.1
_SWEEP_EVERY = 20


class PresenceService:
    def __init__(self, connection: Connection, hub: Credential, trust: Trust, state: State) -> None:
        self._connection, self._trust, self._state = connection, trust, state
        self._author = Author(hub)
        self._outbox = Outbox(connection, self._author)
        self._roster = Roster(now_ms(), [*state.members, *state.open(Agent)])
        self._listening: set[str] = set()
        self._stored: dict[str, str] = {}  # address -> the state that history has
        self._changes: list[Presence] = []
        self._hint = False

    def listen(self, member_ids: Iterable[str]) -> None:
        for member_id in set(member_ids) - self._listening:
            self._listening.add(member_id)
            subject = subjects.heartbeat(member_id)
            subscribe_throttled(
                self._connection, self._trust, subject, partial(self._on_beat, subject), _BEATS_PER_SECOND
            )

    def session_ended(self, member_id: str, session: str) -> None:
        if address := self._roster.end(member_id, session):
            self._compare(address)

    def who(self, asker: str, who: Who, linked: Iterator[Presence]) -> list[Presence]:
        state, capability = self._state, who.capability and who.capability.lower()
        afar = {one.name: one for one in linked if not capability or capability in one.capabilities}
        names = [*state.capable[capability], *afar] if capability else [*state.members, *state.open(Agent), *afar]
        if who.name is not None:
            wanted = Transaction(state, 0, asker).find(who.name)
            names = [wanted] if "/" in wanted and wanted in names else [n for n in names if member_of(n) == wanted]
        names = sorted(name for name in names if who.after is None or name > who.after)
        return [afar.get(name) or self.describe(name) for name in names[: who.limit]]

    async def run(self) -> None:
        subject = subjects.note("presence", HUB)
        try:
            while True:
                for address in self._roster.expire(now_ms()):
                    self._compare(address)
                for _ in range(_SWEEP_EVERY):
                    await asyncio.sleep(_STORE_SECONDS)
                    changes, self._changes = self._changes, []
                    hint, self._hint = self._hint, False
                    stored = [self._outbox.put(subject, self._note(presence)) for presence in changes]
                    await asyncio.gather(*stored, return_exceptions=True)
                    if hint:
                        self._connection.publish(attention.SUBJECT, b"")
        finally:
            await self._outbox.close()

    def _note(self, presence: Presence) -> bytes:
        note = Note(f"{presence.name} is {presence.state}", (presence.name,), msgspec.to_builtins(presence))
        return encode(Item(self._author.next_number(), note))

    def describe(self, address: str) -> Presence:
        agent = self._state.open(Agent).get(address)
        pauses = [pause.entry for pause in self._state.pauses_in(scopes_of(address))] if agent else []
        return self._roster.describe(address, agent.capabilities if agent else (), pauses, now_ms())

    def _compare(self, address: str) -> None:
        presence = self.describe(address)
        if presence.state != self._stored.get(address):
            self._hint |= (
                presence.state in attention.AGENT_STATES or self._stored.get(address) in attention.AGENT_STATES
            )
            self._stored[address] = presence.state
            self._changes.append(presence)

    def _on_beat(self, subject: str, received: Received) -> None:
        try:
            frame, signer = self._trust.open(received.data, subject, BEAT_FRAME)
        except Refused as refusal:
            self._trust.refused[refusal.code] += 1
            return
        known = signer.agent is None or signer.address in self._state.open(Agent)
        if frame.items and known and self._trust.revoked_at(signer) is None:
            item = frame.items[-1]
            if self._roster.beat(signer.member_id, frame.session, signer.address, item.n, item.body, now_ms()):
                self._compare(signer.address)
            else:
                self._trust.refused["replayed"] += 1
