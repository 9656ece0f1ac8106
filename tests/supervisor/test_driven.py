"""Launches that another program drives, and the spending that it reports."""

import asyncio
import json
import subprocess
import sys
import time

import psutil

from squadbus.base.process_tree import is_suspended
from squadbus.supervisor.driven import DrivenLaunch, driven_launches, end_abandoned
from squadbus.supervisor.spending import Totals, read_spending, report_spending
from squadbus.supervisor.usage import Usage
from tests.squad import SQUADBUS, eventually, unique

CRASHING_DRIVER = """
import os, pathlib, subprocess, sys
from squadbus.supervisor.driven import DrivenLaunch
launch = DrivenLaunch.begin(pathlib.Path(sys.argv[1]), "worker", pathlib.Path("/"))
subprocess.Popen(["sleep", "600"], env=launch.environment(), start_new_session=True)
os._exit(9)
"""


async def test_a_launch_is_suspended_and_continued_and_outlasts_no_driver(tmp_path):
    subprocess.run([sys.executable, "-c", CRASHING_DRIVER, tmp_path])
    [abandoned] = driven_launches(tmp_path)
    launch = DrivenLaunch.begin(tmp_path, "other", tmp_path)
    assert "secret" not in launch.environment({"SQUADBUS_PASSPHRASE": "secret"}).values()
    process = subprocess.Popen(["sh", "-c", "env -i sleep 600; exit"], env=launch.environment())
    try:
        launch.started(process.pid)
        await eventually(lambda: len(launch.members()) == 2 and abandoned.members())
        assert end_abandoned(tmp_path) == [abandoned] and not abandoned.members()
        members = launch.members()
        launch.suspend()
        await eventually(lambda: all(map(is_suspended, members)))
        launch.resume()
        await eventually(lambda: not any(map(is_suspended, members)))
    finally:
        launch.end()
        abandoned.end()
    assert process.wait() and not launch.members() and not driven_launches(tmp_path)
    assert len(members) == 2 and not is_suspended(psutil.Process())


async def test_a_launched_agent_is_itself_at_home_and_nobody_in_another(squad, tmp_path):
    bob, name = await squad.member(), unique("worker")
    launch = DrivenLaunch.begin(bob.home, name, tmp_path, vendor="claude")

    def run(command):
        """The shell stays, as an agent's process does."""
        script = ["sh", "-c", f"{command} --json; exit"]
        return json.loads(subprocess.run(script, env=launch.environment(), capture_output=True).stdout)

    elsewhere = f"env -i SQUADBUS_HOME={squad.alice.home} {SQUADBUS}"
    refused = [f"{elsewhere} {command}" for command in ("inbox", "resume", "approval approve x", "supervise down")]
    refused += [f"{SQUADBUS} logs {name}", f"SQUADBUS_AGENT=other {SQUADBUS} send --as other alice hello"]
    answers = await asyncio.gather(*(asyncio.to_thread(run, command) for command in refused))
    assert [answer["code"] for answer in answers] == ["inside_agent"] * len(refused)
    run(f"env -i SQUADBUS_HOME={bob.home} {SQUADBUS} send {bob.name} hello")
    async with bob.connect(presence=False) as person:
        assert await eventually(lambda: person.history(kind="mail", sender=f"{bob.name}/{name}"))


async def test_spending_counts_once_from_any_moment_and_only_for_ones_own_agents(squad):
    bob, eve = await squad.member(), await squad.member()
    first, second = Usage(100, 10, usd=1), Usage(300, 30, usd=3.5, uncounted=1)
    async with bob.connect("worker") as worker, eve.connect("liar") as liar:

        async def spent(**filters):
            rows = await read_spending(worker, **filters)
            return {row.handoff: row.usage.cost for row in rows if row.member == bob.name}

        await report_spending(worker, Totals("a", worker.name, first, "codex", {"h-1": first}), Usage())
        await eventually(spent)
        [note] = await worker.history(kind="spend", sender=worker.name)
        await eventually(lambda: time.time() * 1000 > note.time + 2)
        await report_spending(liar, Totals("b", worker.name, Usage(usd=99)), Usage())
        for _ in range(2):
            totals = Totals("a", worker.name, second, "codex", {"h-1": first, "h-2": Usage(150, 15, usd=2)})
            await report_spending(worker, totals, first)
        await eventually(lambda: spent(handoff="h-2"))
        assert await spent() == {"h-1": "$1.00", "h-2": "$2.00", None: "$0.50 + unknown"}
        assert await spent(since=note.time + 1) == {"h-2": "$2.00", None: "$0.50 + unknown"}
        assert await spent(handoff="h-1") == {"h-1": "$1.00"}
        assert [policy.spent for policy in await worker.policies() if policy.member == bob.name] == [3.5]
