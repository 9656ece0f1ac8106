"""Gathers the signs of one agent, from its records, hooks, screen and processes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from squadbus.base.process import is_alive
from squadbus.base.process_tree import environment
from squadbus.supervisor import screens, sessions
from squadbus.supervisor.capacity import next_load
from squadbus.supervisor.feeds import Feed
from squadbus.supervisor.launch import STALL_SECONDS, WatchedProcess
from squadbus.supervisor.process_table import Entry
from squadbus.supervisor.sessions import Source, read_object
from squadbus.supervisor.states import Signs
from squadbus.supervisor.store import AgentStatus, Folder, read_number
from squadbus.supervisor.transcripts import Phase, Reading
from squadbus.supervisor.usage import Meter, Span

SEARCH_SECONDS = 15
EXIT_STATUS_SECONDS = 30
LOOK_SECONDS_MIN, LOOK_SECONDS_MAX = 1.5, 30
CPUS = psutil.cpu_count() or 1
BUSY_CPU_PERCENT = 2
EVIDENCE_LINES = 4
WAITING_SECONDS = 3  # A command that is quiet for this long, and has a child, is waiting for that child.
START_TIME_ERROR_SECONDS = 1  # The system rounds the time of boot, from which it counts start times.
HOOK_PHASES: dict[object, Phase] = {"idle": "idle", "working": "model", "waiting": "tool"}

# Given an agent's record and the sessions that might be its own: those that it may take.
Arbiter = Callable[[WatchedProcess, list[Source]], list[Source]]


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


class Probe:
    def __init__(self, record: WatchedProcess, folder: Folder, status: AgentStatus) -> None:
        self.record, self.folder, self.status = record, folder, status
        self.process = record.process.find()
        self.meter = Meter(since=record.process.started - START_TIME_ERROR_SECONDS)
        self.reading = Reading()
        self.episode: str | None = None
        self.spans: tuple[Span, ...] = ()
        self.screen: list[str] | None = None
        self._headless = bool(record.spec and not record.spec.tmux)
        self._feeds: dict[Source, Feed] = {source: source.open(record.vendor) for source in status.sources}
        self._sessions = {record.session} if record.session else set()
        self._pane: tuple[str, str] | None = None
        self._cpu_seconds = 0.0
        self._failure: tuple[str, float] | None = None
        self._measured_at = self._searched_at = self._looked_at = self._errors_at = self._ended_at = 0.0
        status.progress_at = status.progress_at or record.process.started
        if record.vendor is None:
            self._follow(Source(str(folder.usage)))

    def observe(
        self, now: float, family: list[Entry], elsewhere: list[Entry], hook: Mapping[str, Any], arbiter: Arbiter
    ) -> Signs:
        """`elsewhere` are processes outside its family that may be running its tools."""
        record, status = self.record, self.status
        frozen = self._measure(now, family)
        processes = [entry.process for entry in self.own(family)]
        own = {}  # Claude Code keeps a file that says what each of its processes is doing.
        if record.vendor == "claude" and processes:
            own = read_object(Path(record.data_folder, "sessions", f"{processes[0].pid}.json"))
        if hook.get("transcript"):
            self._follow(Source(hook["transcript"]))
        known = len(self._sessions)
        self._sessions |= set(
            filter(None, [own.get("sessionId"), None if hook.get("transcript") else hook.get("session")])
        )
        eager = len(self._sessions) > known or (not self._feeds and now - record.process.started < 2 * SEARCH_SECONDS)
        if eager or now - self._searched_at >= (SEARCH_SECONDS if self._feeds else SEARCH_SECONDS / 3):
            self._searched_at = now
            self.search(processes, arbiter)
        self.read()

        phase = self._phase(hook, own)
        status.progress_at = max(status.progress_at, self._activity_at(now), hook.get("since", 0))
        quiet = max(0.0, now - status.progress_at)
        self._look(now, quiet, phase)
        thinking = record.vendor and phase == "model"
        helpers = [] if thinking else [entry for entry in family[1:] + elsewhere if entry.process not in processes]
        call_at = (self.reading.tools_since or hook.get("since", 0)) - START_TIME_ERROR_SECONDS
        tool_process = any(entry.started >= call_at and is_alive(entry.process) for entry in helpers)
        tool = next(iter(self.reading.tools.values()), hook.get("tool"))
        if record.vendor is None and phase == "model" and tool_process and quiet > WAITING_SECONDS:
            phase, tool = "tool", "a child process"
        return Signs(
            quiet=quiet,
            stall_seconds=record.spec.stall_seconds if record.spec else STALL_SECONDS,
            phase=phase,
            tool=tool,
            tool_process=tool_process,
            frozen=frozen,
            prompt=self._prompt(hook, own, tool_process),
            prompts_visible=bool(self._headless or self._pane or own or hook.get("hooked")),
            error=self.reading.error or self._failing(phase),
            headless=self._headless and record.vendor is not None,
        )

    def awaits_exit_status(self, now: float) -> bool:
        """On a busy machine, the shell above an agent that has ended can be slow to write it."""
        self._ended_at = self._ended_at or now
        shell_lives = bool(self.record.shell and self.record.shell.find())
        return shell_lives and read_number(self.folder.exit) is None and now - self._ended_at < EXIT_STATUS_SECONDS

    def own(self, family: list[Entry]) -> list[Entry]:
        """The vendor's own processes, as opposed to the tools and servers that they start."""
        return [entry for entry in family if entry.vendor and entry.vendor == self.record.vendor]

    def search(self, processes: list[psutil.Process], arbiter: Arbiter) -> None:
        record = self.record
        if record.vendor == "codex" and self._headless:
            self._sessions |= set(filter(None, [read_object(self.folder.output, first_line=True).get("thread_id")]))
        self._sessions |= {source.session for source in self._feeds if source.session}
        found = list(sessions.certain(record, self._sessions, self.status.sources, processes))
        if not self._headless and not (record.vendor == "codex" and (found or record.spec)):
            found += arbiter(record, [source for source in sessions.likely(record) if source not in found])
        for source in found:
            self._follow(source)

    def read(self) -> None:
        for feed in self._feeds.values():
            feed.poll()
            if feed.reading.spends:
                self.meter.record(feed.reading.spends)
                feed.reading.spends = {}
            self.status.complaint = feed.reading.complaint
        readings = (feed.reading for feed in self._feeds.values())
        since = self.record.process.started - START_TIME_ERROR_SECONDS  # An old turn of a resumed session is over.
        current = [reading for reading in readings if reading.progress_at >= since]
        self.reading = max(current, key=lambda reading: reading.progress_at, default=self.reading)

    def last_output(self) -> list[str]:
        if not self._headless:
            return (self.screen or [])[-2 * EVIDENCE_LINES :]
        # A vendor's standard output is its whole conversation, as JSON.
        logs = [self.folder.errors] if self.record.vendor else [self.folder.output, self.folder.errors]
        return [line for path in logs for line in screens.tail(path, EVIDENCE_LINES)]

    def _follow(self, source: Source) -> None:
        if source not in self._feeds and (source.session or self.record.vendor != "opencode"):
            self._feeds[source] = source.open(self.record.vendor)
            self.status.sources.append(source)

    def _measure(self, now: float, family: list[Entry]) -> bool:
        """Note CPU and memory. Returns whether the agent's own process is suspended."""
        status, frozen, memory, cpu_seconds = self.status, False, 0, 0.0
        for entry in family:
            with suppress(psutil.Error), entry.process.oneshot():
                times = entry.process.cpu_times()  # A child that came and went between samples is in its parent's.
                cpu_seconds += times.user + times.system + times.children_user + times.children_system
                memory += entry.process.memory_info().rss
                if entry is family[0] or (entry.vendor and entry.vendor == self.record.vendor):
                    frozen |= entry.process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        if self._measured_at and (seconds := now - self._measured_at) > 0:
            cpus_used = min(max(0, cpu_seconds - self._cpu_seconds) / seconds, CPUS)
            status.cpu_percent, status.load = round(100 * cpus_used, 1), next_load(status.load, cpus_used, seconds)
        status.memory_mb = round(memory / 2**20)
        self._measured_at, self._cpu_seconds = now, cpu_seconds
        return frozen

    def _phase(self, hook: Mapping[str, Any], own: Mapping[str, Any]) -> Phase | None:
        spec = self.record.spec
        if own.get("status") == "idle" and not self._headless:
            return "idle"
        if self.reading.phase:
            return self.reading.phase
        if hook.get("hooked") and hook.get("state") in HOOK_PHASES:
            return "tool" if hook.get("tool") else HOOK_PHASES[hook["state"]]
        if spec and (spec.prompt or not spec.vendor):
            return "model"  # It was given work, so silence is a stall.
        return "idle" if spec or self._feeds else None

    def _activity_at(self, now: float) -> float:
        """A vendor's CLI burns CPU and redraws even when stuck, so only its records count. Not so for a command."""
        if self.record.vendor:
            return self.reading.progress_at
        if self.status.cpu_percent >= BUSY_CPU_PERCENT:
            return now
        return max(map(_modified, (self.folder.output, self.folder.errors, self.folder.usage)))

    def _look(self, now: float, quiet: float, phase: Phase | None) -> None:
        """Reading a screen costs a process, so look soon after progress stops, and ever less often after that."""
        if self._headless or self.process is None:
            return
        if not self._pane and (not self._looked_at or now - self.record.process.started < SEARCH_SECONDS):
            variables = environment(self.process)
            if "TMUX" in variables and "TMUX_PANE" in variables:
                self._pane = variables["TMUX"].rsplit(",", 2)[0], variables["TMUX_PANE"]
        if self.record.vendor and self.status.progress_at > self._looked_at:
            self.screen = None
        pause = max(LOOK_SECONDS_MIN, min(quiet / 3, LOOK_SECONDS_MAX if phase != "tool" else LOOK_SECONDS_MAX / 4))
        if (quiet >= LOOK_SECONDS_MIN or not self.record.vendor) and now - self._looked_at >= pause:
            before, self._looked_at = self.screen, now
            self.screen = screens.capture(*self._pane) if self._pane else None
            if not self.record.vendor and before is not None and before != self.screen:
                self.status.progress_at = now

    def _prompt(self, hook: Mapping[str, Any], own: Mapping[str, Any], tool_process: bool) -> str | None:
        if own.get("status") == "busy" or self._headless:
            return None
        seen = screens.find_prompt(self.screen or [], is_vendor=bool(self.record.vendor))
        if own.get("status") == "waiting":
            return seen or str(own.get("waitingFor") or "a dialog")
        # No hook fires when a prompt is answered, so a hook's word yields to the screen and to a running tool.
        if hook.get("state") == "waiting" and not (self._pane or own or tool_process):
            return f"permission for {hook.get('tool') or 'an action'}"
        return seen

    def _failing(self, phase: Phase | None) -> str | None:
        """Some vendors tell of a failing call only on the screen or standard error. It stands until progress."""
        if self._failure and self._failure[1] < self.status.progress_at:
            self._failure = None
        if self.record.vendor and phase == "model":
            lines, at = self.screen or [], self._looked_at
            if self._headless and (at := _modified(self.folder.errors)) > max(self._errors_at, self.status.progress_at):
                lines, self._errors_at = screens.tail(self.folder.errors, count=200), at
            if line := screens.find_failure(lines):
                self._failure = line, at
        return self._failure[0] if self._failure else None
