"""Which faults a seed gives, and how each is injected and healed."""

import asyncio
import random
from contextlib import suppress
from typing import NamedTuple

import psutil

_LONG_SECONDS = 2.5  # outlasts a lease, a controller's leadership and a client's patience


class Fault(NamedTuple):
    kind: str  # kill, freeze, wipe, cut or mute; on a failing machine also fill, jump, flip, truncate or delete
    target: str
    hold: float  # until it is healed
    gap: float  # until the next one begins, which may be sooner


def schedule(seed, count, choices):
    """Goes through every choice, in a seeded order, before it repeats one."""
    rng, faults = random.Random(seed), []
    while len(faults) < count:
        for kind, target in rng.sample(choices, len(choices)):
            hold = _LONG_SECONDS if rng.random() < 0.1 else rng.uniform(0.05, 0.9)
            faults.append(Fault(kind, target, hold, rng.uniform(0.05, 0.6)))
    return faults[:count]


async def inject(stage, fault):
    """Returns once the fault is healed, or is the product's to heal."""
    if fault.kind == "wipe":
        await stage.wipe_redis()
    elif fault.kind in ("cut", "mute"):
        await _cut(stage.wires_of(fault.target), fault)
    elif fault.kind in ("kill", "freeze"):
        await _signal(stage, fault)
    else:
        await stage.break_machine(fault)


async def _cut(wires, fault):
    """A muted link carries requests and loses their answers."""
    for wire in wires:
        wire.hold(*(["back"] if fault.kind == "mute" else []))
    try:
        await asyncio.sleep(fault.hold)
    finally:
        for wire in wires:
            wire.reset()
            wire.mend()


async def _signal(stage, fault):
    while True:  # an earlier fault may have left it down, and a fault that hits nothing must not be counted
        with suppress(psutil.NoSuchProcess):
            if (process := stage.process(fault.target)) is not None:
                (process.kill if fault.kind == "kill" else process.suspend)()
                break
        await asyncio.sleep(0.02)
    try:
        await asyncio.sleep(fault.hold)
    finally:
        if fault.kind == "freeze":
            with suppress(psutil.NoSuchProcess):
                process.resume()
        else:
            stage.restart(fault.target, process)
