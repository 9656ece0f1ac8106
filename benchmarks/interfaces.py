"""Everyday features through the SDK and as whole CLI processes, at a usual size and at ten times that.

Usage: python -m benchmarks.interfaces
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

import squadbus.blocking
from benchmarks.measure import PAYLOAD
from tests.squad import SQUADBUS, Squad, unique

RUNS = 5
BARE_NATS = "import sys; sys.modules['aiohttp'] = None; import nats"  # as quick as it is with no extras installed


def median_ms(step):
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def cli(member, *arguments, **options):
    done = member.run(*arguments, **options)
    if done.returncode:
        raise AssertionError(done.stderr)


def start_up(squad):
    alice = squad.alice
    floor = median_ms(lambda: subprocess.run([sys.executable, "-c", BARE_NATS], check=True))
    print(f"{'python: import nats':<34}{floor:>8.0f} ms")
    for arguments in (["--help"], ["send", "alice", PAYLOAD], ["status"]):
        taken = median_ms(lambda arguments=arguments: cli(alice, *arguments))
        print(f"{'squadbus ' + arguments[0]:<34}{taken:>8.0f} ms{taken / floor:>6.1f}x")
    times = []
    for _ in range(5):
        squad.down()
        started = time.perf_counter()
        cli(alice, "up", "--detach")
        times.append(time.perf_counter() - started)
    print(f"{'squadbus up --detach':<34}{statistics.median(times) * 1000:>8.0f} ms")


async def tool_calls(squad):
    server = StdioServerParameters(command=SQUADBUS, args=["mcp", "--as", "tools"], env=squad.alice.env)
    print(f"\n{'':<34}{'SDK':>8}{'MCP':>11}")
    async with Client(server) as client, squad.alice.connect("direct") as agent:
        for tool, arguments, call in (
            ("send_mail", {"to": "direct", "text": PAYLOAD}, lambda: agent.send("direct", PAYLOAD)),
            ("status", {}, agent.status),
            ("who", {}, agent.who),
            ("offer_work", {"title": "Work", "text": PAYLOAD}, lambda: agent.offer("Work", PAYLOAD)),
        ):
            direct, served = [], []
            for number in range(100):
                # A call that repeats the one before would be answered from memory.
                varied = arguments | ({"text": f"{number} {PAYLOAD}"} if arguments else {})
                started = time.perf_counter()
                await call()
                between = time.perf_counter()
                if (result := await client.call_tool(tool, varied)).is_error:
                    raise AssertionError(result)
                direct.append(between - started)
                served.append(time.perf_counter() - between)
            print(f"{tool:<31}{statistics.median(direct) * 1000:>8.1f} ms{statistics.median(served) * 1000:>8.1f} ms")


async def grow(squad, size):
    """`size` agents, and ten times as many open handoffs and messages."""
    for number in range(size):
        async with squad.alice.connect(f"agent{number}") as agent:
            await asyncio.gather(*(agent.offer("Work", PAYLOAD, batch=f"size{size}") for _ in range(10)))
            await asyncio.gather(*(agent.send("alice", PAYLOAD) for _ in range(10)))


def features(squad, size):
    asyncio.run(grow(squad, size))
    batch, text = f"size{size}", "x" * 1000 * size
    print(f"\n{f'{size} agents, {10 * size:,} handoffs and messages':<44}{'SDK':>9}{'CLI':>10}")
    jobs = Path(squad.path, "jobs.yaml")
    jobs.write_text("".join(f"- title: Job {number}\n  text: {PAYLOAD}\n" for number in range(5 * size)))
    with squadbus.blocking.connect(home=squad.alice.home) as person:
        offered, owned = person.offer("Work", batch="more").id, person.claim(batch=batch)
        for name, call, arguments in (
            (f"send {size} KB", lambda: person.send("agent0", text), ["send", "agent0", "-"]),
            ("who", person.who, ["who"]),
            ("status", person.status, ["status"]),
            ("handoff offer", lambda: person.offer("Work", batch="more"), ["handoff", "offer", "Work"]),
            ("handoff claim", lambda: person.claim(batch=batch), ["handoff", "claim", "--batch", batch]),
            ("handoff list", lambda: list(person.handoffs(batch=batch)), ["handoff", "list", "--batch", batch]),
            (
                "handoff claim, filtered",
                lambda: person.claim(batch=batch, not_from="eve"),
                ["handoff", "claim", "--batch", batch, "--not-from", "eve"],
            ),
            (
                "handoff amend",
                lambda: person.amend(offered, text=text),
                ["handoff", "amend", offered, "--title", "New"],
            ),
            (
                "handoff progress",
                lambda: owned.progress("Half"),
                ["handoff", "progress", owned.id, "Half", "--fence", str(owned.fence)],
            ),
            (
                f"batch offer, {5 * size:,} jobs in YAML",
                lambda: person.offer_batch(unique("jobs"), jobs),
                ["batch", "offer", "jobs", str(jobs)],
            ),
            ("batch show", lambda: person.batch(batch), ["batch", "show", batch]),
            ("batch list", person.batches, ["batch", "list"]),
            (
                "approval request",
                lambda: person.request_approval(unique("deed")),
                ["approval", "request", "deed", "--kind", "permission", "--as", "agent0"],
            ),
            ("pause the squad", person.pause, ["pause"]),
            ("resume", person.resume, ["resume"]),
            ("history, full text", lambda: person.history(text="fox"), ["history", "fox"]),
        ):
            command = median_ms(lambda arguments=arguments: cli(squad.alice, *arguments, input=text))
            print(f"  {name:<39}{median_ms(call):>9.1f} ms{command:>7.0f} ms")
    started = time.perf_counter()
    cli(squad.alice, "inbox")
    print(f"  {'inbox, all unread':<51}{(time.perf_counter() - started) * 1000:>7.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Squad(Path(folder)) as running:
        start_up(running)
        asyncio.run(tool_calls(running))
        for count in (20, 200):
            features(running, count)
