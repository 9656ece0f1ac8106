"""The user's processes. Each is read when it appears, so a quiet machine costs one directory listing."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import psutil

from squadbus.supervisor.launch import Vendor
from squadbus.supervisor.processes import is_codex_daemon, is_shared
from squadbus.supervisor.vendors import recognise

YOUNG_SECONDS = 5
REREAD_SECONDS = 60


class Entry(msgspec.Struct):
    process: psutil.Process
    parent: int
    started: float
    vendor: Vendor | None
    shared: bool
    codex_daemon: bool
    reread_at: float


class ProcessTable:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self._strangers: set[int] = set()
        self._children: dict[int, list[Entry]] = {}

    def refresh(self, now: float) -> None:
        pids = set(psutil.pids())
        self._strangers &= pids
        self.entries = {pid: entry for pid, entry in self.entries.items() if pid in pids}
        for pid in pids - self._strangers:
            if pid not in self.entries or now >= self.entries[pid].reread_at:
                with suppress(psutil.Error):
                    self._read(pid, now)
        self._children = defaultdict(list)
        for entry in self.entries.values():
            self._children[entry.parent].append(entry)

    def family(self, pid: int) -> list[Entry]:
        """The process, then its descendants."""
        family = [self.entries[pid]] if pid in self.entries else []
        for entry in family:
            family += [child for child in self._children.get(entry.process.pid, ()) if not child.shared]
        return family

    def under_codex_daemon(self) -> list[Entry]:
        """By default, Codex's terminals have one daemon run all their tools."""
        return [each for pid, entry in self.entries.items() if entry.codex_daemon for each in self.family(pid)[1:]]

    def agents(self) -> Iterator[Entry]:
        """The outermost process of each vendor agent: several CLIs are a launcher with a child."""
        for entry in self.entries.values():
            parent = self.entries.get(entry.parent)
            if entry.vendor and not (parent and parent.vendor == entry.vendor):
                yield entry

    def _read(self, pid: int, now: float) -> None:
        process = psutil.Process(pid)
        if process.uids().real != os.getuid():
            self._strangers.add(pid)
            return
        argv, started = process.cmdline(), process.create_time()
        # A shell can turn into an agent by `exec`, most often just after it starts. The rereads are spread out.
        reread_at = now if now - started < YOUNG_SECONDS else now + REREAD_SECONDS + pid % REREAD_SECONDS
        kind = recognise(argv), is_shared(argv), is_codex_daemon(argv)
        self.entries[pid] = Entry(process, process.ppid(), started, *kind, reread_at)
