"""The record of a hub's processes. A pid with its start time names one process, even after pids are reused."""

import os
import time
from contextlib import suppress

import msgspec
import psutil

from squadbus.hub.folder import HubFolder
from squadbus.identity.errors import Refused
from squadbus.identity.files import read_json, try_lock
from squadbus.presence.process import is_alive

RUNNER = "runner"
_STOP_SECONDS = 15


def record(folder: HubFolder, pids: dict[str, int]) -> None:
    entries = {}
    for name, pid in pids.items():
        with suppress(psutil.Error):
            entries[name] = (pid, _age_at_boot(psutil.Process(pid)))
    draft = folder.processes.with_suffix(".new")
    draft.write_bytes(msgspec.json.encode(entries))
    draft.replace(folder.processes)


def living(folder: HubFolder) -> dict[str, psutil.Process]:
    processes = {}
    with suppress(FileNotFoundError, Refused):
        for name, (pid, started) in read_json(folder.processes, dict[str, tuple[int, float]]).items():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if abs(_age_at_boot(process) - started) < 1.5 and process.status() != psutil.STATUS_ZOMBIE:
                    processes[name] = process
    return processes


def is_running(folder: HubFolder) -> bool:
    if not folder.exists:
        return False
    if (lock := try_lock(folder.lock)) is not None:
        os.close(lock)
    return lock is None


def stop_all(folder: HubFolder) -> bool:
    """Stops the runner, which stops the rest; then whatever a runner that was killed left behind."""
    found = living(folder)
    if runner := found.get(RUNNER):
        _stop([runner])
    _stop(list(living(folder).values()))
    return bool(found)


def _age_at_boot(process: psutil.Process) -> float:
    """Unlike the start time itself, this does not move when the clock is set."""
    return process.create_time() - psutil.boot_time()


def _stop(processes: list[psutil.Process]) -> None:
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                end(process)
                process.resume()
        deadline = time.monotonic() + _STOP_SECONDS
        while (processes := [process for process in processes if is_alive(process)]) and time.monotonic() < deadline:
            time.sleep(0.01)
