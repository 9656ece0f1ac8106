"""Keeps the hub's disk from filling: it enforces budgets, stops short of a full disk, and expires mail."""

import asyncio
import logging
import shutil
import time
from collections import Counter, defaultdict

from cachetools import TTLCache

from squadbus.base.errors import Refused, SquadbusError, best_effort
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Trust, now_ms
from squadbus.bus.wire.history import CATCHING_UP
from squadbus.control.budgets import GetStorage, Overdrawn, StorageReport, Usage, describe_size, member_account
from squadbus.control.core.rules.budgets import budgets_of, name_of
from squadbus.control.rows import Member
from squadbus.control.service.controller import Controller
from squadbus.control.storage_state import DiskSpace
from squadbus.hub.activity import Activity
from squadbus.hub.alerts import CLEARED, Announcer
from squadbus.hub.extents import extents
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import disk
from squadbus.hub.storage.meter import Meter
from squadbus.hub.storage.retention import Schedule
from squadbus.identity.names import HUB

log = logging.getLogger(__name__)

_FASTEST_BYTES_PER_SECOND = 200_000_000
_LOOK_SECONDS = 0.02, 0.5  # the shortest and longest, while anything is being stored
_UNCOUNTED_SHARE = 0.25  # of the headroom: a sender goes on during a count, so the last one must be short
_IDLE_SECONDS = 5
_FRESH_SECONDS = 10
_MOST_ROWS = 1000
_PARTS = {subjects.LEDGER: "ledger", subjects.NOTES: "notes", subjects.FILES: "files"}


