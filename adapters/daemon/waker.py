"""Starting a turn in an idle agent, by its vendor's own means."""

import asyncio
import subprocess
from collections.abc import Callable

import psutil

from squadbus.vendors.hooks import Hooks
from squadbus.vendors.records import AgentRecord

ANSWER_SECONDS = 45  # for the turn to begin
REARM_SECONDS = 10  # for a waiter to come back after a turn


class Waker:
    """Claude Code and opencode leave a waiter with it, which starts a turn by returning. Codex has a command."""

    def __init__(self, vendor: Hooks, record: AgentRecord, on_change: Callable[[], None]) -> None:
        self._vendor, self._record, self._on_change = vendor, record, on_change
        self._waiter: asyncio.Future[str] | None = None
        self._sent_at: float | None = None
        self._failure: str | None = None

    def obstacle(self, now: float) -> str | None:
        """Why this agent cannot be woken."""
        record = self._record
        if self._vendor.wakes_by is None:
            return f"{self._vendor.title} has no way to start a turn from outside"
        if not record.hooked:
            return "its hooks do not run"
        if not record.housing.is_attended() or (self._vendor.wakes_by == "command" and record.housing.is_app):
            return "no terminal is known to show it"
        if record.budget.is_spent:
            return f"other agents have woken it {record.budget.per_hour} times with no turn from its person"
        if self._sent_at is not None and now - self._sent_at > ANSWER_SECONDS:
            return self._failure or "the last wake started no turn"
        if (
            record.state == "idle"
            and self._sent_at is None
            and not self.is_ready
            and now - record.since > REARM_SECONDS
        ):
            return "its wake hook is not running"
        return self._failure

    @property
    def is_ready(self) -> bool:
        """A wake is sent once: there is no other until a turn has begun."""
        has_means = self._vendor.wakes_by == "command" or not (self._waiter is None or self._waiter.done())
        return has_means and self._sent_at is None

    def turn_began(self) -> None:
        self._sent_at = self._failure = None

    async def wait(self) -> str:
        if not self._record.housing.is_attended():
            return ""  # A headless run would wait for its waiter.
        self.dismiss()
        self._waiter = asyncio.get_running_loop().create_future()
        self._on_change()
        return await self._waiter

    def dismiss(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result("")

    async def wake(self, text: str, now: float) -> None:
        self._sent_at = now
        if self._waiter is not None:
            self._waiter.set_result(text)
            return
        try:
            await asyncio.to_thread(_queue_in_codex, self._record, text)
        except (OSError, psutil.Error, subprocess.SubprocessError) as error:
            self._failure = f"`codex queue` failed ({type(error).__name__})"


def _queue_in_codex(record: AgentRecord, text: str) -> None:
    """With the very program and environment of the agent's terminal, so that it reaches the same Codex."""
    terminal = psutil.Process(record.housing.owner.pid)
    subprocess.run(
        [terminal.exe(), "queue", "--thread", record.session, "--message", text],
        env=terminal.environ(),
        cwd=record.folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        check=True,
        timeout=ANSWER_SECONDS,
    )
