"""Finds the agent that a hook or a tool call belongs to, seating a new one where there is none."""

import asyncio
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil

from squadbus.adapters import hook
from squadbus.adapters.budget import WakeBudget
from squadbus.adapters.processes import Housing, host_of, housing_of
from squadbus.adapters.protocol import Caller, ToolCall
from squadbus.adapters.records import ENDED, AgentRecord, delete_record, load_records, note_fired
from squadbus.adapters.switchboard.conduct import is_from_person
from squadbus.adapters.switchboard.last_pauses import LastPauses
from squadbus.adapters.switchboard.naming import Names, candidates, is_free
from squadbus.adapters.switchboard.seat import Seat
from squadbus.adapters.tools.definitions import ToolResult
from squadbus.adapters.vendors.catalog import VENDORS
from squadbus.adapters.vendors.vendor import Event, Vendor
from squadbus.adapters.wiring.connections import Connections
from squadbus.bus.tasks import Background
from squadbus.identity.errors import Refused
from squadbus.identity.files import read_json
from squadbus.identity.home import Home
from squadbus.presence.process import ProcessId


class Board:
    def __init__(self, home: Home) -> None:
        self.seats: dict[str, Seat] = {}
        self._home = home
        self._names = Names(home.path)
        self._pauses = LastPauses(home)
        self._leaving: dict[str, asyncio.Task[None]] = {}
        self._seating = asyncio.Lock()
        self._background = Background()

    def restore(self) -> None:
        """Takes up the agents of a switchboard that was killed. The next tick sees off those that have ended."""
        for record in load_records(self._home.path):
            self.seats[record.name] = Seat(self._home, self._pauses, record)

    def tick(self) -> None:
        for seat in list(self.seats.values()):
            if seat.is_running() and _is_connected(seat.record):
                seat.tick(time.time())
            else:
                self._see_off(seat)
        if any(seat.is_on_the_bus for seat in self.seats.values()):
            self._see_off_those_that_ended_unheard()

    async def close(self) -> None:
        await self._background.settle(10)
        await asyncio.gather(*(seat.close() for seat in self.seats.values()))

    async def hook(self, caller: Caller, payload: Mapping[str, Any]) -> dict[str, Any]:
        vendor = VENDORS[caller.vendor]
        event = vendor.read(payload)
        seat = event and await self._seat_for(vendor, caller, event)
        if not (event and seat):
            return {}
        if event.kind == "prompt":
            note_fired(self._home.path, vendor.name)
        answer = vendor.write(event.name, await seat.answer(event))
        if event.kind == "end":
            self._see_off(seat)
        return answer

    async def await_wake(self, caller: Caller, payload: Mapping[str, Any]) -> str:
        vendor = VENDORS[caller.vendor]
        event = vendor.read(payload)
        seat = event and await self._seat_for(vendor, caller, event)
        return await seat.waker.wait() if seat else ""

    async def call(self, request: ToolCall) -> ToolResult:
        caller = request.caller
        seat = next((seat for seat in self.seats.values() if request.call_id in dict(seat.conduct.calls)), None)
        event = Event("before_tool", session=request.session or "", cwd=caller.folder)
        seat = seat or await self._seat_for(VENDORS[caller.vendor], caller, event)
        assert seat
        return await seat.call(request.tool, request.arguments)

    async def _seat_for(self, vendor: Vendor, caller: Caller, event: Event) -> Seat | None:
        host = host_of(caller.pid)
        seat = self._find(host, event.session)
        if seat is None and event.kind != "end":
            async with self._seating:
                seat = self._find(host, event.session) or await self._seat(vendor, caller, host, event)
        elif seat and event.kind == "prompt" and is_from_person(event.prompt) and not seat.record.housing.is_attended():
            # A person is typing, so look again for the terminal.
            seat.record.housing = self._housing(vendor, caller, host, event, but=seat)
        return seat

    def _find(self, host: psutil.Process, session: str) -> Seat | None:
        host_id = ProcessId.of(host)
        housed = (seat for seat in self.seats.values() if seat.record.housing.host.is_same(host_id))
        return next((seat for seat in housed if session in ("", seat.record.session)), None)

    def _housing(
        self, vendor: Vendor, caller: Caller, host: psutil.Process, event: Event, but: Seat | None = None
    ) -> Housing:
        taken = {seat.record.housing.owner.pid for seat in self.seats.values() if seat is not but}
        return housing_of(vendor, host, event, taken, _environment_of(caller.pid))

    async def _seat(self, vendor: Vendor, caller: Caller, host: psutil.Process, event: Event) -> Seat:
        self.tick()  # An agent that has just quit gives up its name.
        housing = self._housing(vendor, caller, host, event)
        recalled = self._names.recall(vendor.name, event.session)
        seat = self._predecessor(housing)
        # Going back to an earlier session brings its name back, but is no way out of a pause.
        if seat and recalled and recalled not in self.seats and not seat.record.paused:
            self._see_off(seat)
            seat = None
        if seat:
            seat.move_to(event.session, housing)
        else:
            seat = await self._new_seat(vendor, caller, event, housing, recalled)
        if not (recalled and seat.wanted_name):
            self._names.remember(vendor.name, event.session, seat.record.name)
        return seat

    def _predecessor(self, housing: Housing) -> Seat | None:
        """A terminal shows one session at a time, so a new one, as after `/clear`, is still the same agent."""
        if housing.style not in ("terminal", "headless"):
            return None
        return next((seat for seat in self.seats.values() if seat.record.housing.owner.is_same(housing.owner)), None)

    async def _new_seat(
        self, vendor: Vendor, caller: Caller, event: Event, housing: Housing, recalled: str | None
    ) -> Seat:
        chosen = _environment_of(housing.owner.pid).get(hook.NAME_VARIABLE) if housing.style != "detached" else None
        wanted = chosen or recalled or caller.place.name
        refused = None
        for name in candidates(vendor.name, f"{event.session} {housing.host}", wanted):
            if name in self._leaving:
                await asyncio.wait([self._leaving[name]])
            if name not in self.seats and await is_free(self._home, name, ask_hub=refused is None and bool(wanted)):
                break
            refused = refused or name
        record = AgentRecord(
            name=name,
            vendor=vendor.name,
            session=event.session,
            folder=event.cwd or caller.folder,
            place=caller.place,
            wiring=caller.wiring,
            housing=housing,
            since=time.time(),
            paused=self._pauses.cover(name),
            budget=WakeBudget(caller.place.wakes_per_hour),
            mode_asks=vendor.starts_asking(psutil.Process(housing.host.pid).cmdline()),
        )
        self.seats[name] = Seat(self._home, self._pauses, record, wanted_name=refused)
        return self.seats[name]

    def _see_off(self, seat: Seat) -> None:
        name = seat.record.name
        if self.seats.get(name) is seat:
            del self.seats[name]
            self._start_leaving(name, seat.leave())

    def _see_off_those_that_ended_unheard(self) -> None:
        for record in load_records(self._home.path, ENDED):
            if record.name not in self._leaving:
                delete_record(self._home.path, record.name, ENDED)
                if record.name not in self.seats:
                    self._start_leaving(record.name, self._leave_late(record))

    async def _leave_late(self, record: AgentRecord) -> None:
        if await is_free(self._home, record.name, ask_hub=True):
            await Seat(self._home, self._pauses, record).leave()

    def _start_leaving(self, name: str, leaving: Coroutine[Any, Any, None]) -> None:
        self._leaving[name] = self._background.start(leaving)
        self._leaving[name].add_done_callback(lambda _: self._leaving.pop(name))


def _is_connected(record: AgentRecord) -> bool:
    """After `disconnect` its hooks no longer ask, so the roster must not go on vouching for it."""
    file, key = record.wiring
    try:
        return key in _places_in(file, Path(file).stat().st_mtime_ns)
    except (OSError, Refused):
        return False


@lru_cache(maxsize=16)
def _places_in(file: str, _changed_at: int) -> frozenset[str]:
    return frozenset(read_json(Path(file), Connections).places)


def _environment_of(pid: int) -> dict[str, str]:
    with suppress(psutil.Error):
        return psutil.Process(pid).environ()
    return {}
