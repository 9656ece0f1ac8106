"""The hub's side of presence: it listens to heartbeats, answers `who`, and stores changes of state."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

import msgspec

from squadbus.base.clock import WallClock
from squadbus.base.errors import Refused
from squadbus.base.tasks import wait_for
from squadbus.bus.directory import scopes_of
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.nats.throttle import subscribe_throttled
from squadbus.bus.outbox import Outbox
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Item, Trust, encode, now_ms
from squadbus.bus.wire.notes import Note
from squadbus.control import attention
from squadbus.control.core.engine import Engine
from squadbus.control.core.rules.moves import batch_name
from squadbus.control.core.rules.pauses import claims_in
from squadbus.control.core.state import IndexFailure
from squadbus.control.core.transaction import Transaction
from squadbus.control.rows import Agent
from squadbus.control.service.archive import Archive
from squadbus.identity.certificates import Credential
from squadbus.identity.names import HUB, member_of
from squadbus.presence.model import BEAT_FRAME, Presence, Who
from squadbus.presence.roster import Roster
from squadbus.presence.sightings import Seen, Sightings

_BEATS_PER_SECOND = 3000  # from one member
_STORE_SECONDS = 0.1
_SWEEP_SECONDS = 2.0
_SAVE_SECONDS = 30.0
_OFTEN_REFUSED = 100
_SIGHTINGS = "sightings", ""


def load_sightings(archive: Archive) -> Sightings:
    return Sightings(archive.value(*_SIGHTINGS, Seen) or {}, now_ms)


class PresenceService:
    def __init__(
        self,
        connection: Connection,
        hub: Credential,
        trust: Trust,
        engine: Engine,
        sightings: Sightings,
        archive: Archive,
    ) -> None:
        self._connection, self._trust, self._state = connection, trust, (state := engine.state)
        self._refusals, self._sightings, self._archive = engine.refusals, sightings, archive
        self._clock = WallClock()
        self._author = Author(hub)
        self._outbox = Outbox(connection, self._author)
        self._roster = Roster(now_ms(), [*state.members, *state.open(Agent)])
        self._listening: set[str] = set()
        self._stored: dict[str, str] = {}  # address -> the state that history has
        self._changes: list[Presence] = []
        self._hint = False
        self._changed = asyncio.Event()
        sightings.is_connected = self._roster.is_connected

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
        if (batch := batch_name(who.batch)) is not None:
            names = list({handoff.owner or "" for handoff in claims_in(state, f"batch:{batch}")}.intersection(names))
        if who.present:
            present = self._sightings.present(names)
            names = [name for name in names if name in present or name in afar or name in state.owned]
        names = sorted(name for name in names if who.after is None or name > who.after)
        return [afar.get(name) or self.describe(name, batch) for name in names[: who.limit]]

    async def run(self) -> None:
        swept = saved = time.monotonic()
        try:
            while True:
                if await wait_for(self._changed, _SWEEP_SECONDS):
                    await asyncio.sleep(_STORE_SECONDS)
                if (now := time.monotonic()) - swept >= _SWEEP_SECONDS:
                    swept = now
                    for address in self._roster.expire(self._now()):
                        self._compare(address)
                if now - saved >= _SAVE_SECONDS:
                    saved = now
                    self._save_sightings()
                await self._store_changes()
        finally:
            self._save_sightings()
            await self._outbox.close()

    async def _store_changes(self) -> None:
        self._changed.clear()
        changes, self._changes = self._changes, []
        hint, self._hint = self._hint, False
        stored = [self._outbox.put(subjects.note("presence", HUB), self._note(presence)) for presence in changes]
        await asyncio.gather(*stored, return_exceptions=True)
        if hint:
            self._connection.publish(attention.SUBJECT, b"")

    def _note(self, presence: Presence) -> bytes:
        note = Note(f"{presence.name} is {presence.state}", (presence.name,), msgspec.to_builtins(presence))
        return encode(Item(self._author.next_number(), note))

    def describe(self, address: str, batch: str | None = None) -> Presence:
        agent = self._state.open(Agent).get(address)
        pauses = [pause.entry for pause in self._state.pauses_in(scopes_of(address, batch))] if agent else []
        presence = self._roster.describe(address, agent.capabilities if agent else (), pauses, now := self._now())
        if (refused := self._refusals.about(address, now)) and refused.count >= _OFTEN_REFUSED:
            return msgspec.structs.replace(presence, refused=f"refused {refused.count:,} times, last as {refused.code}")
        return presence

    def _now(self) -> int:
        now, jump = self._clock.read()
        if jump:
            self._roster.shift(jump)
        return now

    def _save_sightings(self) -> None:
        if self._sightings.changed:
            agents, seen = self._state.open(Agent), self._sightings.seen
            self._sightings.seen, self._sightings.changed = {one: seen[one] for one in seen if one in agents}, False
            with suppress(IndexFailure):  # on a full disk, say; nothing depends on it
                self._archive.keep(*_SIGHTINGS, self._sightings.seen)

    def _compare(self, address: str) -> None:
        presence = self.describe(address)
        if presence.state != self._stored.get(address):
            self._hint |= (
                presence.state in attention.AGENT_STATES or self._stored.get(address) in attention.AGENT_STATES
            )
            self._stored[address] = presence.state
            self._changes.append(presence)
            self._changed.set()

    def _on_beat(self, subject: str, received: Received) -> None:
        try:
            frame, signer = self._trust.open(received.data, subject, BEAT_FRAME)
        except Refused as refusal:
            self._trust.refused[refusal.code] += 1
            return
        known = signer.agent is None or signer.address in self._state.open(Agent)
        if frame.items and known and self._trust.revoked_at(signer) is None:
            item = frame.items[-1]
            if self._roster.beat(
                signer.member_id, frame.session, signer.address, item.n, item.body, now := self._now()
            ):
                running = self._roster.is_connected(signer.address)
                self._sightings.saw(signer.address, now, running)
                self._compare(signer.address)
            else:
                self._trust.refused["replayed"] += 1
