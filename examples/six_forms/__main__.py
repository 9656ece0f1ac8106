"""Six forms as one batch, run twice: `python -m examples.six_forms [--json]`. Every agent in it is scripted.

Each run has a throw-away squad and site of its own, an older handoff that must stay untouched, and a browser worker
that is killed halfway through a form.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import squadbus
from examples.six_forms.coordinators import Meter, dispatching, rereading
from examples.six_forms.forms_site import Site, serve
from examples.six_forms.jobs import six_jobs
from squadbus.control.governance_actions import Job
from squadbus.hub import runner
from squadbus.hub.run import processes
from squadbus.hub.setup import founding
from squadbus.identity.home import Home

BATCH = "forms"
WORKERS = ("browser-1", "browser-2")
LEASE_SECONDS = 8


@contextmanager
def throw_away_squad() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "home")
        hub = founding.prepare(Home(home), "acme", "alice", "127.0.0.1:0")
        try:
            runner.start_detached(hub)
            yield home
        finally:
            processes.stop_all(hub)


@contextmanager
def browser_worker(home: Path, name: str, site: Site) -> Iterator[subprocess.Popen[bytes]]:
    command = [Path(sys.executable).with_name("squadbus"), "run", "browser", "--allow", site.url, "--as", name]
    with subprocess.Popen(
        [*command, "--json"], env=os.environ | {"SQUADBUS_HOME": str(home)}, stdout=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


async def advise(adviser: squadbus.Agent) -> None:
    async for question in adviser.inbox():
        await question.reply(json.dumps({"schema": "choice/1", "choice": "Work phone"}))


async def measure(coordinate, home: Path, site: Site, workers: list[subprocess.Popen[bytes]]) -> dict[str, object]:
    killed = []

    def kill_first_worker_at_the_upload(path: str) -> None:
        if path == "/job/documents" and not killed:
            killed.append(WORKERS[0])
            workers[0].kill()

    site.on_request = kill_first_worker_at_the_upload
    (cv := home.with_name("cv.txt")).write_text("Ada Example: ten years of analytical engines.\n")
    jobs = [
        Job(
            name, data=data, lease=LEASE_SECONDS, evidence=("screenshot", "log"), files=(str(cv),) * ("uploads" in data)
        )
        for name, data in six_jobs(site.url).items()
    ]
    async with (
        squadbus.connect(home=home) as alice,
        squadbus.connect("adviser", home=home) as adviser,
        squadbus.connect("coordinator", home=home) as coordinator,
    ):
        while not {f"alice/{name}" for name in WORKERS} <= {one.name for one in await alice.who()}:
            if any(worker.poll() is not None for worker in workers):
                sys.exit("A browser worker did not start. `squadbus run browser` says why.")
            await asyncio.sleep(0.1)
        older = await alice.handoff((await alice.offer("An older, unrelated handoff", priority=100)).id)
        before = {record.position async for record in alice.replay()}
        advising, meter, started = asyncio.create_task(advise(adviser)), Meter(), time.monotonic()
        await coordinate(coordinator, meter, BATCH, jobs, lambda: WORKERS[len(killed)])
        elapsed = time.monotonic() - started
        advising.cancel()

        events = [one async for one in alice.replay() if one.position not in before and one.kind != "presence"]
        handoffs = [await alice.handoff(row.id) for row in (await alice.batch(BATCH)).rows]
        browser_seconds = sum([await _browser_seconds(alice, handoff) for handoff in handoffs])
        return {
            "calls": meter.calls,
            "bytes read": meter.bytes_read,
            "human turns": sum(event.sender == alice.name for event in events),
            "preparation time (s)": round(meter.preparation_seconds, 2),
            "browser time (s)": round(browser_seconds, 1),
            "events": len(events),
            "browser share of events": f"{sum('/browser-' in event.sender for event in events) / len(events):.0%}",
            "failures (blocked jobs)": sum(handoff.state == "blocked" for handoff in handoffs),
            "workers killed": len(killed),
            "recoveries": meter.recoveries,
            "elapsed time (s)": round(elapsed, 1),
            "submissions at the site": len(site.submissions),
            "older handoff untouched": await alice.handoff(older.id) == older,
            **{f"form: {handoff.title}": handoff.result.partition(":")[0] for handoff in handoffs},
        }


async def _browser_seconds(agent: squadbus.Agent, handoff) -> float:
    """From the report that the last owner stored as evidence. The killed worker left none."""
    report = next(one.attachment for one in reversed(handoff.proof) if one.kind == "log")
    return json.loads(b"".join([chunk async for chunk in agent.read_attachment(report)])).get("seconds", 0)


def run(coordinate) -> dict[str, object]:
    print(f"Filling six forms, {coordinate.__name__}...", file=sys.stderr)
    with throw_away_squad() as home, serve() as site, ExitStack() as stack:
        workers = [stack.enter_context(browser_worker(home, name, site)) for name in WORKERS]
        return asyncio.run(measure(coordinate, home, site, workers))


def main() -> None:
    results = {coordinate.__name__: run(coordinate) for coordinate in (rereading, dispatching)}
    if "--json" in sys.argv:
        print(json.dumps(results))
        return
    print(f"{'All agents are scripted.':<26}", *(f"{name:>16}" for name in results))
    for figure in results["dispatching"]:
        print(f"{figure:<26}", *(f"{result[figure]!s:>16}" for result in results.values()))


if __name__ == "__main__":
    main()
