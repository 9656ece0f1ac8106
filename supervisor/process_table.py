"""The user's processes. Each is read when it appears, so a quiet machine costs one directory listing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import psutil

from squadbus.base.process import command_of, environment_of, started_at
from squadbus.base.process_tree import own_processes
from squadbus.identity.home import LAUNCH_VARIABLE
from squadbus.supervisor.processes import is_shared_service
from squadbus.vendors.launch import daemon_vendor, recognise

YOUNG_SECONDS = 5
REREAD_SECONDS = 60


class Entry(msgspec.Struct):
    process: psutil.Process
    parent: int
    started: float
    vendor: str | None
    shared: bool
    daemon_of: str | None  # The vendor whose terminals it serves.
    reread_at: float
    launch: str | None = None  # For a vendor's CLI, the mark that it carries.


class ProcessTable:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self._strangers: set[int] = set()
        self._children: dict[int, list[Entry]] = {}

    def refresh(self, now: float) -> None:
        pids = set(psutil.pids())
        self._strangers &= pids
        self.entries = {pid: entry for pid, entry in self.entries.items() if pid in pids}
        due = {pid for pid in pids - self._strangers if pid not in self.entries or now >= self.entries[pid].reread_at}
        for process in own_processes(list(due)):
            due.remove(process.pid)
            with suppress(psutil.Error):
                self._read(process, now)
        self._strangers |= due
        self._children = defaultdict(list)
        for entry in self.entries.values():
            self._children[entry.parent].append(entry)

    def family(self, pid: int) -> list[Entry]:
        """The process, then its descendants."""
        family = [self.entries[pid]] if pid in self.entries else []
        for entry in family:
            family += [child for child in self._children.get(entry.process.pid, ()) if not child.shared]
        return family

    @staticmethod
    def own(family: list[Entry], vendor: str | None) -> list[Entry]:
        """The vendor's own processes in a family, as opposed to the tools, servers and other CLIs that they start."""
        own: list[Entry] = []
        for entry in family if vendor else ():
            if entry.vendor == vendor and (not own or any(entry.parent == each.process.pid for each in own)):
                own.append(entry)
        return own

    def under_daemon(self, vendor: str) -> list[Entry]:
        """Some vendors' terminals have one daemon run all their tools."""
        daemons = [pid for pid, entry in self.entries.items() if entry.daemon_of == vendor]
        return [each for pid in daemons for each in self.family(pid)[1:]]

    def agents(self) -> Iterator[Entry]:
        """The outermost process of each vendor agent: several CLIs are a launcher with a child."""
        for entry in self.entries.values():
            parent = self.entries.get(entry.parent)
            if entry.vendor and not (parent and parent.vendor == entry.vendor):
                yield entry

    def _read(self, process: psutil.Process, now: float) -> None:
        pid, argv, started = process.pid, command_of(process), started_at(process)
        # A shell can turn into an agent by `exec`, most often just after it starts. The rereads are spread out.
        reread_at = now if now - started < YOUNG_SECONDS else now + REREAD_SECONDS + pid % REREAD_SECONDS
        vendor, daemon_of = recognise(argv), daemon_vendor(argv)
        launch = (environment_of(process).get(LAUNCH_VARIABLE) or None) if vendor else None
        self.entries[pid] = Entry(
            process, process.ppid(), started, vendor, is_shared_service(argv), daemon_of, reread_at, launch
        )