class StorageKeeper:
    def __init__(self, folder: HubFolder, connection: Connection, trust: Trust, controller: Controller) -> None:
        self._folder, self._connection, self._trust = folder, connection, trust
        self._controller, self._state = controller, controller.state
        self._announcer = Announcer(connection, Author(folder.credential))
        self._wake, self._due = asyncio.Event(), asyncio.Event()
        self._activity = Activity(connection, self._wake)
        self._schedule = Schedule(self._state.storage.retention, controller.engine.position.time or now_ms())
        self._askers: set[str] = set()
        self._counted_for: TTLCache[str, None] = TTLCache(1000, _FRESH_SECONDS)
        self._headroom = 0

    async def run(self) -> None:
        # Counting has a connection of its own, so that a large read never holds up a ledger record.
        async with Connection(self._folder.endpoint(), "meter") as reader, asyncio.TaskGroup() as tasks:
            self._meter = Meter(reader, self._trust)
            tasks.create_task(self._keep_budgets())
            while True:
                self._wake.clear()
                if not self._activity.is_quiet or self._connection.clustered:
                    self._due.set()
                if self._schedule.is_due(self._state.storage.retention, now_ms(), time.monotonic()):
                    tasks.create_task(self._schedule.sweep(reader, self._announcer, list(self._state.open(Member))))
                spare = await self._watch_disk()
                seconds = min(spare, self._headroom) / _FASTEST_BYTES_PER_SECOND
                await self._activity.rest(min(max(seconds, _LOOK_SECONDS[0]), _LOOK_SECONDS[1]), _IDLE_SECONDS)

    def report(self, asker: str, action: GetStorage) -> StorageReport:
        if asker not in self._counted_for:
            self._askers.add(asker)
            self._due.set()
            raise Refused(CATCHING_UP, "The hub is counting. Ask again.")
        del self._counted_for[asker]
        state, meter, budgets = self._state, self._meter, budgets_of(self._state)
        if (member := state.members.get(asker.partition("/")[0])) is None:
            raise Refused("revoked", "You are no longer a member of this squad.")
        sees_all = asker == member.name and not {"operator", "auditor"}.isdisjoint(member.roles)
        parts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for stream in meter.streams:
            for account, size in meter.totals_in(stream).items():
                parts[account][_PARTS.get(stream, "mail")] += size
        free, stopped = self._free(), budgets.stopped
        usage = [
            Usage(
                (name := name_of(state, account)) or self._former_name(account),
                meter.totals[account],
                dict(parts[account]),
                budgets.limit(account, meter.stored + free) if name else None,
                "ok" if account not in stopped else "over_budget" if stopped[account] else "silenced",
            )
            for account in {*meter.totals, *stopped}
            if sees_all or member_account(account) == member.id
        ]
        usage.sort(key=lambda one: (one.state == "ok", -one.bytes, one.name))
        return StorageReport(meter.stored, free, state.storage.disk_full, usage[:_MOST_ROWS])

    async def _keep_budgets(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self._check_budgets()
            except SquadbusError as error:
                log.warning("What members store could not be counted this time: %s", error)
                await asyncio.sleep(1)
                self._due.set()

    async def _check_budgets(self) -> None:
        state, meter, askers = self._state, self._meter, set(self._askers)
        if meter.observe(await extents(self._connection, also=[subjects.FILES])):
            self._activity.note()
        budgets, room = budgets_of(state), meter.stored + self._free()
        if askers or budgets.over or meter.uncounted >= budgets.headroom(self._totals(), room) * _UNCOUNTED_SHARE:
            await meter.count()
        budgets, totals = budgets_of(state), self._totals()
        if (over := budgets.overdrawn(totals, room)) != budgets.over:
            await self._controller.give(Overdrawn(over))
            for account in over.keys() ^ budgets.over.keys():
                await self._tell(account, over.get(account))
        before, self._headroom = self._headroom, budgets_of(state).headroom(totals, room) - meter.uncounted
        if 0 < self._headroom < before // 2:  # the wait that is under way was chosen for the earlier one
            self._wake.set()
        self._askers -= askers
        self._counted_for.update(dict.fromkeys(askers))

    def _totals(self) -> dict[str, int]:
        """Of those who can still store."""
        current = {member.id for member in self._state.members.values()}
        return {
            account: size
            for account, size in self._meter.totals.items()
            if member_account(account) in current or (account[0] == "@" and name_of(self._state, account))
        }

    async def _tell(self, account: str, limit: int | None) -> None:
        if (name := name_of(self._state, account)) is None:
            return
        people = self._operators() + [member_account(account)] * (account[0] != "@")
        if limit is None:
            now = "silenced" if account in budgets_of(self._state).stopped else "within its storage budget again"
            await self._announcer.alert(people, CLEARED, name, f"{name} is {now}.")
            return
        text = (
            f"{name} has used up its storage budget of {describe_size(limit)} on the hub, and can send no more. "
            f"Everybody else works on. `squadbus storage` shows who stores what. An operator can run "
            f"`squadbus storage delete {name} --since 1h`, or `squadbus storage budget {name} SIZE`."
        )
        await self._announcer.alert(people, "over_budget", name, text)

    async def _watch_disk(self) -> float:
        """How much can be stored before it is full. External servers have disks of their own, which this cannot see."""
        if self._folder.settings.redis is not None:
            return float("inf")
        was_full, space = self._state.storage.disk_full, disk.measure(self._folder)
        full = disk.free_reserve_if_full(self._folder) or (was_full and not space.is_roomy)
        if full != was_full:
            await self._controller.give(DiskSpace(full))
            advice = "`squadbus storage` shows who stores what; `squadbus retention` lets old mail and files expire."
            kind, text = ("disk_full", f"The hub's disk is full. {advice}") if full else (CLEARED, "The disk has room.")
            with best_effort():
                await self._announcer.alert(self._operators(), kind, "disk", text)
        if space.is_roomy and not disk.has_reserve(self._folder):
            await asyncio.to_thread(disk.make_reserve, self._folder)
        if full:
            self._activity.note()  # so that it is soon noticed when there is room again
        return float("inf") if full else space.spare

    def _free(self) -> int:
        return shutil.disk_usage(self._folder.path).free

    def _operators(self) -> list[str]:
        return [self._state.members[name].id for name in self._state.operators]

    def _former_name(self, account: str) -> str:
        member_id, slash, agent = account.partition("/")
        member = self._state.open(Member).get(member_id)
        return account if account == HUB or member is None else f"{member.name}{slash}{agent} (revoked)"
