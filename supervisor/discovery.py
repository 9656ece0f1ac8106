"""Finding the vendor CLIs that nobody told the supervisor of."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress

import psutil

from squadbus.base.process import ProcessId, environment_of, is_alive
from squadbus.supervisor.launch import WatchedProcess
from squadbus.supervisor.process_table import Entry, ProcessTable
from squadbus.vendors.transcripts import TRANSCRIPTS

SETTLED_SECONDS = 2  # A CLI that only prints something is gone by then.


def discover(
    table: ProcessTable, watched: Mapping[str, WatchedProcess], ended: Container[str], now: float, *, everything: bool
) -> Iterator[WatchedProcess]:
    """A CLI under one of this home's launches is always found, and at once, since it spends that launch's budget."""

    def is_wanted(entry: Entry) -> bool:
        if entry.launch is None:
            return everything and now - entry.started >= SETTLED_SECONDS
        if (launch := watched.get(entry.launch)) is None:
            return entry.launch in ended  # Otherwise it is another home's, or a program drives it.
        # A vendor's command may be a wrapper script, with the launch's own agent below it.
        return entry not in table.own(table.family(launch.process.pid), launch.vendor)

    pids = {record.process.pid for record in watched.values()}
    for entry in table.agents():
        if entry.vendor and entry.process.pid not in pids and is_wanted(entry) and is_alive(entry.process):
            with suppress(psutil.Error):
                process, name = ProcessId.of(entry.process), f"{entry.vendor}-{entry.process.pid}"
                data_folder = TRANSCRIPTS[entry.vendor].folder(environment_of(entry.process))
                where = entry.process.cwd(), process, str(data_folder)
                yield WatchedProcess(
                    1, f"{name}-{process.started:.0f}", name, entry.vendor, *where, parent=entry.launch
                )
