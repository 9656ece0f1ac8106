"""The one loop that does the control plane's I/O: take calls, decide, store the record, and only then announce.

A controller serves for one term. Anything unexpected ends the term, and the next one starts from what is on disk.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import msgspec

from squadbus.base import telemetry
from squadbus.base.clock import SMALLEST_JUMP_MS, WallClock, boot_id
from squadbus.base.errors import Refused
from squadbus.base.tasks import wait_for
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.rpc.calls import Action
from squadbus.bus.rpc.server import Request, RpcServer
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust, now_ms
from squadbus.control import attention
from squadbus.control.checkpoints import GetCheckpoint
from squadbus.control.core.engine import Round
from squadbus.control.core.queues import ANY_BATCH
from squadbus.control.core.rules.claims import owned
from squadbus.control.core.rules.clocks import last_jump
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction, command, question
from squadbus.control.core.untaken import UntakenWork
from squadbus.control.governance_actions import ShowApproval
from squadbus.control.handoff_actions import Offer, Renew, Renewed, Show
from squadbus.control.inputs import ClockJump, Expire, Start
from squadbus.control.ledger import Receipt
from squadbus.control.linking import check_visitor
from squadbus.control.rows import TABLES, Approval, Handoff
from squadbus.control.service.archive import Archive
from squadbus.control.service.checkpointing import find_checkpoint
from squadbus.control.service.leases import Leases, lease_of
from squadbus.control.service.locks import Locks
from squadbus.control.service.publisher import squad_entry
from squadbus.control.service.replica import Replica
from squadbus.control.service.watchers import Watchers, is_settled
from squadbus.control.squad_actions import GetHealth, Health
from squadbus.identity.certificates import Credential
from squadbus.identity.names import member_of

_SAVE_AFTER_CHANGES = 2000
_SAVE_AFTER_SECONDS = 0.5
_IDLE_SECONDS = 2
_SLOW_SERVER_SECONDS = 0.5
_MOST_BATCHES_IN_HEALTH = 1000
_MOST_REFUSED_IN_HEALTH = 10
_LOOK_FOR_UNTAKEN_SECONDS = 5


class PresenceSource(Protocol):
    """What the controller needs to know of who is around."""

    def saw(self, address: str, now: int) -> None: ...

    def is_connected(self, address: str) -> bool: ...

    def worth_telling(self, addresses: Collection[str]) -> Iterable[str]: ...


@dataclass
class Host:
    """What the hub around a controller adds to it."""

    reconcile: Callable[[State], Awaitable[None]]  # gives each member its account and inbox, and no more
    first_input: Action[Any]  # founds the squad if the ledger is empty
    presence: PresenceSource
    questions: dict[type[Action[Any]], Callable[[str, Any], object]] = field(default_factory=dict)  # asker, action


class Controller:
    def __init__(
        self, connection: Connection, hub: Credential, trust: Trust, archive: Archive, locks: Locks, host: Host
    ) -> None:
        self.replica = Replica(connection, hub, trust, archive, host.presence.worth_telling)
        self.engine = self.replica.engine
        self.state = self.engine.state
        self.term = now_ms()
        self._connection, self._trust, self._locks, self._host = connection, trust, locks, host
        self._questions = dict(host.questions)
        self._questions[GetHealth] = self._health
        self._questions[GetCheckpoint] = lambda asker, action: find_checkpoint(archive, self._id_of(asker), action)
        self._rpc_server = RpcServer(
            connection, self.replica.author, trust, "control", [*command, *question, *self._questions]
        )
        self._leases = Leases(self.state, locks)
        self._watchers = Watchers()
        self._untaken = UntakenWork(self.state)
        self._clock = WallClock()
        self._boot = boot_id()
        self._jump = 0  # by how much the clock has been set, until the ledger has that
        self._inputs: list[tuple[Action[Any], asyncio.Future[Receipt]]] = []
        self._locks_were_up = False
        self._save_due = False
        self._committed = asyncio.Event()
        self._tracing = None
        if telemetry.is_on():
            from squadbus.control.service.tracing import tracing

            self._tracing = tracing()

    async def serve(self, name: str, ready: Callable[[], None]) -> None:
        await self.replica.publisher.begin()
        try:
            self._start_clock()
            round = self.engine.begin(await self._now(), locks_up=False)
            if not self.engine.position.number:
                self.engine.give(round, self._host.first_input)
            self.engine.give(round, Start(name))
            await self._commit(round)
            self._locks.first_record = self.engine.position.number
            await self._locks.tick(self._leases.refill)
            ready()
            if self._tracing:
                self._tracing.serving = self.state, self._trust
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._locks.keep(self._leases.refill, self._rpc_server.has_calls.set))
                tasks.create_task(self.replica.notifier.run())
                tasks.create_task(self._keep_time())
                while True:
                    await self._rpc_server.has_calls.wait()
                    await self._serve_round()
        finally:
            if self._tracing:
                self._tracing.serving = None
            await self._rpc_server.close()

    def give(self, action: Action[Any]) -> "asyncio.Future[Receipt]":
        """Has an outside input decided and recorded."""
        receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._inputs.append((action, receipt))
        self._rpc_server.has_calls.set()
        return receipt

    def session_ended(self, member_id: str, session: str) -> None:
        self.engine.waiting.drop_session(member_id, session)
        self._watchers.drop_session(member_id, session)

    async def _serve_round(self) -> None:
        await self._check_server_before_lapses()
        engine, started = self.engine, time.time_ns()
        round = engine.begin(await self._now(), self._locks.up)
        if round.locks_up and not self._locks_were_up:
            engine.waiting.try_all_again()
        self._locks_were_up = round.locks_up
        inputs, self._inputs = self._inputs, []
        receipts = [engine.give(round, action) for action, _ in inputs]
        for lapse in self._leases.take_lapses():
            engine.give(round, lapse)
        if self.state.is_due(round.time):
            engine.give(round, Expire())
        for request in self._rpc_server.take(postpone=self._needs_no_record):
            self._host.presence.saw(request.signer.address, round.time)
            engine.submit(round, request)
            if round.is_full:
                break
        more_waiting = not engine.serve_waiting(round)
        engine.wake(round, self._host.presence.is_connected)

        if round.entries:
            await self._commit(round)
        else:
            if round.has_unrecorded:
                await self.replica.require_latest()
            self._prepare_replies(round)
        for (_, future), receipt in zip(inputs, receipts, strict=True):
            if not future.done():
                future.set_result(receipt)
        for request in self._rpc_server.take_postponed():
            self._answer(request)
        self._rpc_server.flush()
        if more_waiting or self._inputs or self._locks.lapsed or self._locks.up != round.locks_up:
            self._rpc_server.has_calls.set()
        if self._tracing and (round.entries or round.has_unrecorded):
            self._tracing.observe(self.state, round, started)
        await asyncio.sleep(0)  # the replies go out, and more calls come in, before anything slow
        if self._save_due or engine.unsaved > _SAVE_AFTER_CHANGES:
            self.replica.save()
            self._save_due = False

    def _needs_no_record(self, request: Request) -> bool:
        """Without Redis a renewal goes through the ledger, whose compare-and-set proves that we still lead."""
        return type(request.action) not in command or (self._locks.up and isinstance(request.action, Renew))

    def _start_clock(self) -> None:
        """Within one boot, we know how the clock was set while the hub was down. Else only that it went back."""
        position = self.engine.position
        if position.clock is not None and position.clock[0] == self._boot != "":
            self._clock = WallClock(position.clock[1])
        now, self._jump = self._clock.read()
        if (behind := position.time + self._jump - now) >= SMALLEST_JUMP_MS:
            self._jump -= behind

    async def _now(self) -> int:
        """If the clock has been set, the ledger has that before anything else is decided."""
        now, jump = self._clock.read()
        by, self._jump = self._jump + jump, 0
        if by:
            self.engine.position.time, after = now, None
            while True:
                round = self.engine.begin(now, self._locks.up)
                after = msgspec.json.decode(self.engine.give(round, ClockJump(by, after)).result)
                await self._commit(round)
                if after is None:
                    break
            self._save_due = True
        return now

    async def _commit(self, round: Round) -> None:
        publisher = self.replica.publisher
        record, _ = await asyncio.gather(self.replica.store(round), self._sign_while_storing(round))
        self.engine.position.clock = self._boot, self._clock.offset
        self._committed.set()
        for entry in record.entries:
            for event in entry.events:
                self._leases.follow(event)
        await publisher.publish_names()
        if publisher.squad_changed:
            squad = squad_entry(self.state, self.term)
            self._trust.revoked = squad.revoked
            await self._host.reconcile(self.state)
            await self._rpc_server.serve(squad.members.values())
            await publisher.publish_squad(squad)

    async def _sign_while_storing(self, round: Round) -> None:
        """If the record is not stored the term ends, and these replies are never sent."""
        self._prepare_replies(round)
        self._rpc_server.seal()

    def _prepare_replies(self, round: Round) -> None:
        for request, reply in round.replies:
            self._rpc_server.reply(request, reply)
        for request, handoff_id in round.offers:
            self._watchers.add(handoff_id, request)
        for event in (event for entry in round.entries for event in entry.events):
            if event.key in self._watchers:
                row = self.state.get(TABLES[event.table], event.key)
                if isinstance(row, Handoff | Approval) and is_settled(row):
                    for request in self._watchers.pop(event.key):
                        self._rpc_server.answer(request, row, later=isinstance(request.action, Offer))

    def _answer(self, request: Request) -> None:
        action = request.action
        self._host.presence.saw(request.signer.address, now_ms())
        try:
            if "@" in request.signer.address:
                check_visitor(self.state, request.signer.address, action)
            if isinstance(action, Renew):
                self._renew(request, action)
                return
            hosted = self._questions.get(type(action))
            result = hosted(request.signer.address, action) if hosted else self.engine.ask(request, now_ms())
        except Refused as refusal:
            self._rpc_server.refuse(request, refusal)
            return
        waits = isinstance(action, Show | ShowApproval) and request.item.body.mode == "wait"
        if waits and isinstance(result, Handoff | Approval) and not is_settled(result):
            self._watchers.drop_expired(result.id, now_ms())
            self._watchers.add(result.id, request)
        else:
            self._rpc_server.answer(request, result)

    def _renew(self, request: Request, action: Renew) -> None:
        handoff = owned(Transaction(self.state, now_ms(), request.signer.address), action.id, action.fence)
        confirm = partial(self._rpc_server.answer, request, Renewed(handoff.id, handoff.lease))
        self._locks.renew(lease_of(handoff), confirm)

    def _id_of(self, address: str) -> str:
        member = self.state.members.get(member_of(address))
        return member.id if member else ""

    def _health(self, asker: str, action: GetHealth) -> Health:
        self.engine.save()
        batches = [batch for batch in self.state.open_counts if batch != ANY_BATCH][-_MOST_BATCHES_IN_HEALTH:]
        return Health(
            self.state.squad,
            self.term,
            self.engine.position.number,
            "up" if self._locks.up else "down",
            dict(self._trust.refused + Counter(replayed=self.engine.replayed)),
            {batch: dict(self.state.open_counts[batch] + self.state.closed.counts(batch)) for batch in batches},
            self.engine.refusals.most_refused(now_ms(), _MOST_REFUSED_IN_HEALTH),
            last_jump(self.state).at,
            last_jump(self.state).by,
        )

    async def _check_server_before_lapses(self) -> None:
        """If nats-server stood still, renewals could not get through, and that is not the owners' fault."""
        if self._locks.lapsed:
            started = time.monotonic()
            await streams.last(self._connection, subjects.DIRECTORY, subjects.SQUAD_ENTRY)
            if time.monotonic() - started > _SLOW_SERVER_SECONDS:
                self._locks.start_afresh()

    async def _keep_time(self) -> None:
        saved, looked = (0, 0), 0.0
        while True:
            position, soon = self.engine.position, now_ms() + _IDLE_SECONDS * 1000
            if saved == (position.number, position.told) and not self.state.is_due(soon):
                await wait_for(self._committed, _IDLE_SECONDS)
            self._committed.clear()
            await asyncio.sleep(_SAVE_AFTER_SECONDS)
            now, jump = self._clock.read()
            self._jump += jump
            if saved != (saved := (position.number, position.told)):
                self._save_due = True
            if self._save_due or self._jump or self.state.is_due(now):
                self._rpc_server.has_calls.set()
            if time.monotonic() - looked > _LOOK_FOR_UNTAKEN_SECONDS:
                looked = time.monotonic()
                if self._untaken.look(now):
                    self._connection.publish(attention.SUBJECT, b"")
