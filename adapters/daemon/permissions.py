"""Puts one agent's permission prompts to its person, wherever they are. Only their signed yes ever allows a call."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from squadbus.adapters.away import is_away
from squadbus.base.errors import SquadbusError, best_effort
from squadbus.base.process import command_of
from squadbus.base.tasks import stop, wait_for
from squadbus.control.rows import Approval
from squadbus.identity.keys import random_token
from squadbus.sdk.agent import Agent
from squadbus.vendors.hooks import HookEvent, Hooks
from squadbus.vendors.records import AgentRecord
from squadbus.vendors.wiring import ASK_SECONDS

LOOK_SECONDS = 0.5  # between looks at whether an answer is still wanted
_SPARE_SECONDS = 60  # The question lapses before the vendor stops waiting.
_DEED_CHARACTERS = 1900


class Decision(NamedTuple):
    allowed: bool
    reason: str = ""


class Permissions:
    def __init__(self, home: Path, record: AgentRecord, vendor: Hooks) -> None:
        self._home, self._record, self._vendor = home, record, vendor
        self._open: dict[asyncio.Event, HookEvent] = {}  # set to withdraw the question
        self._lasting: set[bytes] = set()  # the very calls that are allowed for the rest of this run
        self._has_leftovers = record.state == "waiting"  # from a daemon that was killed
        self._tidying = asyncio.Lock()

    @property
    def is_asking(self) -> bool:
        return bool(self._open)

    async def ask(self, agent: Agent, event: HookEvent, on_local_answer: Callable[[], None]) -> Decision | None:
        """None leaves it to the vendor's own dialog."""
        call = msgspec.json.encode([event.tool, event.cwd, _what_runs(event.arguments)], order="deterministic")
        if call in self._lasting and not self._record.paused:
            return Decision(True)
        if event.tool in self._vendor.dialog_only_tools or not self._may_wait():
            return None
        if (host := self._record.hosting.host.find()) and not self._vendor.may_prompt(command_of(host)):
            return None
        asked_at = time.time()
        await self.tidy(agent)
        withdrawn = asyncio.Event()
        self._open[withdrawn] = event
        seeking = asyncio.create_task(self._seek(agent, event))
        seeking.add_done_callback(lambda _: withdrawn.set())
        try:
            was_shown = False
            while not await wait_for(withdrawn, LOOK_SECONDS) and self._may_wait():
                is_shown, since = self._vendor.dialog_state(self._record) or (was_shown, 0)
                # It may have come and gone between two looks. While a subagent asks, its parent changes state too.
                was_shown = was_shown or is_shown or (since > asked_at and not event.subagent)
                if was_shown and not is_shown:
                    on_local_answer()
                    break
            approval = seeking.result() if seeking.done() else None
        finally:
            del self._open[withdrawn]
            await stop(seeking)
        if approval and approval.granted:
            if approval.lasting:
                self._lasting.add(call)
            return Decision(True)
        if approval and approval.state == "denied":
            return Decision(False, f"Your person denied this. {approval.reason}".strip())
        return None

    def follow(self, event: HookEvent) -> None:
        """A vendor need not end the waiting hook when its dialog is answered first."""
        for withdrawn, asked in self._open.items():
            has_run = event.kind == "after_tool" and (event.tool, event.arguments) == (asked.tool, asked.arguments)
            if event.subagent == asked.subagent and (has_run or event.kind in ("stop", "halt", "end")):
                withdrawn.set()

    def close(self) -> None:
        for withdrawn in self._open:
            withdrawn.set()

    async def tidy(self, agent: Agent) -> None:
        """Withdraws the questions for which nothing waits any more."""
        async with self._tidying:
            if self._has_leftovers:
                self._has_leftovers = False
                with best_effort():
                    for approval in await agent.approvals():
                        if (approval.asker, approval.kind, approval.state) == (agent.name, "permission", "pending"):
                            await agent.withdraw_approval(approval.id, "its asker stopped waiting")

    def _may_wait(self) -> bool:
        """Waiting must not lock out a person at the keyboard, nor hold up a run that would have been denied."""
        has_dialog = self._vendor.dialog == "usable" and self._record.hosting.style in ("terminal", "server")
        return has_dialog or (self._vendor.dialog is not None and is_away(self._home))

    async def _seek(self, agent: Agent, event: HookEvent) -> Approval | None:
        deed = event.asks_to or event.tool or "an unnamed action"
        if len(deed) > _DEED_CHARACTERS:
            deed = f"{deed[:_DEED_CHARACTERS]}… (cut short: read all of it in the details)"
        # The token makes it a question of its own, so that no answer fits another call with the same input.
        details = {"tool": event.tool, "input": event.arguments, "folder": event.cwd, "call": random_token()}
        with suppress(SquadbusError):
            return await agent.seek_approval(deed, details, seconds=ASK_SECONDS - _SPARE_SECONDS, kind="permission")
        return None


def _what_runs(arguments: Any) -> Any:
    """A model words its description of a command anew each time."""
    if isinstance(arguments, dict) and "command" in arguments:
        return {key: value for key, value in arguments.items() if key != "description"}
    return arguments
