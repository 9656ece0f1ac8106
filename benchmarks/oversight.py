"""The commands of a person who leaves a squad to work: `python -m benchmarks.oversight [TASKS...]`, 200 and 2,000.

Each size has a hub of its own. A backlog is planned while the squad is paused. Then nine tenths of it are done, one in
twenty is blocked, and each blocked task brings a question. A command's time includes starting Python.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from squadbus.work.log import TaskLog
from tests.notify.service import Service
from tests.squad import Squad, eventually
from tests.web.browser import served
from tests.work.project import Project


def show(label, member, *command, runs=3, **options):
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        done = member.run(*command, **options)
        times.append(time.perf_counter() - started)
        assert done.returncode == 0, done.stdout + done.stderr
    print(f"  {label:<40}{statistics.median(times):.2f} s", flush=True)


async def work_through(alice, batch, tasks):
    async def finish(agent, numbers):
        for number in numbers:
            claim = await agent.claim(batch=batch)
            log = TaskLog(alice.home, "coder", claim.id)
            for call in range(30):
                log("tool", f"run: pytest tests/test_{call}.py")
            if number % 19:
                await claim.complete("Done")
            else:
                await claim.block("Which database should it use?")
                await agent.send("alice", f"What shall I do about {claim.id}?")

    async with alice.connect("coder") as agent:
        await asyncio.gather(*(finish(agent, range(lane, tasks * 19 // 20, 16)) for lane in range(16)))
        await agent.history(limit=1)


async def show_pages(alice, *paths):
    async with served(alice) as started, httpx.AsyncClient(base_url=started["url"], trust_env=False) as client:
        login = await client.post("/api/login", json={"code": started["link"].partition("=")[2], "device": "bench"})
        client.headers["Authorization"] = f"Bearer {login.json()['token']}"
        for path in paths:
            answers = [(await client.get("/api/page", params={"path": path})).raise_for_status() for _ in range(3)]
            print(
                f"  {f'the page {path}':<40}{statistics.median(one.elapsed.total_seconds() for one in answers):.2f} s"
            )


async def notification_seconds(alice, service):
    await eventually(lambda: service.received)
    async with alice.connect("asker") as agent:
        started = time.perf_counter()
        await agent.request_approval("make deploy")
        await eventually(lambda: service.mentions("alice/asker"))
        return time.perf_counter() - started


def measure(alice, folder, tasks):
    print(f"{tasks:,} tasks")
    project, service = Project(alice, folder), Service()
    backlog = project.backlog(*(f"Task {n}\n  Some instructions." for n in range(tasks)))
    alice.json("pause")
    plan = "work", backlog, "--acp", project.agent(), "--check", "true", "--detach"
    try:
        show("work FILE --detach", alice, *plan, runs=1, cwd=project.path)
        show("the same again, which adds nothing", alice, *plan, runs=1, cwd=project.path)
        show("work status, while it runs", alice, "work", "status", cwd=project.path)
    finally:
        show("work stop", alice, "work", "stop", runs=1, cwd=project.path)
    alice.json("resume")
    asyncio.run(work_through(alice, project.batch, tasks))
    for command in (["work", "status"], ["needs"], ["report"], ["report", "--batch", project.batch], ["away"]):
        show(" ".join(command[:2]), alice, *command, cwd=project.path)
    for subject in ("coder", "acme-1"):
        show(f"logs {subject}", alice, "logs", subject)
    asyncio.run(show_pages(alice, "/", "/board", "/report", "/search?q=database"))
    try:
        show("notify add", alice, "notify", "add", service.url, runs=1)
        print(f"  {'an approval to its notification':<40}{asyncio.run(notification_seconds(alice, service)):.2f} s")
    finally:
        alice.json("notify", "remove", "--all")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (200, 2000)):
        with tempfile.TemporaryDirectory(prefix="bench-") as path, Squad(Path(path)) as squad:
            measure(squad.alice, Path(path, "files"), size)
