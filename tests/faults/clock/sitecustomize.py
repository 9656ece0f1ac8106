"""With this folder on PYTHONPATH, a process's wall clock is off by the seconds in a file, which may change."""

import mmap
import os
import time

with open(os.environ["SQUADBUS_CLOCK_FILE"], "rb") as file:  # noqa: PTH123
    offset = mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)
true_ns = time.time_ns
time.time_ns = lambda: true_ns() + int.from_bytes(offset[:], signed=True) * 1_000_000_000
time.time = lambda: time.time_ns() / 1e9
