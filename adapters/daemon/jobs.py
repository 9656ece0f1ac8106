"""The processes that an agent's tools have started, and suspending them.

Every vendor starts a shell command in a new session, and its own helpers, such as MCP servers and the person's editor,
in its own. A command that has detached is found by the variable that the vendor gave it.
"""

import os
import signal
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from cachetools import TTLCache

from squadbus.base.process import ProcessId, command_of, environment_of, send_signal
from squadbus.base.process_tree import is_suspended, own_processes, tree
from squadbus.vendors.hooks import Hooks
from squadbus.vendors.launch import daemon_vendor
from squadbus.vendors.records import AgentRecord

_HOOK_VARIABLE = "CLAUDE_PROJECT_DIR"  # Most vendors give it to hooks, and none to a shell command.
_BRIEF_SECONDS = 2  # An unmarked process that ends sooner is the vendor's own, such as `git status`.


class Job(NamedTuple):
    """The first process of a command, or of what the command left behind."""

    process: psutil.Process
    started: float  # on the clock of `ProcessId.since_boot`
    is_marked: bool  # whether its variables show that a shell tool started it


class _Seen(NamedTuple):
    process: psutil.Process
    parent: int
    variables: dict[str, str]


# A pause of the squad reaches every agent at once, and one reading of the processes serves them all.
_lately_seen: TTLCache[int, _Seen] = TTLCache(maxsize=100_000, ttl=0.4)


def _look_at(pids: Iterable[int]) -> list[_Seen]:
    known = {pid: _lately_seen.get(pid) for pid in pids}
    for process in own_processes(pid for pid, seen in known.items() if seen is None):
        with suppress(psutil.Error):
            known[process.pid] = seen = _Seen(process, process.ppid(), environment_of(process))
            if time.time() - process.create_time() > _BRIEF_SECONDS:  # A new one may not have its variables yet.
                _lately_seen[process.pid] = seen
    return list(filter(None, known.values()))


class Jobs:
    def __init__(self, record: AgentRecord, vendor: Hooks) -> None:
        self._record, self._vendor = record, vendor
        self._host = record.hosting.host.find()
        self._above: set[int] = set()
        self._host_session, self._host_variables = None, {}
        with suppress(psutil.Error, OSError):
            if self._host:
                self._above = {self._host.pid, *(parent.pid for parent in self._host.parents())}
                self._host_session, self._host_variables = os.getsid(self._host.pid), environment_of(self._host)

    def find(self, among: Iterable[int] | None = None) -> list[Job]:
        found = []
        for seen in _look_at(psutil.pids() if among is None else among):
            is_child = bool(self._host and seen.parent == self._host.pid)
            if is_child or self._names_session(seen.variables) or self._vendor.shell_variable in seen.variables:
                with suppress(psutil.Error, OSError):
                    if job := self._as_job(seen.process, seen.variables, is_child):
                        found.append(job)
        return found

    def helpers(self) -> list[psutil.Process]:
        """Such as MCP servers. Those of a host with other sessions cannot be told apart."""
        with suppress(psutil.Error, OSError):
            if self._host and not self._record.hosting.is_shared:
                return [child for child in self._host.children() if os.getsid(child.pid) == self._host_session]
        return []

    def suspend(self, roots: Collection[psutil.Process], save: Callable[[], None]) -> set[psutil.Process]:
        """Returns their whole trees. Each process is recorded first, so that a later daemon can continue it."""
        members: set[psutil.Process] = set()
        while roots and (fresh := tree([*roots, *members], spare=self._is_spared) - members):
            members |= fresh
            # Parents first: a shell that saw its command stop would put it in the background.
            running = sorted((each for each in fresh if not is_suspended(each)), key=_age_order)
            for process in running:
                with suppress(psutil.Error):
                    if (id := ProcessId.of(process)) not in self._record.suspended:
                        self._record.suspended.append(id)
            save()
            send_signal(running, signal.SIGSTOP)
        return members

    def _as_job(self, process: psutil.Process, variables: dict[str, str], is_child: bool) -> Job | None:
        if process.pid in self._above or os.getsid(process.pid) == self._host_session:
            return None
        if variables.get(_HOOK_VARIABLE) not in (None, self._host_variables.get(_HOOK_VARIABLE)):
            return None
        is_own_child = is_child and not self._record.hosting.is_shared
        if is_marked := self._names_session(variables):
            is_job = is_child or not self._names_session(environment_of(psutil.Process(process.ppid())))
        elif is_marked := self._vendor.shell_variable in variables:
            is_job = is_own_child or self._has_detached_here(process)
        else:
            is_job = is_own_child and time.time() - process.create_time() > _BRIEF_SECONDS
        if not is_job or self._is_spared(process):
            return None
        return Job(process, ProcessId.of(process).since_boot, is_marked)

    def _names_session(self, variables: dict[str, str]) -> bool:
        return variables.get(self._vendor.session_variable or "") in self._record.sessions

    def _has_detached_here(self, process: psutil.Process) -> bool:
        """With no session to go by, it may be another agent's of this vendor and folder. It is suspended in doubt."""
        parent = psutil.Process(process.ppid())
        is_orphan = parent.pid == 1 or parent.pid in self._above or parent.name() == "systemd"
        is_later = ProcessId.of(process).since_boot >= self._record.hosting.host.since_boot
        return is_orphan and is_later and Path(process.cwd()).is_relative_to(Path(self._record.folder).resolve())

    def _is_spared(self, process: psutil.Process) -> bool:
        """The gate itself, and services that others rely on, whoever happened to start them."""
        command = command_of(process)
        text = " ".join(command)
        is_ours = "-m squadbus." in " ".join(command[1:4]) or ("hook.py" in text and "squadbus.json" in text)
        return is_ours or process.pid in self._above or daemon_vendor(command) is not None


def continue_suspended(record: AgentRecord) -> None:
    """Children first, the reverse of how they were suspended."""
    send_signal(filter(None, (id.find() for id in reversed(record.suspended))), signal.SIGCONT)
    record.suspended = []


def runs_as_another_account(job: Job) -> bool:
    """As under `sudo`, where no signal of ours reaches it."""
    with suppress(psutil.Error):
        return any(child.uids().real != os.getuid() for child in job.process.children(recursive=True))
    return False


def _age_order(process: psutil.Process) -> tuple[float, int]:
    with suppress(psutil.Error):
        return process.create_time(), process.pid
    return 0, process.pid
