"""What watching 50 agents costs, and how soon a person hears of a prompt, a freeze and a death.

The 50 are stand-ins, each with one child and a Claude Code transcript that grows every 10 s; ten are in tmux.
The delays are measured with the four real CLIs and the scripted model, up to the mail in the person's inbox.
It runs in namespaces of its own, so it finds none of your agents.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

from squadbus.hub.run.binaries import NATS, REDIS, find_or_fetch
from squadbus.identity.home import Home
from squadbus.supervisor import service
from squadbus.supervisor.launch import VENDORS, Spec
from squadbus.supervisor.lifecycle import spawn, stop
from squadbus.supervisor.store import Store
from tests.squad import Squad, receive
from tests.supervisor.rig import MODELS
from tests.vendors.connected import asking_shell
from tests.vendors.install import install
from tests.vendors.isolation import CLI_FOLDERS, ENTER, is_inside
from tests.vendors.sandbox import Sandbox, until

AGENTS, IN_TMUX = 50, 10
WARM_UP_SECONDS, SECONDS, REPLY_SECONDS = 10, 20, 10
STAND_IN = "#!/bin/bash\nexec -a claude bash -c 'sleep 600; exit'\n"


def launch(store, sandbox, name, vendor, environment, **spec):
    spec |= {"model": MODELS[vendor], "prompt": "go", "cpus": 0.01, "memory_mb": 1}
    return spawn(store, Spec(name, str(sandbox.project), vendor, **spec), "alice", sandbox.env | environment)


async def keep_writing(sandbox, records):
    folder = sandbox.home / ".claude/projects/bench"
    folder.mkdir(parents=True)
    while True:
        for record in records:
            message = {"id": str(uuid.uuid4()), "model": MODELS["claude"], "stop_reason": None}
            message |= {"content": [{"type": "text", "text": "word " * 400}]}
            message |= {"usage": {"input_tokens": 2000, "output_tokens": 200}}
            row = {"type": "assistant", "timestamp": datetime.now(UTC).isoformat(), "message": message}
            with (folder / f"{record.session}.jsonl").open("a") as transcript:
                print(json.dumps(row), file=transcript)
            await asyncio.sleep(REPLY_SECONDS / len(records))


async def cost_of_watching(store, sandbox):
    sandbox.write("bin/claude", STAND_IN)
    (sandbox.home / "bin/claude").chmod(0o755)
    path = {"PATH": f"{sandbox.home / 'bin'}:{sandbox.env['PATH']}"}
    records = [
        launch(store, sandbox, f"a{n}", "claude", path, permissions="deny", tmux=n < IN_TMUX) for n in range(AGENTS)
    ]
    writing = asyncio.create_task(keep_writing(sandbox, records))
    await asyncio.sleep(WARM_UP_SECONDS)
    await until(lambda: all(status.usage.tokens for record, status in store.statuses() if record in records))
    supervisor = store.daemon.find()
    before = sum(supervisor.cpu_times()[:4])  # Its own time, and that of the tmux clients that it runs.
    await asyncio.sleep(SECONDS)
    share = (sum(supervisor.cpu_times()[:4]) - before) / SECONDS
    print(f"Watching {AGENTS} agents: {share:.1%} of a core (target 3%), {supervisor.memory_info().rss / 2**20:.0f} MB")
    writing.cancel()
    await asyncio.gather(*(asyncio.to_thread(stop, store, record) for record in records))


async def delays(store, sandbox, person):
    began, records = {}, {}

    async def report(trouble, target):
        heard = {}
        while len(heard) < len(VENDORS):
            [letter] = await receive(person)
            assert letter.data["kind"] == trouble, letter.text
            vendor = letter.data["about"].partition("/")[2]
            heard[vendor] = time.monotonic() - began[vendor]
        print(f"{trouble}{target}: " + ", ".join(f"{vendor} {heard[vendor]:.1f} s" for vendor in VENDORS))

    def ask(vendor):
        began[vendor] = time.monotonic()
        return asking_shell(vendor, "touch x")

    for vendor in VENDORS:
        sandbox.models[vendor].script(lambda _, vendor=vendor: ask(vendor))
        records[vendor] = launch(store, sandbox, vendor, vendor, {}, permissions="ask", tmux=True)
    await report("at_prompt", " (target 15 s)")
    for action, trouble, target in [("suspend", "stalled", " (frozen)"), ("kill", "dead", " (target 2 s)")]:
        for vendor, record in records.items():
            began[vendor] = time.monotonic()
            getattr(record.process.find(), action)()
        await report(trouble, target)
    for record in store.records():
        stop(store, record)


async def measure():
    with tempfile.TemporaryDirectory() as folder, Squad(Path(folder)) as squad, Sandbox() as sandbox:
        home = Home(squad.alice.home)
        sandbox.env["TMUX_TMPDIR"] = str(sandbox.tmp)
        service.start(home)
        if "--cpu-only" not in sys.argv:
            async with squad.alice.connect() as person:
                await delays(Store(home.path), sandbox, person)
        await cost_of_watching(Store(home.path), sandbox)
        service.shut_down(home)


if __name__ == "__main__" and is_inside():
    asyncio.run(measure())
elif __name__ == "__main__":
    for server in (NATS, REDIS):
        find_or_fetch(server)
    environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "HOME": str(Path.home()), "LANG": "C.UTF-8"}
    environment[CLI_FOLDERS] = os.pathsep.join(str(install(vendor)) for vendor in VENDORS)
    sys.exit(
        subprocess.run(
            [*ENTER, sys.executable, "-m", "benchmarks.supervisor", *sys.argv[1:]], env=environment
        ).returncode
    )
