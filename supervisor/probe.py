"""Gathers the signs of one agent, from its records, hooks, screen and processes."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from squadbus.base.process import environment_of, is_alive
from squadbus.base.process_tree import is_suspended
from squadbus.supervisor import screens
from squadbus.supervisor.capacity import cpu_seconds_since, next_load
from squadbus.supervisor.launch import STALL_SECONDS, WatchedProcess
from squadbus.supervisor.process_table import Entry, ProcessTable
from squadbus.supervisor.sessions import START_TIME_ERROR_SECONDS, SessionRecords, SourceChooser
from squadbus.supervisor.states import Signs
from squadbus.supervisor.store import AgentStatus, Folder, read_number
from squadbus.supervisor.usage import Span
from squadbus.vendors.records import State
from squadbus.vendors.transcripts import Phase, SelfReport, Source

SEARCH_SECONDS = 15  # For an agent that nothing shows to be at work.
UNCOUNTABLE_SECONDS = 3  # A vendor may write a reply's usage a moment after the reply.
EXIT_STATUS_SECONDS = 30
LOOK_SECONDS_MIN, LOOK_SECONDS_MAX = 1.5, 30
CPUS = psutil.cpu_count() or 1
BUSY_CPU_PERCENT = 2
EVIDENCE_LINES = 4
WAITING_SECONDS = 3  # A command that is quiet for this long, and has a child, is waiting for that child.
HOOK_PHASES: dict[State, Phase] = {"idle": "idle", "working": "model", "waiting": "tool"}


class HookReport(NamedTuple):
    """What an agent's hooks say of it, or for a program on the SDK its heartbeat."""

    state: State | None = None
    since: float = 0
    tool: str | None = None
    paused: bool = False
    session: str | None = None
    transcript: str | None = None


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


