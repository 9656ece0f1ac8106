"""What each hook and each MCP tool costs, and how soon a pause reaches every gate, at a usual size and ten times that.

Usage: python -m benchmarks.hooks [SCALE...]
Times are medians in milliseconds. A hook's is its process's, from start to exit. A tool's is from the request to the
answer of the agent's MCP server. The mail is from a colleague, and the squad also has a member who is not allowed.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, closing
from pathlib import Path

from benchmarks.measure import PAYLOAD
from squadbus.adapters.senders import choose
from squadbus.control.governance_actions import Job
from squadbus.vendors.records import load_records
from tests.adapters.model import handoff_id
from tests.adapters.stand_in import Device, StandIn
from tests.squad import Squad

AGENTS, UNREAD, HANDOFFS = 5, 200, 100
ROUNDS = 7


class Timings(defaultdict):
    async def of(self, name, start):
        began = time.perf_counter()
        result = await start()
        self[name].append((time.perf_counter() - began) * 1000)
        return result


async def time_hooks(agent, timings):
    shell = {"tool_name": "Bash", "tool_use_id": "1", "tool_input": {"command": "ls"}}
    edit = {"tool_name": "Write", "tool_use_id": "2", "tool_input": {"file_path": "a.py", "content": PAYLOAD * 100}}
    events = [("SessionStart", {}), ("UserPromptSubmit", {"prompt": PAYLOAD}), ("PreToolUse", shell)]
    events += [("PermissionRequest", shell), ("PostToolUse", shell), ("PreToolUse", edit), ("PostToolUse", edit)]
    await timings.of('python -c "import socket, json"', lambda: agent.run(sys.executable, "-c", "import socket, json"))
    for event, fields in [*events, ("Stop", {})]:
        name = f"hook {event} {fields.get('tool_name', '')}"
        await timings.of(name, lambda event=event, fields=fields: agent.hook(event, **fields))


async def time_tools(server, timings):
    async def ask(tool, arguments):
        request = {"id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        server.stdin.write(json.dumps(request).encode() + b"\n")
        result = json.loads(await server.stdout.readline())["result"]
        assert not result["isError"], result
        return result["content"][0]["text"]

    async def call(tool, label="", **arguments):
        return await timings.of(f"tool {tool} {label}", lambda: ask(tool, arguments))

    await call("who")
    await call("status")
    await call("status", "board", board=True)
    await call("history", text="fox")
    await call("read_mail")
    await call("send_mail", to="bob", text=str(time.time()))
    tasks = [{"title": f"Step {number}"} for number in range(20)]
    await call("offer_work", "20 tasks", batch=f"b{time.time_ns()}", tasks=tasks, to="bob/lead")
    id = handoff_id(await call("claim_work", batch="backlog"))
    await call("show_work", id=id)
    await call("finish_work", id=id, text=PAYLOAD)


async def time_pause(device, person, timings):
    """From sending it until the last gate has closed, and stored that it has."""
    files = [device.home / "adapter/agents" / f"{record.name}.json" for record in load_records(device.home)]

    async def until_all(state):
        for file in files:
            while f'"paused":{state}' not in file.read_text():
                await asyncio.sleep(0.001)

    pausing = asyncio.create_task(person.pause())
    await timings.of("pause to the last gate", lambda: until_all("true"))
    await pausing
    await asyncio.gather(person.resume(), until_all("false"))


async def measure(squad, device, scale):
    timings, bob, _ = Timings(list), await squad.member("bob"), await squad.member("stranger")
    choose(device.home, "bob", "allowed")
    async with AsyncExitStack() as stack:
        agent, *_ = [await stack.enter_async_context(StandIn(device)) for _ in range(AGENTS * scale)]
        person, lead = [await stack.enter_async_context(one) for one in (squad.alice.connect(), bob.connect("lead"))]
        await lead.offer_batch("backlog", [Job(f"Task {number}", PAYLOAD) for number in range(HANDOFFS * scale)])
        await asyncio.gather(*(lead.send(agent.address, PAYLOAD) for _ in range(UNREAD * scale)))
        # As a child of this process it is a further agent, with no hooks.
        command, pipe = (sys.executable, "-Pm", "squadbus.adapters.relay", device.file), asyncio.subprocess.PIPE
        own = {"env": {"HOME": str(device.home)}, "cwd": device.folder}
        server = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, **own)
        stack.push_async_callback(server.communicate, b"")
        await time_tools(server, Timings(list))
        [caller] = [record for record in load_records(device.home) if not record.hooked]
        await asyncio.gather(*(lead.send(f"alice/{caller.name}", PAYLOAD) for _ in range(UNREAD * scale)))
        for _ in range(ROUNDS):
            await time_hooks(agent, timings)
            await time_tools(server, timings)
        for _ in range(ROUNDS):
            await time_pause(device, person, timings)
        timings["daemon's memory, MB"] = [device.daemon().memory_info().rss / 1e6]
    return timings


def main(scales):
    columns = []
    for scale in scales:
        with tempfile.TemporaryDirectory() as path, Squad(Path(path)) as squad, closing(Device(squad.alice)) as device:
            columns.append(asyncio.run(measure(squad, device, scale)))
    for name, size in {"agents": AGENTS, "unread mail": UNREAD, "open handoffs": HANDOFFS}.items():
        print(f"{name:<34}", *(f"{size * scale:>8}" for scale in scales))
    for name in columns[0]:
        print(f"{name:<34}", *(f"{statistics.median(column[name]):>8.1f}" for column in columns))


if __name__ == "__main__":
    main([int(scale) for scale in sys.argv[1:]] or [1, 10])
