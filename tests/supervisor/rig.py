"""A watch that ticks in the background of an isolated test."""

import asyncio
import sys
from contextlib import asynccontextmanager

from squadbus.base.files import read_json
from squadbus.supervisor.launch import Spec
from squadbus.supervisor.lifecycle import spawn
from squadbus.supervisor.store import Announcement, Store
from squadbus.supervisor.watch import TICK_SECONDS, Watch
from tests.vendors.sandbox import Sandbox, until

MODELS = {"claude": "claude-sonnet-4-5", "codex": "mock-model", "gemini": "gemini-2.5-flash", "opencode": "mock/m"}


class Rig:
    def __init__(self, sandbox, discover):
        self.sandbox, self.store = sandbox, Store(sandbox.root / "bus")
        self.store.change_settings(discover=discover, webhook="http://127.0.0.1:9/never-called")
        self.restart()

    def restart(self):
        self.watch = Watch(self.store)

    def spawn(self, name, **spec):
        if "vendor" in spec:
            spec = {"model": MODELS[spec["vendor"]], "prompt": "go", "permissions": "allow"} | spec
        return spawn(
            self.store, Spec(name, str(self.sandbox.project), cpus=0.01, memory_mb=1, **spec), "alice", self.sandbox.env
        )

    def python(self, name, code, **spec):
        return self.spawn(name, command=(sys.executable, "-uc", f"import os, time\n{code}"), **spec)

    def status(self, record):
        probe = self.watch.probes.get(record.id)
        return probe.status if probe else self.store.folder(record.id).read_status()

    def alerts(self, record):
        """The webhook's, which are all of them."""
        events = [read_json(path, Announcement) for path in sorted(self.store.webhook_outbox.glob("*.json"))]
        return [event.data for event in events if event.kind == "alert" and event.data["id"] == record.id]

    async def until(self, record, condition):
        def explain():
            probe, folder = self.watch.probes.get(record.id), self.store.folder(record.id)
            logs = [path.read_text()[-1500:] for path in (folder.output, folder.errors) if path.exists()]
            return f"{self.status(record)}\n{probe and (vars(probe.sessions.latest), probe.screen)}\n{logs}"

        await until(lambda: condition(self.status(record)), timeout=120, explain=explain)
        return self.status(record)

    async def reaches(self, record, state):
        return await self.until(record, lambda status: status.state == state)

    async def reports(self, record, state):
        await self.until(record, lambda _: any(alert["state"] == state for alert in self.alerts(record)))
        return self.alerts(record)[-1]

    async def samples(self, count):
        """Wait until every agent has been examined this many more times."""
        for _ in range(count):
            self.store.snapshot.unlink(missing_ok=True)
            await until(self.store.snapshot.exists)


@asynccontextmanager
async def watching(discover=True):
    with Sandbox() as sandbox:
        sandbox.env["TMUX_TMPDIR"] = str(sandbox.tmp)
        rig = Rig(sandbox, discover)

        async def tick():
            while True:
                rig.watch.tick()
                await asyncio.sleep(TICK_SECONDS)

        async with asyncio.TaskGroup() as group:
            ticking = group.create_task(tick())
            yield rig
            ticking.cancel()