class Probe:
    def __init__(self, record: WatchedProcess, folder: Folder, status: AgentStatus) -> None:
        self.record, self.folder, self.status = record, folder, status
        self.process = record.process.find()
        self.sessions = SessionRecords(record, folder, status.sources)
        self.budget = folder.read_budget(record)
        self.hook_report = HookReport()
        self.episode: str | None = None
        self.spans: tuple[Span, ...] = ()
        self.screen: list[str] | None = None
        self._headless = record.is_headless
        self._pane: tuple[str, str] | None = None
        self._cpu_seconds: dict[int, float] = {}
        self._failure: tuple[str, float] | None = None
        self._measured_at = self._searched_at = self._looked_at = self._errors_at = self._ended_at = 0.0
        self._countable_at = 0.0 if status.uncountable else None
        status.progress_at = status.progress_at or record.process.started

    def observe(
        self, now: float, family: list[Entry], elsewhere: list[Entry], hook: HookReport, choose: SourceChooser
    ) -> Signs:
        """`elsewhere` are processes outside its family that may be running its tools."""
        record, status, transcripts = self.record, self.status, self.sessions.transcripts
        processes = [entry.process for entry in ProcessTable.own(family, record.vendor)]
        frozen = any(map(is_suspended, {*processes, *(entry.process for entry in family[:1])}))
        self.hook_report = hook
        self._measure(now, family)
        own = transcripts.self_report(Path(record.data_folder), processes[0].pid) if transcripts and processes else None
        self._read_records(now, processes, hook, own, choose)

        latest, phase = self.sessions.latest, self._phase(hook, own)
        status.progress_at = max(status.progress_at, self._activity_at(now), hook.since)
        quiet = max(0.0, now - status.progress_at)
        self._look(now, quiet, phase)
        thinking = record.vendor and phase == "model"
        helpers = [] if thinking else [entry for entry in family[1:] + elsewhere if entry.process not in processes]
        call_at = (latest.tools_since or hook.since) - START_TIME_ERROR_SECONDS
        tool_process = any(entry.started >= call_at and is_alive(entry.process) for entry in helpers)
        tool = next(iter(latest.tools.values()), hook.tool)
        if record.vendor is None and phase == "model" and tool_process and quiet > WAITING_SECONDS:
            phase, tool = "tool", "a child process"
        return Signs(
            quiet=quiet,
            stall_seconds=record.spec.stall_seconds if record.spec else STALL_SECONDS,
            phase=phase,
            tool=tool,
            tool_process=tool_process,
            tool_starts_process=bool(transcripts and tool in transcripts.prompt_tools),
            frozen=frozen,
            paused=hook.paused,
            prompt=self._prompt(hook, own, tool_process),
            prompts_visible=bool(self._headless or self._pane or own or hook.state),
            error=latest.error or self._failing(phase),
            headless=self._headless and record.vendor is not None,
        )

    def awaits_exit_status(self, now: float) -> bool:
        """On a busy machine, the shell above an agent that has ended can be slow to write it."""
        self._ended_at = self._ended_at or now
        shell_lives = bool(self.record.shell and self.record.shell.find())
        return shell_lives and read_number(self.folder.exit) is None and now - self._ended_at < EXIT_STATUS_SECONDS

    def _read_records(
        self,
        now: float,
        processes: list[psutil.Process],
        hook: HookReport,
        own: SelfReport | None,
        choose: SourceChooser,
    ) -> None:
        sessions, status = self.sessions, self.status
        known = len(sessions.ids)
        sessions.ids.update(filter(None, [own and own.session, hook.session]))
        sessions.has_worked |= bool(hook.tool)
        if hook.transcript:
            sessions.follow([Source(hook.transcript)])
        sessions.read()
        # Any record that grows can have begun a subagent, whose own record must be counted at once.
        is_active = max(sessions.latest.progress_at, hook.since, self.record.process.started) > now - 2 * SEARCH_SECONDS
        is_due = now - self._searched_at >= (SEARCH_SECONDS if status.sources else SEARCH_SECONDS / 3)
        if is_active or is_due or len(sessions.ids) > known or sessions.is_uncountable:
            self._searched_at = now
            sessions.search(processes, choose)
            sessions.read()
        if self._countable_at is None or not sessions.is_uncountable:
            self._countable_at = now
        patience = 0 if sessions.are_off else UNCOUNTABLE_SECONDS
        status.uncountable = sessions.is_uncountable and now - self._countable_at >= patience
        status.complaint = sessions.complaint

    def last_output(self) -> list[str]:
        if not self._headless:
            return (self.screen or [])[-2 * EVIDENCE_LINES :]
        # A vendor's standard output is its whole conversation, as JSON.
        logs = [self.folder.errors] if self.record.vendor else [self.folder.output, self.folder.errors]
        return [line for path in logs for line in screens.tail(path, EVIDENCE_LINES)]

    def _measure(self, now: float, family: list[Entry]) -> None:
        status, memory, seconds_by_pid = self.status, 0, {}
        for entry in family:
            with suppress(psutil.Error), entry.process.oneshot():
                times = entry.process.cpu_times()  # A child that came and went between samples is in its parent's.
                seconds_by_pid[entry.process.pid] = (
                    times.user + times.system + times.children_user + times.children_system
                )
                memory += entry.process.memory_info().rss
        used = cpu_seconds_since(self._cpu_seconds, seconds_by_pid, parents_inherit=sys.platform != "darwin")
        if self._measured_at and (seconds := now - self._measured_at) > 0:
            cpus_used = min(used / seconds, CPUS)
            status.cpu_percent, status.load = round(100 * cpus_used, 1), next_load(status.load, cpus_used, seconds)
        status.memory_mb = round(memory / 2**20)
        self._measured_at, self._cpu_seconds = now, seconds_by_pid

    def _phase(self, hook: HookReport, own: SelfReport | None) -> Phase | None:
        spec = self.record.spec
        if own and own.state == "idle" and not self._headless:
            return "idle"
        if self.sessions.latest.phase:
            return self.sessions.latest.phase
        if hook.state:
            return "tool" if hook.tool else HOOK_PHASES[hook.state]
        if spec and (spec.prompt or not spec.vendor):
            return "model"  # It was given work, so silence is a stall.
        return "idle" if spec or self.status.sources else None

    def _activity_at(self, now: float) -> float:
        """A vendor's CLI burns CPU and redraws even when stuck, so only its records count. Not so for a command."""
        if self.record.vendor:
            return self.sessions.latest.progress_at
        if self.status.cpu_percent >= BUSY_CPU_PERCENT:
            return now
        return max(map(_modified, (self.folder.output, self.folder.errors, self.folder.usage)))

    def _look(self, now: float, quiet: float, phase: Phase | None) -> None:
        """Reading a screen costs a process, so look soon after progress stops, and ever less often after that."""
        if self._headless or self.process is None:
            return
        if not self._pane and (not self._looked_at or now - self.record.process.started < SEARCH_SECONDS):
            variables = environment_of(self.process)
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

    def _prompt(self, hook: HookReport, own: SelfReport | None, tool_process: bool) -> str | None:
        if (own and own.state == "busy") or self._headless:
            return None
        seen = screens.find_prompt(self.screen or [], self.record.vendor)
        if own and own.state == "waiting":
            return seen or str(own.waiting_for or "a dialog")
        # No hook fires when a prompt is answered, so a hook's word yields to the screen and to a running tool.
        if hook.state == "waiting" and not (self._pane or own or tool_process):
            return f"permission for {hook.tool or 'an action'}"
        return seen

    def _failing(self, phase: Phase | None) -> str | None:
        """Some vendors tell of a failing call only on the screen or standard error. It stands until progress."""
        if self._failure and self._failure[1] < self.status.progress_at:
            self._failure = None
        if self.record.vendor and phase == "model":
            lines, at = self.screen or [], self._looked_at
            if self._headless and (at := _modified(self.folder.errors)) > max(self._errors_at, self.status.progress_at):
                lines, self._errors_at = screens.tail(self.folder.errors, count=200), at
            if line := screens.find_failure(lines, self.record.vendor):
                self._failure = line, at
        return self._failure[0] if self._failure else None
