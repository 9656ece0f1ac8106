"""The record of a hub's processes, by which `down` and the next start find them."""

import os
from contextlib import suppress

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


def stop_all(folder: HubFolder) -> bool:
    """Stops the runner, which stops the rest; then whatever a runner that was killed left behind."""
    found = bool(living(folder))
    end_all(lambda: [process for name, process in living(folder).items() if name == RUNNER], _STOP_SECONDS)
    end_all(lambda: living(folder).values(), _STOP_SECONDS)
    return found
