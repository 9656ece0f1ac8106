"""Telling time that has passed from a wall clock that has been set."""

import math
import sys
import time
from contextlib import suppress
from pathlib import Path

# The clock that nobody sets, and that runs on while the machine sleeps.
_STEADY = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC
SMALLEST_JUMP_MS = 2000


def steady_seconds() -> float:
    return time.clock_gettime(_STEADY)


def boot_id() -> str:
    """Steady times can be compared only within one boot. Empty where the system does not say."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


class WallClock:
    def __init__(self, offset: int | None = None) -> None:
        self.offset = _read()[1] if offset is None else offset  # the wall clock less the steady one

    def read(self) -> tuple[int, int]:
        """The time in milliseconds, and by how many the clock has been set since it was last read."""
        now, offset = _read()
        if abs(offset - self.offset) >= SMALLEST_JUMP_MS:
            now, offset = _read()  # the process may have been stopped between its looks at the two clocks
        jump, self.offset = offset - self.offset, offset
        return now, jump if abs(jump) >= SMALLEST_JUMP_MS else 0


def _read() -> tuple[int, int]:
    now = time.time_ns() // 1_000_000
    return now, now - round(steady_seconds() * 1000)


def until_next_tick(period: float) -> float:
    """About `period` seconds. All on a machine that repeats by this falls together, and wakes each process once."""
    return period - math.remainder(time.monotonic(), period)
