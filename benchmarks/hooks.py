"""What a vendor hook costs, how soon a pause reaches every agent's gate, and what idle agents cost.

`python -m benchmarks.hooks idle` measures only the last.
"""

import asyncio
import signal
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import psutil

from squadbus.adapters import relay
from squadbus.base.process import send_signal
from squadbus.vendors.records import load_records
from tests.adapters.stand_in import Device, StandIn
from tests.squad import Squad, eventually

AGENTS = 20
HOOKS = 100
PAUSES = 15
IDLE_AGENTS, IDLE_SECONDS = 5, 30


async def hook_cost(agent: StandIn) -> tuple[float, float]:
    """Median milliseconds from start to exit, of a pre-tool hook and of the baseline, taken in turns."""
    hooks, baselines = [], []
    for number in range(HOOKS):
        began = time.perf_counter()
        await agent.hook("PreToolUse", tool_name="Bash", tool_use_id=str(number), tool_input={"command": "ls"})
        hooks.append(time.perf_counter() - began)
        began = time.perf_counter()
        await agent.run(sys.executable, "-c", "import socket, json")
        baselines.append(time.perf_counter() - began)
    assert agent.record.tool == "Bash", "the hooks did not reach the daemon"
    return statistics.median(hooks) * 1000, statistics.median(baselines) * 1000


async def pause_delays(device: Device, agents: list[StandIn]) -> list[float]:
    """Milliseconds from sending the pause until the last gate has closed, and stored that it has."""
    delays = []

    def all_are(paused: bool) -> bool:
        return [record.paused for record in load_records(device.home)] == [paused] * len(agents)

    async with device.member.connect() as person:
        for _ in range(PAUSES):
            began = time.perf_counter()
            pausing = asyncio.create_task(person.pause())
            while not all_are(True):
                await asyncio.sleep(0.001)
            delays.append((time.perf_counter() - began) * 1000)
            assert "paused" in await agents[-1].denial()
            await pausing
            await person.resume()
            await eventually(lambda: all_are(False))
    return delays


async def measure(device: Device) -> None:
    async with AsyncExitStack() as stack:
        agents = [await stack.enter_async_context(StandIn(device)) for _ in range(AGENTS)]
        hook, baseline = await hook_cost(agents[0])
        print(f'hook: {hook:.1f} ms; python -c "import socket, json": {baseline:.1f} ms')
        print(f"ratio: {hook / baseline:.2f} (target: at most 2)")
        delays = await pause_delays(device, agents)
        median, worst = statistics.median(delays), max(delays)
        print(f"pause to the last of {AGENTS} gates: median {median:.0f} ms, worst {worst:.0f} ms (target: 100)")
        print(f"daemon with {AGENTS} agents: {device.daemon().memory_info().rss / 2**20:.0f} MiB")


async def measure_idle(device: Device) -> None:
    """Each agent has what Claude Code keeps running: the MCP server, and the hook that waits to wake it."""
    async with AsyncExitStack() as stack:
        agents = [await stack.enter_async_context(StandIn(device)) for _ in range(IDLE_AGENTS)]
        for agent in agents:
            agent.waiter()
            agent.run(
                "sh", "-c", 'sleep 300 | exec "$@"', "sh", sys.executable, "-Pm", "squadbus.adapters.relay", device.file
            )
        await asyncio.sleep(1.5 * relay.IDLE_SECONDS)
        children = [child for agent in agents for child in psutil.Process(agent.process.pid).children(recursive=True)]
        groups = {
            "daemon": [device.daemon()],
            "MCP servers": [child for child in children if "relay" in "".join(child.cmdline()[2:4])],
            "waiting hooks": [child for child in children if "wake" in child.cmdline()],
        }
        before = {name: _cpu_seconds(group) for name, group in groups.items()}
        await asyncio.sleep(IDLE_SECONDS)
        for name, group in groups.items():
            share = (_cpu_seconds(group) - before[name]) / IDLE_SECONDS
            memory = sum(getattr(info := each.memory_full_info(), "pss", info.uss) for each in group)
            print(f"{IDLE_AGENTS} idle agents, {name} ({len(group)}): {share:.2%} of a core, {memory / 1e6:.0f} MB")
        send_signal(children, signal.SIGKILL)


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Squad(Path(folder)) as squad:
        device = Device(squad.alice)
        try:
            asyncio.run(measure_idle(device))
            if sys.argv[1:] != ["idle"]:
                asyncio.run(measure(device))
        finally:
            device.close()


if __name__ == "__main__":
    main()
