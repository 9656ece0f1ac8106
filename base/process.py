"""Finding and ending one exact process. Its start time tells it from a later one with the same number."""

import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import msgspec
import psutil

TOLERANCE_SECONDS = 0.005  # Less than one tick of the kernel's clock.
_UNREADABLE = psutil.Error, OSError, SystemError  # macOS gives the last for a process that is just ending


class ProcessId(msgspec.Struct, frozen=True):
    pid: int
    started: float
    since_boot: float

    @classmethod
    def of(cls, process: psutil.Process) -> "ProcessId":
        started = started_at(process)
        return cls(process.pid, started, started - psutil.boot_time())

    def is_same(self, other: "ProcessId") -> bool:
        """Setting the clock shifts a start time, but by less than a reboot does, and not its distance from boot."""
        shift = abs(self.started - other.started)
        same_distance = abs(self.since_boot - other.since_boot) < TOLERANCE_SECONDS and shift < self.since_boot
        return self.pid == other.pid and (shift < TOLERANCE_SECONDS or same_distance)

    def find(self) -> psutil.Process | None:
        """The process, unless it has ended, even if another now has its number."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if self.is_same(ProcessId.of(process)) and is_alive(process):
                return process
        return None


def started_at(process: psutil.Process) -> float:
    """On macOS the kernel's start time never moves, but psutil shifts it by any correction made since its import."""
    if sys.platform == "darwin":
        return float(process._proc.create_time(monotonic=True))
    return process.create_time()


def environment_of(process: psutil.Process) -> dict[str, str]:
    """Empty if it cannot be read."""
    with suppress(*_UNREADABLE):
        return process.environ()
    return {}


def command_of(process: psutil.Process) -> list[str]:
    """Empty if it cannot be read."""
    with suppress(*_UNREADABLE):
        return process.cmdline()
    return []


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def send_signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)  # psutil first checks that the number has not been reused


def end_all(living: Callable[[], Collection[psutil.Process]], grace_seconds: float) -> Collection[psutil.Process]:
    """Asks them to end, then makes them, and returns any that outlast that. They may start others meanwhile."""
    asked, started = living(), time.monotonic()
    send_signal(asked, signal.SIGTERM)
    send_signal(asked, signal.SIGCONT)
    while (left := living()) and (waited := time.monotonic() - started) < 3 * grace_seconds:
        if waited > grace_seconds:
            send_signal(left, signal.SIGKILL)
        time.sleep(0.02)
    return left
