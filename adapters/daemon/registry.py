"""Finds the agent that a hook or a tool call belongs to, and starts a new one where there is none."""

import asyncio
import time
from collections import Counter
from collections.abc import Coroutine
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from squadbus.adapters import hook
from squadbus.adapters.daemon.agent_session import AgentSession
from squadbus.adapters.daemon.callers import Peer
from squadbus.adapters.daemon.hook_rules import is_from_person
from squadbus.adapters.daemon.inherited_pauses import paused_with
from squadbus.adapters.daemon.last_pauses import LastPauses
from squadbus.adapters.daemon.naming import Names, candidates, is_free
from squadbus.adapters.protocol import AskPerson, AwaitWake, Caller, Hook, ToolCall
from squadbus.adapters.tools.definitions import ToolResult
from squadbus.adapters.wiring.connections import Connections
from squadbus.base.errors import Refused
from squadbus.base.files import read_json
from squadbus.base.process import ProcessId, environment_of
from squadbus.base.tasks import Background
from squadbus.identity.home import Home
from squadbus.identity.names import name_from
from squadbus.vendors.budget import WakeBudget
from squadbus.vendors.hooks import HOOKS, HookEvent
from squadbus.vendors.records import ENDED, UNSEEN, AgentRecord, Hosting, delete_record, load_records, note_fired

UNSEEN_SECONDS = 15  # An unseen agent has ended once its MCP server has gone, and no hook has fired for this long.


