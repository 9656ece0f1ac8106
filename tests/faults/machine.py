"""A hub on a failing machine: its disk fills up and loses data, and its clock is set. It needs a mount namespace."""

import asyncio
import os
import random
import subprocess
from contextlib import AsyncExitStack, closing, suppress
from unittest import mock

from squadbus import Refused
from squadbus.identity.home import Home
from tests.faults.clients import HOLD, HOME_SQUAD, until_known
from tests.faults.journal import Journal
from tests.faults.stages import PLANNER, ROOT, SingleHub
from tests.hub import damage
from tests.squad import Squad, eventually

NAMESPACES = ["unshare", "--map-root-user", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
_JUMPS = (30 * 86_400, 3600, -3600, -30 * 86_400)
_SETTLE_SECONDS = 2


class FailingMachine(SingleHub):
    faults_at_once = 1

    @property
    def choices(self):
        streams = ("LEDGER", "CHANNELS", "inbox")
        return [
            ("fill", "disk"),
            ("jump", "clock"),
            *((kind, target) for kind in ("flip", "truncate", "delete") for target in streams),
            ("flip", "control.sqlite"),
            ("flip", "history.sqlite"),
        ]

    async def _start_hub(self):
        self._rng = random.Random(self.seed)
        self._disk, self._clock = self.path / "disk", self.path / "clock"
        self._disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "small", self._disk], check=True)
        self._clock.write_bytes(bytes(8))
        self.squad = Squad(self.path, HOME_SQUAD)
        subprocess.run(["cp", "-a", f"{self.squad.folder.path}/.", self._disk], check=True)
        subprocess.run(["mount", "--bind", self._disk, self.squad.folder.path], check=True)
        self._stack.callback(subprocess.run, ["umount", "--lazy", self._disk, self.squad.folder.path])
        self._stack.callback(subprocess.run, ["cp", "-a", self._disk / "logs", self.path])
        self._stack.callback(self.squad.down)
        self._up()

    def _up(self):
        clock = {"PYTHONPATH": str(ROOT / "tests/faults/clock"), "SQUADBUS_CLOCK_FILE": str(self._clock)}
        with mock.patch.dict(os.environ, clock):
            self.squad.up()

    async def break_machine(self, fault):
        if fault.kind == "fill":
            await self._fill(fault.hold)
        elif fault.kind == "jump":
            await self._jump(fault.hold)
        else:
            await self._damage(fault.kind, fault.target)

    async def _fill(self, seconds):
        """To the last byte, and again when the hub has given up its reserve, so that writes really fail."""
        with (self._disk / "filler").open("wb", buffering=0) as filler:
            for _ in range(10):
                with suppress(OSError):
                    while True:
                        filler.write(bytes(65_536))
                await asyncio.sleep(0.2 + seconds / 10)
        (self._disk / "filler").unlink()
        await self._settle()

    async def _jump(self, seconds):
        with self._clock.open("r+b", buffering=0) as clock:
            for offset in (self._rng.choice(_JUMPS), 0):
                os.pwrite(clock.fileno(), offset.to_bytes(8, signed=True), 0)
                await asyncio.sleep(1 + seconds)

    async def _damage(self, kind, target):
        """Clients hold still. History then knows all mail, so `repair` must name each message that is lost."""
        (self.journals / HOLD).touch()
        await asyncio.sleep(_SETTLE_SECONDS)  # for the planner's pause to end
        await self._settle()
        await asyncio.to_thread(self.squad.down)
        self._break_file(kind, target)
        (found,) = await asyncio.to_thread(self.squad.alice.json, "repair")
        with closing(Journal(self.journals, "operator")) as journal:
            for mail in found["mail"]:
                journal.note("declared", key=mail["id"])
        await asyncio.to_thread(self._up)
        if found["repaired"]:
            async with self.connect(PLANNER) as operator:
                await operator.resume()
        (self.journals / HOLD).unlink()

    async def _settle(self):
        async def has_caught_up():
            with suppress(Refused):
                return await until_known(lambda: operator.history(limit=1)) and not operator.squad.disk_full

        async with AsyncExitStack() as stack:
            operator = await until_known(lambda: stack.enter_async_context(self.connect(PLANNER)))
            await eventually(has_caught_up)

    def _break_file(self, kind, target):
        folder = self.squad.folder
        if target == "inbox":
            target = f"INBOX_{Home(self.members[self._rng.choice(self.owners)].home).device.member_id}"
        path = folder.indexes / target if "." in target else damage.newest_block(folder, target)
        where = self._rng.randrange(path.stat().st_size // 2, path.stat().st_size)
        if kind == "flip":
            damage.flip(path, where)
        elif kind == "truncate":
            damage.cut_short(folder, target, where)
        else:
            damage.delete_stream(folder, target)
