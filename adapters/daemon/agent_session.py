"""One running vendor agent: joins its hooks, its tools and its waker to the bus."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from squadbus.adapters.daemon import alerts, roster_status
from squadbus.adapters.daemon.enforcement import Enforcement, Report
from squadbus.adapters.daemon.hook_rules import LAST_WORDS_CHARACTERS, PAUSED, HookRules, Situation, is_from_person
from squadbus.adapters.daemon.hub_connection import PATIENCE_SECONDS, HubConnection
from squadbus.adapters.daemon.last_pauses import LastPauses
from squadbus.adapters.daemon.permissions import Decision, Permissions
from squadbus.adapters.daemon.provenance import record_edits, record_turn
from squadbus.adapters.daemon.waker import Waker
from squadbus.adapters.tools.definitions import ToolResult
from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import Background
from squadbus.bus.directory import Pause
from squadbus.control.squad_actions import Retire
from squadbus.identity.home import Home
from squadbus.identity.names import member_of
from squadbus.sdk.repositories import checkout_of
from squadbus.vendors.hooks import HOOKS, HookEvent, Reply
from squadbus.vendors.records import ENDED, AgentRecord, Hosting, delete_record, save_record
from squadbus.vendors.session_index import note_session

BATCH_SECONDS = 0.2  # mail that comes together makes one wake
SETTLE_SECONDS = 5  # a new agent's first hook waits this long to learn whether it is paused
PROMPT_SECONDS = 1.5  # a prompt that is answered sooner is not worth an alert
LEAVE_SECONDS = 8
IDLE_OWNER_SECONDS = 300


class AgentSession:
    def __init__(
        self,
        home: Home,
        last_pauses: LastPauses,
        record: AgentRecord,
        sessions: Mapping[str, "AgentSession"],
        wanted_name: str | None = None,
    ) -> None:
        self.record = record
        self.wanted_name = wanted_name  # the name that it asked for, if a live agent has that
        self.pauses: list[Pause] = []  # those that cover its own name
        self._home, self._last_pauses, self._sessions = home, last_pauses, sessions
        self._vendor = vendor = HOOKS[record.vendor]
        self.rules = HookRules(record, vendor)
        self.waker = Waker(vendor, record, self._refresh)
        self._enforcement = Enforcement(record, vendor, self._save)
        self._permissions = Permissions(home.path, record, vendor)
        self._hub = HubConnection(home, record, self._refresh)
        self._background = Background()
        self._notices = [f"The name {wanted_name} is in use, so this agent is {record.name}."] if wanted_name else []
        self._told: set[str] = set()  # what its person has been told since their last turn
        self._edited: dict[Path, None] = {}  # in this turn
        self._saved = b""
        self._indexed: tuple[str, str | None] | None = None
        self._reported: object = None
        self._has_stopped = False  # whether it has been reported as stopped by this pause
        self._turn_note: asyncio.Task[None] | None = None
        self._waking: asyncio.Task[None] | None = None
        self._prompt_alert: asyncio.Task[None] | None = None
        self._is_leaving = False
        if record.state == "waiting":
            self._background.start(self._tidy_prompts())
        self._save()

    @property
    def is_on_the_bus(self) -> bool:
        return self._hub.agent is not None and self._hub.agent.connected

    def is_running(self, now: float) -> bool:
        record, hosting = self.record, self.record.hosting
        if not hosting.host.find():
            return False
        # Codex's daemon finishes a turn after the person has quit, and a pause must still reach it.
        if record.state == "working" or not hosting.is_shared:
            return True
        is_between_turns = hosting.style == "detached" and now - record.since > SETTLE_SECONDS
        return bool(hosting.owner.find()) and not is_between_turns

    def holds_jobs(self) -> bool:
        """Then it stays after its CLI has quit, so that they are continued when the pause is lifted, and no sooner."""
        return self.record.paused and any(id.find() for id in self.record.suspended)

    def move_to(self, session: str, hosting: Hosting) -> None:
        """The same agent, with a new context."""
        self.record.session, self.record.hosting = session, hosting
        self.rules.needs_briefing = True

    async def answer(self, event: HookEvent, started: float) -> Reply:
        """`started` is when the hook program began."""
        await self._hub.settle(SETTLE_SECONDS)
        event = self.rules.attribute(event)
        self._learn_from(event)
        self._follow_delivery(event)
        self._permissions.follow(event)
        situation = await self._situation_at(event)
        reply = self.rules.answer(event, situation, time.time(), started)
        if not event.subagent:
            self._follow_turn(event, reply, situation)
        if event.kind == "permission" and self.record.hosting.style != "headless" and not self._prompt_alert:
            self._prompt_alert = self._background.start(self._alert_while_waiting())
        if self._hub.agent:
            self._hub.agent.heartbeat.progress()
        self._refresh()
        return reply

    async def ask_person(self, event: HookEvent) -> Decision | None:
        if event.own_tool and self._vendor.asks_for_own_tools:
            return Decision(True)

        def answered(allowed: bool = True) -> None:
            self.rules.prompt_answered(event, allowed)
            self._refresh()

        await self._hub.settle(PATIENCE_SECONDS)
        decision = await self._permissions.ask(self._hub.agent, event, answered) if self._hub.agent else None
        if decision:
            answered(decision.allowed)
        return decision

    async def call(self, tool: str, call_id: str | None, arguments: dict[str, Any]) -> ToolResult:
        await self._hub.settle(PATIENCE_SECONDS)
        if (toolbox := self._hub.toolbox) is None:
            why = self._hub.why_absent()
            return ToolResult(f"You are not on the bus, so nothing was done. Go on with other work. {why}", True)
        # Each call should have passed the hook. If this one did not, no pause would stop the agent's other tools.
        toolbox.hooked = self.record.hooked = bool(self.rules.expected(tool, call_id, arguments))
        subagent = self.rules.caller_of(tool, call_id, arguments)
        toolbox.workspace.folder = Path(self.record.folder)
        toolbox.may_wait = lambda: self.record.budget.take(time.time())
        if self.record.paused and not toolbox.hooked:
            self._refresh()
            return ToolResult(PAUSED, is_error=True)
        if self._turn_note and self.is_on_the_bus:
            await asyncio.wait([self._turn_note], timeout=PATIENCE_SECONDS)
        try:
            return await toolbox.call(tool, arguments, subagent)
        finally:
            self._refresh()

    def tick(self, now: float) -> None:
        record = self.record
        if record.state == "idle" and not record.paused:
            situation = self._situation()
            if situation.news and (obstacle := self.waker.obstacle(now)) and record.hosting.style != "headless":
                self._tell_once("unwoken", f"{situation.address} has unread mail but cannot be woken: {obstacle}.")
            if situation.owned and now - record.since > IDLE_OWNER_SECONDS:
                self._tell_once("idle", f"{situation.address} owns {', '.join(situation.owned)} but is idle.")
        self._refresh()

    async def leave(self) -> None:
        """Its claims are no longer renewed, so they are its own again only if it is resumed in time."""
        self._is_leaving = True
        self.waker.dismiss()
        self._permissions.close()
        self._enforcement.lift()
        delete_record(self._home.path, self.record.name)
        await self._hub.settle(SETTLE_SECONDS)
        try:
            async with asyncio.timeout(LEAVE_SECONDS):
                await self._sign_off()
        except (Unreachable, TimeoutError):
            with suppress(OSError):
                save_record(self._home.path, self.record, ENDED)
        except Refused:
            pass  # Its member was revoked, or another program has its name.
        await self.close()

    async def close(self) -> None:
        self._is_leaving = True
        await self._background.settle(1)
        await self._background.close()
        await self._hub.close()

    async def _sign_off(self) -> None:
        agent, toolbox = self._hub.agent, self._hub.toolbox
        if not (agent and toolbox and agent.connected):
            raise self._hub.why_absent()
        await record_edits(agent, Path(self.record.folder), list(self._edited))
        words = self._vendor.last_words(self.record)[-LAST_WORDS_CHARACTERS:]
        await alerts.last_words(agent, toolbox.work.owned, words)
        await agent.do(Retire(agent.name))
        await toolbox.unread_mail.report_unread()
        await agent.unreserve()

    def _learn_from(self, event: HookEvent) -> None:
        record = self.record
        if event.kind == "after_tool" and not event.failed:
            self._edited |= dict.fromkeys(Path(event.cwd, path) for path in event.edits)
        if event.subagent:
            return
        record.transcript = event.transcript or record.transcript
        # Its folder bounds what the tools may send, so it follows a move to another worktree, but not every `cd`.
        if event.cwd not in ("", record.folder):
            checkout = checkout_of(Path(event.cwd))
            if checkout and checkout != checkout_of(Path(record.folder)):
                record.folder = str(checkout)

    def _follow_delivery(self, event: HookEvent) -> None:
        """Mail counts as shown only when the vendor reports that the result which held it has come back."""
        if toolbox := self._hub.toolbox:
            if event.kind == "after_tool" and event.own_tool == "read_mail" and not event.failed:
                toolbox.unread_mail.confirm(event.subagent)
            elif (event.own_tool == "read_mail" and event.failed) or event.kind in ("start", "prompt", "stop", "halt"):
                toolbox.unread_mail.take_back(event.subagent)

    def _follow_turn(self, event: HookEvent, reply: Reply, situation: Situation) -> None:
        if self.waker.sent and event.kind in ("before_tool", "stop"):  # Not every vendor reports a wake as a prompt.
            self._begin_turn(HookEvent("prompt", prompt=self.waker.sent), situation)
        if self._edited and self._hub.agent and event.kind in ("prompt", "stop", "halt"):
            self._background.start(record_edits(self._hub.agent, Path(self.record.folder), list(self._edited)))
            self._edited.clear()
        if event.kind == "prompt":
            self._begin_turn(event, situation)
        elif reply.keep_going and not self._vendor.prompts_to_continue:
            self._begin_turn(HookEvent("prompt", prompt=reply.keep_going), situation)
        if self._notices and event.kind in ("start", "prompt", "stop"):
            reply.notice, self._notices = " ".join(["squadbus:", *self._notices]), []

    def _begin_turn(self, event: HookEvent, situation: Situation) -> None:
        self.waker.turn_began()
        if is_from_person(event):
            self._told.clear()
            if self._hub.toolbox:
                self._hub.toolbox.repeats.forget()
        self._turn_note = self._background.start(self._note_turn(event, situation))

    async def _note_turn(self, event: HookEvent, situation: Situation) -> None:
        await self._hub.settle(2 * PATIENCE_SECONDS)  # A first prompt does not wait for a slow hub, but its note does.
        if self._hub.agent:
            await record_turn(self._hub.agent, self.record, event, situation.news)

    async def _alert_while_waiting(self) -> None:
        """For a prompt that cannot be answered from afar."""
        is_told = False
        try:
            while self.record.state == "waiting" and not self._is_leaving:
                await asyncio.sleep(PROMPT_SECONDS / (3 if is_told else 1))
                is_due = self.record.state == "waiting" and not (is_told or self._permissions.is_asking)
                if is_due and self._hub.agent:
                    is_told = True
                    await alerts.at_prompt(self._hub.agent, self.rules.asks_to)
        finally:
            self._prompt_alert = None
        if is_told and self._hub.agent:
            await alerts.past_prompt(self._hub.agent)

    async def _tidy_prompts(self) -> None:
        await self._hub.settle(PATIENCE_SECONDS)
        if self._hub.agent:
            await self._permissions.tidy(self._hub.agent)

    async def _situation_at(self, event: HookEvent) -> Situation:
        """Adds what only matters just before a tool runs, and may take a question to the hub."""
        toolbox = self._hub.toolbox
        if event.kind != "before_tool" or toolbox is None or self.record.paused:
            return self._situation()
        losses = await toolbox.take_losses(event.subagent)
        reserved = await self._hub.reservation_against(event) if event.edits else None
        return self._situation()._replace(losses=losses, reserved=reserved)

    def _situation(self) -> Situation:
        agent, toolbox = self._hub.agent, self._hub.toolbox
        if not (agent and toolbox):
            return Situation()
        mail = toolbox.unread_mail
        return Situation(agent.name, mail.headlines(), toolbox.work.owned, serving=mail.serving)

    def _refresh(self) -> None:
        """Brings the gate, the record, the roster and the waker into line with whatever has changed."""
        if self._is_leaving:
            return
        agent = self._hub.agent
        if agent:
            self.pauses = agent.pauses
            with suppress(OSError):
                self._last_pauses.note(agent.squad)
        if self._hub.toolbox:
            self.record.screens_senders = self._hub.toolbox.sender_filter.screens_senders
        for session in (self, *self._dependents()):
            session._enforce()
        for session in (self, *self._covering_sessions()):
            session._publish()
        if agent and self._waking is None and self._is_due():
            self._waking = self._background.start(self._wake())

    def _covering_sessions(self) -> list["AgentSession"]:
        return [self._sessions[name] for name in self.record.paused_with if name in self._sessions]

    def _dependents(self) -> list["AgentSession"]:
        return [session for session in self._sessions.values() if self.record.name in session.record.paused_with]

    def _covering_pauses(self) -> list[Pause]:
        """Each agent hears of a pause on its own connection, and the first to hear counts."""
        pauses = [pause for session in (self, *self._covering_sessions()) for pause in session.pauses]
        if agent := self._hub.agent:
            for name in self.record.paused_with:
                pauses += agent.squad.pauses_on(f"{member_of(agent.name)}/{name}")
        return pauses

    def _enforce(self) -> None:
        pauses = self._covering_pauses()
        if pauses or self._hub.agent:  # Otherwise the last known state holds.
            self.rules.set_paused(bool(pauses), now=any(pause.now for pause in pauses))
        self._enforcement.follow(self.rules.calls, time.time())
        self._save()

    def _report(self) -> Report:
        """It is only as stopped as the agents that it started."""
        reports = [self._enforcement.report]
        for session in self._dependents():
            gate, doubt = session._enforcement.report
            reports.append(Report(gate, doubt and f"{session.record.name} is paused with it, and {doubt}"))
        return max(reports, key=lambda report: report.severity)

    def _publish(self) -> None:
        if (agent := self._hub.agent) is None or self._is_leaving:
            return
        report = self._report()
        if self.record.paused and self._has_stopped and report.doubt:
            self._background.start(alerts.no_longer_stopped(agent, report.doubt, self._covering_pauses()))
        self._has_stopped = bool(self.pauses) and not report.doubt and (self._has_stopped or report.gate == "stopped")
        obstacle = self.waker.obstacle(time.time())
        status = roster_status.describe(self.record, report, obstacle, self._hub.toolbox)
        if (agent, status) != self._reported:
            self._reported = agent, status
            roster_status.publish(agent, Path(self.record.folder), status)

    def _is_due(self) -> bool:
        return self.waker.is_ready and self.rules.wants_wake(self._situation()) and not self.waker.obstacle(time.time())

    async def _wake(self) -> None:
        try:
            await asyncio.sleep(BATCH_SECONDS)
            now = time.time()
            if self._is_due() and (text := self.rules.wake(self._situation(), now)):
                await self.waker.wake(text, now)
        finally:
            self._waking = None

    def _save(self) -> None:
        record, vendor = self.record, self._vendor
        gates = [name for name, kind in vendor.events.items() if kind == "before_tool"] if record.paused else []
        denials = {name: vendor.write(HookEvent("before_tool", name), Reply(PAUSED, end_turn=True)) for name in gates}
        record.fallback = {name: msgspec.json.encode(denial).decode() for name, denial in denials.items()}
        if (encoded := msgspec.json.encode(record)) != self._saved:
            self._saved = encoded
            with suppress(OSError):  # A full disk must not open the gate.
                save_record(self._home.path, record)
                if (record.session, record.transcript) != self._indexed:
                    self._indexed = record.session, record.transcript
                    note_session(self._home.path, record.name, record.vendor, *self._indexed)

    def _tell_once(self, topic: str, text: str) -> None:
        if topic not in self._told and self._hub.toolbox:
            self._told.add(topic)
            self._background.start(self._hub.toolbox.unread_mail.tell_person(text))
