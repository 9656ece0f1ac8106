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
from squadbus.adapters.daemon.agent_session import AgentSession
from squadbus.adapters.daemon.hook_rules import is_from_person
from squadbus.adapters.daemon.last_pauses import LastPauses
from squadbus.adapters.daemon.naming import Names, candidates, is_free
from squadbus.adapters.processes import host_of, housing_of
from squadbus.adapters.protocol import Caller, ToolCall
from squadbus.adapters.tools.definitions import ToolResult
from squadbus.adapters.wiring.connections import Connections
from squadbus.base.errors import Refused
from squadbus.base.files import read_json
from squadbus.base.process import ProcessId
from squadbus.base.tasks import Background
from squadbus.identity.home import Home
from squadbus.vendors.budget import WakeBudget
from squadbus.vendors.hooks import HOOKS, HookEvent, Hooks
from squadbus.vendors.records import ENDED, AgentRecord, HostProcess, delete_record, load_records, note_fired


class Registry:
    def __init__(self, home: Home) -> None:
        self.agent_sessions: dict[str, AgentSession] = {}
        self._home = home
        self._names = Names(home.path)
        self._pauses = LastPauses(home)
        self._leaving: dict[str, asyncio.Task[None]] = {}
        self._seating = asyncio.Lock()
        self._background = Background()

    def restore(self) -> None:
        """Takes up the agents of a switchboard that was killed. The next tick sees off those that have ended."""
        for record in load_records(self._home.path):
            self.agent_sessions[record.name] = AgentSession(self._home, self._pauses, record)

    def tick(self) -> None:
        for agent_session in list(self.agent_sessions.values()):
            if agent_session.is_running() and _is_connected(agent_session.record):
                agent_session.tick(time.time())
            else:
                self._see_off(agent_session)
        if any(agent_session.is_on_the_bus for agent_session in self.agent_sessions.values()):
            self._see_off_those_that_ended_unheard()

    async def close(self) -> None:
        await self._background.settle(10)
        await asyncio.gather(*(agent_session.close() for agent_session in self.agent_sessions.values()))

    async def hook(self, caller: Caller, payload: Mapping[str, Any]) -> dict[str, Any]:
        vendor = HOOKS[caller.vendor]
        event = vendor.read(payload)
        agent_session = event and await self._seat_for(vendor, caller, event)
        if not (event and agent_session):
            return {}
        if event.kind == "prompt":
            note_fired(self._home.path, vendor.name)
        answer = vendor.write(event.name, await agent_session.answer(event))
        if event.kind == "end":
            self._see_off(agent_session)
        return answer

    async def await_wake(self, caller: Caller, payload: Mapping[str, Any]) -> str:
        vendor = HOOKS[caller.vendor]
        event = vendor.read(payload)
        agent_session = event and await self._seat_for(vendor, caller, event)
        return await agent_session.waker.wait() if agent_session else ""

    async def call(self, request: ToolCall) -> ToolResult:
        caller = request.caller
        agent_session = next(
            (
                agent_session
                for agent_session in self.agent_sessions.values()
                if request.call_id in dict(agent_session.hook_rules.calls)
            ),
            None,
        )
        event = HookEvent("before_tool", session=request.session or "", cwd=caller.folder)
        agent_session = agent_session or await self._seat_for(HOOKS[caller.vendor], caller, event)
        assert agent_session
        return await agent_session.call(request.tool, request.arguments)

    async def _seat_for(self, vendor: Hooks, caller: Caller, event: HookEvent) -> AgentSession | None:
        host = host_of(caller.pid)
        agent_session = self._find(host, event.session)
        if agent_session is None and event.kind != "end":
            async with self._seating:
                agent_session = self._find(host, event.session) or await self._agent_session(
                    vendor, caller, host, event
                )
        elif (
            agent_session
            and event.kind == "prompt"
            and is_from_person(event.prompt)
            and not agent_session.record.housing.is_attended()
        ):
            # A person is typing, so look again for the terminal.
            agent_session.record.housing = self._housing(vendor, caller, host, event, but=agent_session)
        return agent_session

    def _find(self, host: psutil.Process, session: str) -> AgentSession | None:
        host_id = ProcessId.of(host)
        housed = (
            agent_session
            for agent_session in self.agent_sessions.values()
            if agent_session.record.housing.host.is_same(host_id)
        )
        return next((agent_session for agent_session in housed if session in ("", agent_session.record.session)), None)

    def _housing(
        self, vendor: Hooks, caller: Caller, host: psutil.Process, event: HookEvent, but: AgentSession | None = None
    ) -> HostProcess:
        taken = {
            agent_session.record.housing.owner.pid
            for agent_session in self.agent_sessions.values()
            if agent_session is not but
        }
        return housing_of(vendor, host, event, taken, _environment_of(caller.pid))

    async def _agent_session(
        self, vendor: Hooks, caller: Caller, host: psutil.Process, event: HookEvent
    ) -> AgentSession:
        self.tick()  # An agent that has just quit gives up its name.
        housing = self._housing(vendor, caller, host, event)
        recalled = self._names.recall(vendor.name, event.session)
        agent_session = self._predecessor(housing)
        # Going back to an earlier session brings its name back, but is no way out of a pause.
        if agent_session and recalled and recalled not in self.agent_sessions and not agent_session.record.paused:
            self._see_off(agent_session)
            agent_session = None
        if agent_session:
            agent_session.move_to(event.session, housing)
        else:
            agent_session = await self._new_seat(vendor, caller, event, housing, recalled)
        if not (recalled and agent_session.wanted_name):
            self._names.remember(vendor.name, event.session, agent_session.record.name)
        return agent_session

    def _predecessor(self, housing: HostProcess) -> AgentSession | None:
        """A terminal shows one session at a time, so a new one, as after `/clear`, is still the same agent."""
        if housing.style not in ("terminal", "headless"):
            return None
        return next(
            (
                agent_session
                for agent_session in self.agent_sessions.values()
                if agent_session.record.housing.owner.is_same(housing.owner)
            ),
            None,
        )

    async def _new_seat(
        self, vendor: Hooks, caller: Caller, event: HookEvent, housing: HostProcess, recalled: str | None
    ) -> AgentSession:
        chosen = _environment_of(housing.owner.pid).get(hook.NAME_VARIABLE) if housing.style != "detached" else None
        wanted = chosen or recalled or caller.place.name
        refused = None
        for name in candidates(vendor.name, f"{event.session} {housing.host}", wanted):
            if name in self._leaving:
                await asyncio.wait([self._leaving[name]])
            if name not in self.agent_sessions and await is_free(
                self._home, name, ask_hub=refused is None and bool(wanted)
            ):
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
        )
        self.agent_sessions[name] = AgentSession(self._home, self._pauses, record, wanted_name=refused)
        return self.agent_sessions[name]

    def _see_off(self, agent_session: AgentSession) -> None:
        name = agent_session.record.name
        if self.agent_sessions.get(name) is agent_session:
            del self.agent_sessions[name]
            self._start_leaving(name, agent_session.leave())

    def _see_off_those_that_ended_unheard(self) -> None:
        for record in load_records(self._home.path, ENDED):
            if record.name not in self._leaving:
                delete_record(self._home.path, record.name, ENDED)
                if record.name not in self.agent_sessions:
                    self._start_leaving(record.name, self._leave_late(record))

    async def _leave_late(self, record: AgentRecord) -> None:
        if await is_free(self._home, record.name, ask_hub=True):
            await AgentSession(self._home, self._pauses, record).leave()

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
