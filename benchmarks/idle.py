"""A laptop at rest, with a hub, five idle agents and notifications: `python -m benchmarks.idle [SECONDS]`.

Each agent has what Claude Code keeps running: its MCP server, and the hook that waits to wake it. Memory is the
proportional set size, which counts a shared page once.
"""

import asyncio
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from squadbus.base.daemons import notifier
from squadbus.hub.run import processes
from tests.adapters.stand_in import Device, StandIn
from tests.squad import Squad, eventually

AGENTS = 5


def cpu_seconds(process: psutil.Process) -> float:
    """Linux's scheduler counts in nanoseconds, where `cpu_times` has only hundredths of a second."""
    with suppress(OSError):
        threads = Path(f"/proc/{process.pid}/task").iterdir()
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9
    return float(sum(process.cpu_times()[:2]))


async def measure(ours: list[tuple[str, psutil.Process]], seconds: float) -> None:
    relays = [process for name, process in ours if name == "MCP servers"]
    await eventually(lambda: all("idle_relay" in " ".join(relay.cmdline()) for relay in relays), timeout=60)
    await asyncio.sleep(2)  # for the last of them to finish starting
    before = [cpu_seconds(process) for _, process in ours]
    await asyncio.sleep(seconds)
    cpu, memory = Counter[str](), Counter[str]()
    for (name, process), earlier in zip(ours, before, strict=True):
        info = process.memory_full_info()
        for row in (name, "all"):
            cpu[row] += round((cpu_seconds(process) - earlier) / seconds * 1e6)
            memory[row] += getattr(info, "pss", info.uss)
    for name in sorted(memory, key=memory.__getitem__):
        print(f"{name:<16}{cpu[name] / 1e4:6.2f}% of a core {memory[name] / 1e6:6.0f} MB")
    print("target: under 1% of a core, and 200 MB")


async def main(path: Path, seconds: float) -> None:
    async with AsyncExitStack() as stack:
        squad = stack.enter_context(Squad(path))
        stack.callback((device := Device(squad.alice)).close)
        sink = await stack.enter_async_context(await asyncio.start_server(lambda _, to: to.close(), "127.0.0.1", 0))
        stack.callback((sender := notifier(squad.alice.home)).stop)
        squad.alice.json("notify", "add", f"json://127.0.0.1:{sink.sockets[0].getsockname()[1]}")
        ours = [*processes.living(squad.folder).items(), ("notifier", await eventually(sender.find))]
        for _ in range(AGENTS):
            agent = await stack.enter_async_context(StandIn(device))
            agent.waiter()
            command = sys.executable, "-P", "-m", "squadbus.adapters.relay", str(device.file)
            own = {"env": {"HOME": str(device.home)}, "cwd": device.folder}
            relay = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE, **own)
            stack.push_async_callback(relay.wait)
            stack.callback(relay.kill)
            (waiter,) = await eventually(psutil.Process(agent.process.pid).children)
            stack.callback(waiter.kill)
            ours += [("MCP servers", psutil.Process(relay.pid)), ("waiting hooks", waiter)]
        await measure([*ours, ("hook daemon", device.daemon())], seconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 60))
