"""This account's processes, and the trees that they form."""

import os
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import psutil

from squadbus.base.process import is_alive, send_signal, started_at

Test = Callable[[psutil.Process], bool]


def own_processes(pids: Iterable[int] | None = None, since: float = 0) -> Iterator[psutil.Process]:
    """Those of this account, among all processes or among `pids`. Any of them may end before it is read."""
    for pid in psutil.pids() if pids is None else pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if (not since or started_at(process) >= since) and process.uids().real == os.getuid():
                yield process


def tree(
    roots: Iterable[psutil.Process], *, adopt: Test | None = None, spare: Test | None = None, since: float = 0
) -> set[psutil.Process]:
    """The living roots and their descendants, never the caller.

    `adopt` finds further roots, such as jobs that detached. `spare` leaves a process out, with all below it.
    Processes that started before the time `since` are not read, which saves most of the work.
    """
    children, pending = defaultdict(list), [root for root in roots if is_alive(root)]
    for process in own_processes(since=since):
        with suppress(psutil.Error):
            children[process.ppid()].append(process)
            if adopt and adopt(process):
                pending.append(process)
    members: set[psutil.Process] = set()
    while pending:
        process = pending.pop()
        with suppress(psutil.Error):
            if process not in members and process.pid != os.getpid() and not (spare and spare(process)):
                members.add(process)
                pending += children[process.pid]
    return set(filter(is_alive, members))


def is_suspended(process: psutil.Process) -> bool:
    try:
        return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False


def suspend_all(members: Callable[[], set[psutil.Process]]) -> set[psutil.Process]:
    """Looks again until no new member appears, since one may start another just before it is suspended."""
    suspended: set[psutil.Process] = set()
    while fresh := members() - suspended:
        send_signal(fresh, signal.SIGSTOP)
        suspended |= fresh
    return suspended
