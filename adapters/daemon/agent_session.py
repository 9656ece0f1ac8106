"""One running vendor agent: joins its hooks, its tools and its waker to the bus."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from squadbus.adapters.daemon import roster_status
from squadbus.adapters.daemon.hook_rules import PAUSED, HookRules, Situation, is_from_person
from squadbus.adapters.daemon.last_pauses import LastPauses
from squadbus.adapters.daemon.link import PATIENCE_SECONDS, Link
from squadbus.adapters.daemon.provenance import record_turn
from squadbus.adapters.daemon.waker import Waker
from squadbus.adapters.tools.definitions import ToolResult
from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import Background
from squadbus.control.squad_actions import Retire
from squadbus.identity.home import Home
from squadbus.sdk.repositories import checkout_of
from squadbus.vendors.hooks import HOOKS, HookEvent, Reply
from squadbus.vendors.records import ENDED, AgentRecord, HostProcess, delete_record, save_record

BATCH_SECONDS = 0.2  # mail that comes together makes one wake
SETTLE_SECONDS = 5  # a new agent's first hook waits this long to learn whether it is paused
LEAVE_SECONDS = 8
IDLE_OWNER_SECONDS = 300


class AgentSession:
    def __init__(self, home: Home, pauses: LastPauses, record: AgentRecord, wanted_name: str | None = None) -> None:
        self.record = record
        self.wanted_name = wanted_name  # the name that it asked for, if a live agent has that
        self._home, self._pauses, self._vendor = home, pauses, HOOKS[record.vendor]
        self.hook_rules = HookRules(record, self._vendor)
        self.waker = Waker(self._vendor, record, self._refresh)
        self._link = Link(home, record, self._refresh)
        self._background = Background()
        self._notices = [f"The name {wanted_name} is in use, so this agent is {record.name}."] if wanted_name else []
        self._told: set[str] = set()  # what its person has been told since their last turn
        self._saved = b""
        self._reported: object = None
        self._turn_note: asyncio.Task[None] | None = None
        self._waking: asyncio.Task[None] | None = None
        self._is_leaving = False
        self._save()

    @property
    def is_on_the_bus(self) -> bool:
        return self._link.agent is not None and self._link.agent.connected

    def is_running(self) -> bool:
        record, housing = self.record, self.record.housing
        # Codex's daemon finishes a turn after the person has quit, and a pause must still reach it.
        if record.state == "working":
            return housing.host.find() is not None
        is_between_turns = housing.style == "detached" and time.time() - record.since > SETTLE_SECONDS
        return bool(housing.host.find() and housing.owner.find()) and not is_between_turns

    def move_to(self, session: str, housing: HostProcess) -> None:
        """The same agent, with a new context."""
        self.record.session, self.record.housing = session, housing
        self.hook_rules.needs_briefing = True

    async def answer(self, event: HookEvent) -> Reply:
        self._learn_from(event)
        await self._link.settle(SETTLE_SECONDS)
        self._follow_delivery(event)
        situation = await self._situation_at(event)
        reply = self.hook_rules.answer(event, situation, time.time())
        if event.kind == "prompt":
            self._begin_turn(event.prompt, situation)
        elif reply.keep_going and not self._vendor.prompts_to_continue:
            self._begin_turn(reply.keep_going, situation)
        if self._notices and event.kind in ("start", "prompt", "stop"):
            reply.notice, self._notices = " ".join(["squadbus:", *self._notices]), []
        if self._link.agent:
            self._link.agent.heartbeat.progress()
        self._refresh()
        return reply

    async def call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        await self._link.settle(PATIENCE_SECONDS)
        if (toolbox := self._link.toolbox) is None:
            why = self._link.why_absent()
            return ToolResult(f"You are not on the bus, so nothing was done. Go on with other work. {why}", True)
        # Each call should have passed the hook. If this one did not, no pause would stop the agent's other tools.
        toolbox.hooked = self.record.hooked = any(name.endswith(tool) for _, name in self.hook_rules.calls)
        toolbox.workspace.folder = Path(self.record.folder)
        toolbox.may_wait = lambda: self.record.budget.take(time.time())
        if self.record.paused and not toolbox.hooked:
            self._refresh()
            return ToolResult(PAUSED, is_error=True)
        if self._turn_note and self.is_on_the_bus:
            await asyncio.wait([self._turn_note], timeout=PATIENCE_SECONDS)
        try:
            return await toolbox.call(tool, arguments)
        finally:
            self._refresh()

    def tick(self, now: float) -> None:
        situation, record = self._situation(), self.record
        if record.state == "idle" and not record.paused:
            if situation.news and (obstacle := self.waker.obstacle(now)) and record.housing.style != "headless":
                self._tell_once("unwoken", f"{situation.address} has unread mail but cannot be woken: {obstacle}.")
            if situation.owned and now - record.since > IDLE_OWNER_SECONDS:
                self._tell_once("idle", f"{situation.address} owns {', '.join(situation.owned)} but is idle.")
        self._refresh()

    async def leave(self) -> None:
        """Its claims are no longer renewed, so they are its own again only if it is resumed in time."""
        self._is_leaving = True
        self.waker.dismiss()
        delete_record(self._home.path, self.record.name)
        await self._link.settle(SETTLE_SECONDS)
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
        await self._link.close()

    async def _sign_off(self) -> None:
        agent, toolbox = self._link.agent, self._link.toolbox
        if not (agent and toolbox and agent.connected):
            raise self._link.why_absent()
        await agent.do(Retire(agent.name))
        await toolbox.unread_mail.report_unread()
        await agent.unreserve()

    def _learn_from(self, event: HookEvent) -> None:
        record = self.record
        record.transcript = event.transcript or record.transcript
        # Its folder bounds what the tools may send, so it follows a move to another worktree, but not every `cd`.
        if event.cwd not in ("", record.folder):
            checkout = checkout_of(Path(event.cwd))
            if checkout and checkout != checkout_of(Path(record.folder)):
                record.folder = str(checkout)

    def _follow_delivery(self, event: HookEvent) -> None:
        """Mail counts as shown only when the vendor reports that the result which held it has come back."""
        if toolbox := self._link.toolbox:
            if event.kind == "after_tool" and event.own_tool == "read_mail" and not event.failed:
                toolbox.unread_mail.confirm()
            elif (event.own_tool == "read_mail" and event.failed) or event.kind in ("start", "prompt", "stop", "halt"):
                toolbox.unread_mail.take_back()

    def _begin_turn(self, prompt: str, situation: Situation) -> None:
        self.waker.turn_began()
        if is_from_person(prompt):
            self._told.clear()
            if self._link.toolbox:
                self._link.toolbox.repeats.forget()
        self._turn_note = self._background.start(self._note_turn(prompt, situation))

    async def _note_turn(self, prompt: str, situation: Situation) -> None:
        await self._link.settle(2 * PATIENCE_SECONDS)  # A first prompt does not wait for a slow hub, but its note does.
        if self._link.agent:
            await record_turn(self._link.agent, self.record, prompt, situation.news)

    async def _situation_at(self, event: HookEvent) -> Situation:
        """Adds what only matters just before a tool runs, and may take a question to the hub."""
        toolbox = self._link.toolbox
        if event.kind != "before_tool" or toolbox is None or self.record.paused:
            return self._situation()
        losses = None if event.from_subagent else await toolbox.take_losses()
        reserved = await self._link.reservation_against(event) if event.edits else None
        return self._situation()._replace(losses=losses, reserved=reserved)

    def _situation(self) -> Situation:
        agent, toolbox = self._link.agent, self._link.toolbox
        if not (agent and toolbox):
            return Situation()
        return Situation(
            agent.name, toolbox.unread_mail.headlines(), toolbox.work.owned, serving=toolbox.unread_mail.serving
        )

    def _refresh(self) -> None:
        """Brings the gate, the record, the roster and the waker into line with whatever has changed."""
        if self._is_leaving:
            return
        agent = self._link.agent
        if agent:
            self.hook_rules.set_paused(bool(agent.pauses))
            with suppress(OSError):
                self._pauses.note(agent.squad)
        if self._link.toolbox:
            self.record.is_choosy = self._link.toolbox.sender_filter.is_choosy
        self._save()
        if agent is None:
            return
        situation, obstacle = self._situation(), self.waker.obstacle(time.time())
        report = roster_status.describe(self.record, situation, obstacle, self._link.toolbox)
        if (agent, report) != self._reported:
            self._reported = agent, report
            roster_status.publish(agent, Path(self.record.folder), report)
        if self._waking is None and self._is_due(situation):
            self._waking = self._background.start(self._wake())

    def _is_due(self, situation: Situation) -> bool:
        return self.hook_rules.wants_wake(situation) and self.waker.is_ready and not self.waker.obstacle(time.time())

    async def _wake(self) -> None:
        try:
            await asyncio.sleep(BATCH_SECONDS)
            situation, now = self._situation(), time.time()
            if self._is_due(situation) and (text := self.hook_rules.wake(situation, now)):
                await self.waker.wake(text, now)
        finally:
            self._waking = None

    def _save(self) -> None:
        record, vendor = self.record, self._vendor
        gates = [name for name, kind in vendor.events.items() if kind == "before_tool"] if record.paused else []
        denial = Reply(deny=PAUSED, end_turn=True)
        record.fallback = {name: msgspec.json.encode(vendor.write(name, denial)).decode() for name in gates}
        if (encoded := msgspec.json.encode(record)) != self._saved:
            self._saved = encoded
            with suppress(OSError):  # A full disk must not open the gate.
                save_record(self._home.path, record)

    def _tell_once(self, topic: str, text: str) -> None:
        if topic not in self._told and self._link.toolbox:
            self._told.add(topic)
            self._background.start(self._link.toolbox.unread_mail.tell_person(text))
