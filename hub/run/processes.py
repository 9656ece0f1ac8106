"""A hub's processes: its lock, and the record by which `down` and the next start find them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
import psutil

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, try_lock
from squadbus.base.process import ProcessId, end_all
from squadbus.hub.folder import HubFolder

RUNNER = "runner"
_STOP_SECONDS = 15


def record(folder: HubFolder, pids: dict[str, int]) -> None:
    entries = {}
    for name, pid in pids.items():
        with suppress(psutil.Error):
            entries[name] = ProcessId.of(psutil.Process(pid))
    draft = folder.processes.with_suffix(".new")  # not synced: no process outlives a power cut
    draft.write_bytes(msgspec.json.encode(entries))
    draft.replace(folder.processes)


def living(folder: HubFolder) -> dict[str, psutil.Process]:
    try:
        recorded = read_json(folder.processes, dict[str, ProcessId])
    except (FileNotFoundError, Refused):
        return {}
    return {name: process for name, id in recorded.items() if (process := id.find())}


def is_running(folder: HubFolder) -> bool:
    if not folder.exists:
        return False
    if (lock := try_lock(folder.lock)) is not None:
        os.close(lock)
    return lock is None


def refuse_if_running(folder: HubFolder) -> None:
    if is_running(folder):
        raise _already_running(folder)


@contextmanager
def hub_lock(folder: HubFolder) -> Iterator[None]:
    """For the runner, and for work that needs the hub to stay down."""
    for _ in range(5):  # `is_running` holds the lock for an instant
        if (lock := try_lock(folder.lock)) is not None:
            break
        time.sleep(0.02)
    else:
        raise _already_running(folder)
    try:
        yield
    finally:
        os.close(lock)


def _already_running(folder: HubFolder) -> Refused:
    return Refused("hub_running", f"A hub is already running on {folder.path}. `squadbus down` stops it.")


def stop_all(folder: HubFolder) -> bool:
    """Stops the runner, which stops the rest; then whatever a runner that was killed left behind."""
    found = bool(living(folder))
    end_all(lambda: [process for name, process in living(folder).items() if name == RUNNER], _STOP_SECONDS)
    end_all(lambda: living(folder).values(), _STOP_SECONDS)
    return found
