"""Whether one more agent fits on this machine. Pure."""

import math
from collections.abc import Sequence

import msgspec

from squadbus.base.errors import Refused
from squadbus.supervisor.launch import Spec

LOAD_SECONDS = 60


class RunningLaunch(msgspec.Struct, frozen=True):
    """A live launch: what it declared, and what it uses."""

    spec: Spec
    load: float
    memory_mb: float


def next_load(load: float, cpus_used: float, seconds: float) -> float:
    """A moving average like the system's own, in which a burst, such as a program's start, counts for little."""
    return cpus_used + (load - cpus_used) * math.exp(-seconds / LOAD_SECONDS)


def check_room(spec: Spec, running: Sequence[RunningLaunch], cpus: float, free_mb: float) -> None:
    """Each running launch counts for what it declared or what it uses, whichever is more."""
    free_mb -= sum(max(0, (each.spec.memory_mb or 0) - each.memory_mb) for each in running)
    cpus -= sum(max(each.spec.cpus, each.load) for each in running)
    if (spec.memory_mb or 0) > free_mb:
        need = f"It needs {spec.memory_mb:.0f} MB of memory, and {max(free_mb, 0):.0f} MB are free."
        raise Refused("no_room", f"{need} Stop an agent, or lower --memory-mb.")
    if spec.cpus > round(cpus, 6):
        need = f"It needs {spec.cpus:g} of the CPUs, and other agents leave {max(cpus, 0):.2f}."
        raise Refused("no_room", f"{need} Stop an agent, or lower --cpus.")


def cpu_seconds_since(before: dict[int, float], now: dict[int, float], *, parents_inherit: bool) -> float:
    """Both are by process id. On Linux an ended child's time moves to its parent. On macOS it just disappears."""
    counted = sum(seconds for pid, seconds in before.items() if parents_inherit or pid in now)
    return max(0, sum(now.values()) - counted)