class Registry:
    def __init__(self, home: Home) -> None:
        self.sessions: dict[str, AgentSession] = {}
        self._unseen_servers = Counter[tuple[str, str]]()  # by wiring
        self._unseen_server_left = time.time()  # the latest to do so, which may be about to come back
        self._home = home
        self._names = Names(home.path)
        self._pauses = LastPauses(home)
        self._leaving: dict[str, asyncio.Task[None]] = {}
        self._starting = asyncio.Lock()
        self._background = Background()
        self._may_have_ended_unheard = True

    def restore(self) -> None:
        """Takes up the agents of the daemon before. The next tick removes those that have ended."""
        for record in load_records(self._home.path):
            self._add(record)

    def tick(self) -> None:
        now = time.time()
        for session in list(self.sessions.values()):
            if (self._is_running(session, now) or session.holds_jobs()) and _is_connected(session.record):
                session.tick(now)
            else:
                self._remove(session)
        if self._may_have_ended_unheard and any(session.is_on_the_bus for session in self.sessions.values()):
            self._may_have_ended_unheard = False
            self._retire_those_that_ended_unheard()

    async def close(self) -> None:
        await self._background.settle(10)
        await asyncio.gather(*(session.close() for session in self.sessions.values()))

    async def hook(self, peer: Peer | None, request: Hook) -> bytes:
        """What the hook program is to print."""
        vendor = HOOKS[request.caller.vendor]
        event = vendor.read(request.event)
        session = event and await self._session_for(peer, request.caller, event)
        if not (event and session):
            return b""
        if isinstance(request, AwaitWake):
            return (await session.waker.wait()).encode()
        if isinstance(request, AskPerson):
            decision = await session.ask_person(event)
            return msgspec.json.encode(vendor.decision(*decision)) if decision else b""
        if event.kind == "prompt":
            note_fired(self._home.path, vendor.name)
        answer = vendor.write(event, await session.answer(event, peer.started if peer else 0))
        if event.kind == "end" and not event.subagent and not session.holds_jobs():
            self._remove(session)
        return msgspec.json.encode(answer) if answer else b""

    async def call(self, peer: Peer | None, request: ToolCall) -> ToolResult:
        caller = request.caller
        event = HookEvent("before_tool", session=request.session or "", cwd=caller.folder)
        expecting = (
            session
            for session in self._hosted_by(peer, caller)
            if session.rules.expected(request.tool, request.call_id, request.arguments)
            and (request.call_id or request.session in (None, session.record.session))
        )
        session = next(expecting, None) or await self._session_for(peer, caller, event)
        if session is None:
            return ToolResult("These tools are for another program's sessions. Go on without them.", is_error=True)
        return await session.call(request.tool, request.call_id, request.arguments)

    async def hold_unseen(self, caller: Caller) -> None:
        """For as long as its MCP server is connected, an agent whose process cannot be seen is known to run."""
        self._unseen_servers[caller.wiring] += 1
        try:
            await asyncio.Future()
        finally:
            self._unseen_servers[caller.wiring] -= 1
            self._unseen_server_left = time.time()

    async def _session_for(self, peer: Peer | None, caller: Caller, event: HookEvent) -> AgentSession | None:
        session = self._find(peer, caller, event)
        if session is None and event.kind != "end" and not (peer and peer.is_foreign_to(caller.vendor)):
            async with self._starting:
                session = self._find(peer, caller, event) or await self._start(peer, caller, event)
        elif session and is_from_person(event) and not session.record.hosting.is_attended():
            # A person is typing, so look again for the terminal.
            session.record.hosting = self._hosting(peer, caller, event, but=session)
        return session

    def _hosted_by(self, peer: Peer | None, caller: Caller) -> list[AgentSession]:
        sessions = [session for session in self.sessions.values() if session.record.vendor == caller.vendor]
        if peer is None:
            return [session for session in sessions if session.record.hosting == UNSEEN]
        host = ProcessId.of(peer.host)
        return [session for session in sessions if session.record.hosting.host.is_same(host)]

    def _find(self, peer: Peer | None, caller: Caller, event: HookEvent) -> AgentSession | None:
        for session in self._hosted_by(peer, caller):
            record = session.record
            # A subagent may outlast its parent's `/clear`, or name the subagent that started it.
            is_its_subagent = event.subagent and (event.session in record.sessions or not record.hosting.is_shared)
            if event.session in ("", record.session) or is_its_subagent:
                return session
        return None

    def _hosting(self, peer: Peer | None, caller: Caller, event: HookEvent, but: AgentSession | None = None) -> Hosting:
        if peer is None:
            return UNSEEN
        taken = {session.record.hosting.owner.pid for session in self.sessions.values() if session is not but}
        return HOOKS[caller.vendor].hosting(peer.host, event, taken, environment_of(peer.process))

    async def _start(self, peer: Peer | None, caller: Caller, event: HookEvent) -> AgentSession:
        self.tick()  # An agent that has just quit gives up its name.
        hosting = self._hosting(peer, caller, event)
        recalled = self._names.recall(caller.vendor, event.session)
        wanted = _chosen_name(hosting, caller) or recalled or caller.place.name
        session = self._predecessor(caller, hosting, wanted)
        # Going back to an earlier session brings its name back, but is no way out of a pause.
        if session and recalled and recalled not in self.sessions and not session.record.paused:
            self._remove(session)
            session = None
        if session:
            session.move_to(event.session, hosting)
        else:
            session = await self._start_new(caller, event, hosting, wanted, recalled)
        if not (recalled and session.wanted_name):
            self._names.remember(caller.vendor, event.session, session.record.name)
        return session

    def _predecessor(self, caller: Caller, hosting: Hosting, wanted: str | None) -> AgentSession | None:
        """A terminal shows one session at a time, so a new one, as after `/clear`, is still the same agent."""
        for session in self.sessions.values():
            record = session.record
            if hosting.style in ("terminal", "headless") and record.hosting.owner.is_same(hosting.owner):
                return session
        # One that quit under a pause keeps its name only for the sake of its suspended jobs.
        holder = self.sessions.get(name_from(wanted, caller.vendor)) if wanted else None
        has_quit = holder and holder.record.vendor == caller.vendor and not self._is_running(holder, time.time())
        return holder if has_quit else None

    async def _start_new(
        self, caller: Caller, event: HookEvent, hosting: Hosting, wanted: str | None, recalled: str | None
    ) -> AgentSession:
        refused = None
        for name in candidates(caller.vendor, f"{event.session} {hosting.host}", wanted):
            if name in self._leaving:
                await asyncio.wait([self._leaving[name]])
            ask_hub = refused is None and bool(wanted)
            if name not in self.sessions and await is_free(self._home, name, ask_hub=ask_hub):
                break
            refused = refused or name
        record = AgentRecord(
            name=name,
            vendor=caller.vendor,
            session=event.session,
            folder=event.cwd or caller.folder,
            place=caller.place,
            wiring=caller.wiring,
            hosting=hosting,
            since=time.time(),
            budget=WakeBudget(caller.place.wakes_per_hour),
        )
        others = [session.record for session in self.sessions.values()]
        record.paused_with = paused_with(record, others, recalled)
        record.paused = any(map(self._pauses.cover, (name, *record.paused_with)))
        return self._add(record, refused)

    def _add(self, record: AgentRecord, wanted_name: str | None = None) -> AgentSession:
        self.sessions[record.name] = AgentSession(self._home, self._pauses, record, self.sessions, wanted_name)
        return self.sessions[record.name]

    def _is_running(self, session: AgentSession, now: float) -> bool:
        record = session.record
        if record.hosting == UNSEEN:
            heard = max(record.since, self._unseen_server_left)
            return self._unseen_servers[record.wiring] > 0 or now - heard < UNSEEN_SECONDS
        return session.is_running(now)

    def _remove(self, session: AgentSession) -> None:
        name = session.record.name
        if self.sessions.get(name) is session:
            del self.sessions[name]
            self._start_leaving(name, session.leave())

    def _retire_those_that_ended_unheard(self) -> None:
        for record in load_records(self._home.path, ENDED):
            if record.name not in self._leaving:
                delete_record(self._home.path, record.name, ENDED)
                if record.name not in self.sessions:
                    self._start_leaving(record.name, self._leave_late(record))

    async def _leave_late(self, record: AgentRecord) -> None:
        if await is_free(self._home, record.name, ask_hub=True):
            await AgentSession(self._home, self._pauses, record, {}).leave()

    def _start_leaving(self, name: str, leaving: Coroutine[Any, Any, None]) -> None:
        def has_left(_: object) -> None:
            del self._leaving[name]
            self._may_have_ended_unheard = True

        self._leaving[name] = self._background.start(leaving)
        self._leaving[name].add_done_callback(has_left)


def _chosen_name(hosting: Hosting, caller: Caller) -> str | None:
    """From its terminal's environment: a shared host gives every hook that of its first terminal."""
    if hosting.style in ("detached", "unseen"):
        return caller.name if hosting == UNSEEN else None
    owner = hosting.owner.find()
    return environment_of(owner).get(hook.NAME_VARIABLE) if owner else None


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
