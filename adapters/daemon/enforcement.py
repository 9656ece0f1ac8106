"""Holds one paused agent still, and says how far that has been seen to work."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from squadbus.adapters.daemon.hook_rules import Call
from squadbus.adapters.daemon.jobs import Job, Jobs, continue_suspended, runs_as_another_account
from squadbus.adapters.wiring.connections import gate_obstacle
from squadbus.base.process import is_alive
from squadbus.base.process_tree import is_suspended
from squadbus.presence.model import Gate
from squadbus.vendors.hooks import Hooks
from squadbus.vendors.records import AgentRecord

SETTINGS_SECONDS = 2  # between looks at the vendor's settings
YOUNG_SECONDS = 4  # A new process may yet become a job, by `exec` or by lasting.
HOOK_LAG_SECONDS = 3  # between a call's line in the transcript and its hook, in either order
_TRANSCRIPT_BYTES = 1024 * 1024


class Report(NamedTuple):
    gate: Gate
    doubt: str | None = None  # why it is unenforceable

    @property
    def severity(self) -> int:
        return ("stopped", "mid_tool", "unenforceable").index(self.gate)


class Enforcement:
    def __init__(self, record: AgentRecord, vendor: Hooks, save: Callable[[], None]) -> None:
        self._record, self._vendor, self._save = record, vendor, save
        self._forget()

    def _forget(self) -> None:
        self._looked_for: object = None
        self._is_quiet = False
        self._obstacle: str | None = None
        self._out_of_reach: str | None = None
        self._settings_seen = -math.inf
        self._jobs: set[psutil.Process] = set()
        self._still: set[psutil.Process] = set()  # seen to be suspended
        self._members: set[psutil.Process] = set()
        self._pids: dict[int, float] = {}  # when each was first seen
        self._transcript: tuple[float, int] | None = None  # a hook's time, and the size that it had settled at
        self._call_seen: float | None = None

    @property
    def report(self) -> Report:
        record = self._record
        unhooked = None if record.hooked else "its hooks do not run"
        unseen = "it runs in another PID namespace" if record.hosting.style == "unseen" else None
        if doubt := record.moved or self._obstacle or unhooked or unseen or self._out_of_reach:
            return Report("unenforceable", doubt)
        return Report("stopped" if self._is_quiet else "mid_tool")

    def follow(self, calls: Sequence[Call], now: float) -> None:
        """Call it whenever the pause or the calls may have changed, and about once a second under a pause."""
        record = self._record
        if not record.paused:
            if self._looked_for is not None or record.suspended or record.moved:
                self.lift()
            return
        if now - self._settings_seen > SETTINGS_SECONDS:
            self._settings_seen, self._obstacle = now, gate_obstacle(record)
        if record.hosting.style == "unseen":
            return
        self._watch_transcript(now)
        wanted = record.paused_now, record.hosting, [(call.id, call.started) for call in calls]
        if self._processes_changed(now) or wanted != self._looked_for:
            self._looked_for = wanted
            self._suspend([call for call in calls if call.tool not in self._vendor.delegation_tools])

    def lift(self) -> None:
        continue_suspended(self._record)
        self._record.moved = None
        self._forget()

    def _suspend(self, calls: Sequence[Call]) -> None:
        record, jobs = self._record, Jobs(self._record, self._vendor)
        found = jobs.find()
        if self._is_quiet and not calls and any(job.is_marked and job.process not in self._jobs for job in found):
            record.moved = record.moved or "it started a command, which is now suspended"
        commands = sorted(call.started for call in calls if call.tool in self._vendor.shell_tools)
        lets_finish = commands and not (record.paused_now or self._vendor.types_into_shells)
        due = [job for job in found if not lets_finish or job.started < commands[0]]
        in_a_helper = record.paused_now and any(call.own_tool is None for call in calls if call.started not in commands)
        roots = [job.process for job in due] + (jobs.helpers() if in_a_helper else [])
        self._members = jobs.suspend(roots, self._save)
        self._jobs = {job.process for job in found}
        is_out_of_reach = any(map(runs_as_another_account, due))
        self._out_of_reach = "a command of its runs as another account" if is_out_of_reach else None
        # Only a command is known to be suspended. Any other call may be at work inside the vendor's own process.
        self._is_quiet = len(commands) == len(calls) and _each_has_a_job(commands, due)

    def _processes_changed(self, now: float) -> bool:
        """Looks only at new processes and suspended ones, so that a long pause costs little."""
        self._members = set(filter(is_alive, self._members))
        before, self._still = self._still, set(filter(is_suspended, self._members))
        continued = (before & self._members) - self._still
        if self._is_quiet and {process.pid for process in continued} & {id.pid for id in self._record.suspended}:
            self._record.moved = self._record.moved or "something continued a command of its, which is suspended again"
        self._pids = {pid: self._pids.get(pid, now) for pid in psutil.pids()}
        if self._looked_for is None or self._members != self._still:
            return True
        young = [pid for pid, seen in self._pids.items() if now - seen < YOUNG_SECONDS]
        return bool(young) and any(
            job.process not in self._jobs for job in Jobs(self._record, self._vendor).find(young)
        )

    def _watch_transcript(self, now: float) -> None:
        """A call that is written there while no hook fires has gone around the gate."""
        record, pattern = self._record, self._vendor.call_in_transcript
        if not (pattern and record.transcript) or now - record.since < HOOK_LAG_SECONDS:
            return
        with suppress(OSError):
            size = Path(record.transcript).stat().st_size
            if self._transcript is None or self._transcript[0] != record.since:
                self._call_seen = None
            elif size > self._transcript[1] and self._call_seen is None:
                with Path(record.transcript).open("rb") as file:
                    file.seek(max(self._transcript[1], size - _TRANSCRIPT_BYTES))
                    self._call_seen = now if re.search(pattern, file.read()) else None
            self._transcript = record.since, size
            if self._call_seen is not None and now - self._call_seen > HOOK_LAG_SECONDS:
                record.moved = record.moved or "its transcript shows a tool call for which no hook ran"


def _each_has_a_job(commands: Sequence[float], jobs: Sequence[Job]) -> bool:
    """A command that has none has yet to start, as when it waits at a permission prompt."""
    starts = sorted((job.started for job in jobs), reverse=True)
    return len(starts) >= len(commands) and all(map(float.__ge__, starts, reversed(commands)))
