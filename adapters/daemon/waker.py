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
    """A vendor leaves a waiter with it, which starts a turn by returning, or has a way to push text in."""

    def __init__(self, vendor: Hooks, record: AgentRecord, on_change: Callable[[], None]) -> None:
        self._vendor, self._record, self._on_change = vendor, record, on_change
        self._waiter: asyncio.Future[str] | None = None
        self.sent: str | None = None  # the text of a wake whose turn has yet to begin
        self._sent_at: float | None = None
        self._failure: str | None = None

    def obstacle(self, now: float) -> str | None:
        """Why this agent cannot be woken."""
        record = self._record
        if self._vendor.wakes_by is None:
            return f"{self._vendor.title} has no way to start a turn from outside"
        if not record.hooked:
            return "its hooks do not run"
        if not self._is_attended() or (self._vendor.wakes_by == "push" and record.hosting.is_app):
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
        has_means = self._vendor.wakes_by == "push" or not (self._waiter is None or self._waiter.done())
        return has_means and self._sent_at is None

    def turn_began(self) -> None:
        self.sent = self._sent_at = self._failure = None

    async def wait(self) -> str:
        if not self._is_attended():
            return ""  # A headless run would wait for its waiter.
        self.dismiss()
        self._waiter = asyncio.get_running_loop().create_future()
        self._on_change()
        return await self._waiter

    def dismiss(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result("")

    def _is_attended(self) -> bool:
        """A host that is its own terminal is checked by the registry, so this costs nothing for most agents."""
        hosting = self._record.hosting
        return hosting.is_attended() if hosting.is_shared else hosting.style == "terminal"

    async def wake(self, text: str, now: float) -> None:
        self.sent, self._sent_at = text, now
        if self._waiter is not None:
            self._waiter.set_result(text)
            return
        try:
            await asyncio.to_thread(self._vendor.push, self._record, text)
        except (OSError, psutil.Error, subprocess.SubprocessError) as error:
            self._failure = f"{self._vendor.title} could not be given the text ({type(error).__name__})"
