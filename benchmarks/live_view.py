"""How the live view bears a large squad: 1,000 connected agents, 10,000 open handoffs and 2,000 messages a second.

The real `squadbus watch` runs on a pseudo-terminal. A key's time is from writing it until its effect is read back.
Usage: python -m benchmarks.live_view
"""

import asyncio
import json
import random
import resource
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import uvloop

import squadbus
from benchmarks.measure import PAYLOAD, percentile, sandbox, wait_file
from tests.squad import SQUADBUS, Squad
from tests.tui.terminal import Terminal

AGENTS, HANDOFFS, MESSAGES_PER_SECOND = 1000, 10_000, 2000
MEMBERS, TALKERS, BATCHES = 10, 10, 20
SECONDS = 25
SIZE = 160, 48


async def load(homes):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    async with AsyncExitStack() as stack:
        agents = []
        for first in range(0, AGENTS, 50):
            made = (squadbus.connect(f"a{n}", home=homes[n % MEMBERS], patience=60) for n in range(first, first + 50))
            agents += await asyncio.gather(*map(stack.enter_async_context, made))
        for first in range(0, HANDOFFS, 100):
            numbers = range(first, first + 100)
            await asyncio.gather(
                *(agents[0].offer(f"job {n:05}", batch=f"b{n * BATCHES // HANDOFFS:02}") for n in numbers)
            )
        await asyncio.gather(*(agent.claim(batch="b10") for agent in agents[:200]))
        Path("ready").touch()
        started, sent = time.monotonic(), 0
        while True:
            due = min(int((time.monotonic() - started) * MESSAGES_PER_SECOND) - sent, 1000)
            await asyncio.gather(*(agents[n % TALKERS].send(agents[-1].name, PAYLOAD) for n in range(due)))
            sent += due
            await asyncio.sleep(0.04)


def press_keys(terminal):
    """Each step is (what it is, the key, what the screen then shows)."""
    times, ends = defaultdict(list), time.monotonic() + SECONDS
    while time.monotonic() < ends:
        steps = [("switch view", "5", "Refused frames"), ("switch view", "3", r"▌[^│]*job \d")]
        steps += [("move", "g", "▌b00")] + [("move", "j", rf"▌[^│]*job {row:05}") for row in range(5)]
        steps += [("filter", "/", "leave out")] + [
            ("filter", "09999"[n], "09999"[: n + 1] + " {100}") for n in range(5)
        ]
        steps += [(None, "\x1b", "o offer"), ("switch view", "1", "Needs you")]
        steps += [("open a window", "?", "Steer"), ("close a window", "q", "Needs you")]
        for kind, key, effect in steps:
            terminal.idle(random.uniform(0.1, 0.35))
            started = time.perf_counter()
            terminal.type(key)
            terminal.expect(effect)
            if kind:  # a terminal program must wait after an escape, to see whether a sequence follows
                times[kind].append((time.perf_counter() - started) * 1000)
    return times


def load_shown(terminal):
    """The number of agents and the rate of mail, as the view itself gives them."""
    terminal.type("5")
    terminal.expect("Refused frames")
    terminal.type("1")
    return terminal.expect(r"(?s)Agents ([\d,]+) ─.*mail [▁-█]+ ([\d,.]+)/s").groups()


async def admit(squad):
    return [(await squad.member(f"m{n}")).home for n in range(MEMBERS)]


def main():
    random.seed(1)
    with sandbox() as (folder, spawn), Squad(Path(folder)) as squad:
        script = f"import sys; sys.path.insert(0, {str(Path.cwd())!r}); import benchmarks.live_view as b; b.run_load()"
        spawn(sys.executable, "-c", script, *asyncio.run(admit(squad)))
        wait_file(Path(folder, "ready"))
        with Terminal([SQUADBUS, "watch"], squad.alice.env, SIZE) as terminal:
            started = time.monotonic()
            terminal.expect("Handoffs 10,000")
            loaded, view = time.monotonic() - started, psutil.Process(terminal.process.pid)
            view.cpu_percent()
            times = press_keys(terminal)
            agents, rate = load_shown(terminal)
            every = [one for kind in times.values() for one in kind]
            figures = {
                "agents_shown": int(agents.replace(",", "")),
                "messages_per_second_shown": float(rate.replace(",", "")),
                "seconds_to_load": round(loaded, 1),
                "keys": len(every),
                "key_ms": {
                    name: round(percentile(every, share)) for name, share in (("p50", 0.5), ("p95", 0.95), ("max", 1))
                },
                "key_p50_ms_by_kind": {kind: round(percentile(samples, 0.5)) for kind, samples in times.items()},
                "memory_mb": round(view.memory_info().rss / 1e6),
                "cpu_percent": round(view.cpu_percent()),
            }
    print(json.dumps(figures))


def run_load():
    uvloop.run(load(sys.argv[1:]))


if __name__ == "__main__":
    main()
