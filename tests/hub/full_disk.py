"""A hub on a small disk. test_full_disk.py runs this in a mount namespace of its own."""

import asyncio
import itertools
import os
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest

from squadbus import Refused, SquadbusError
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.hub.run.disk import RESERVE
from tests.faults.clients import until_known
from tests.hub.test_crashes import frozen
from tests.squad import Squad, eventually, unread


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(b"x" * 65536)


async def send_until_refused(agent, acknowledged, numbers):
    with pytest.raises(Refused, match="disk_full"):
        for number in numbers:
            await agent.send("coder", str(number), data="x" * 5000)
            acknowledged.append(str(number))


async def another_program_fills_it(disk):
    acknowledged, numbers = [], itertools.count()
    with Squad(disk) as squad:
        connect = squad.alice.connect
        async with connect() as alice, connect("planner") as planner, connect("coder") as coder:
            await eventually((squad.folder.path / RESERVE).exists)
            claim = await coder.claim((await planner.offer("Finish me")).id)

            # The disk fills up under a sender. Nothing new is taken, but a person can still read and steer.
            sending = asyncio.create_task(send_until_refused(planner, acknowledged, numbers))
            with frozen(squad.process("controller")):  # or the filler might take the reserve as it is given up
                await asyncio.to_thread(fill, disk)
            await sending
            await eventually(lambda: planner.squad.disk_full)
            for refused in (planner.offer("More"), planner.attach(b"", name="more"), planner.send("coder", "More")):
                with pytest.raises(Refused, match="disk_full"):
                    await refused
            await claim.complete("Done")
            await alice.pause("coder")

            async def is_told():
                return any("disk is full" in message.text for message in await unread(alice))

            await eventually(is_told)

            # Something takes the reserve too, and the server dies on a disk with no room at all.
            fill(disk)
            broken = asyncio.Event()
            planner.session.connection.on_break.add(broken.set)
            squad.process("nats-server").kill()
            await eventually(broken.is_set)

            (disk / "filler").unlink()
            await eventually(lambda: not planner.squad.disk_full)
            await planner.send("coder", "after")
            await planner.offer("After")

        squad.down()
        squad.up()
        async with connect("coder") as coder:
            assert [message.text for message in await unread(coder) if not message.notice] == [*acknowledged, "after"]
            assert [handoff.state async for handoff in coder.handoffs()] == ["done", "offered"]
            assert coder.pauses
        assert squad.alice.run("verify").returncode == 0


async def a_failed_write_freezes_a_stream(disk):
    with Squad(disk) as squad:
        async with squad.alice.connect("coder", patience=1) as coder:
            await coder.send("coder", "before")
            server, subject = squad.process("nats-server"), coder.session.inbox_subject.replace("*", "hub")
            async with Connection(squad.folder.endpoint()) as hub:
                with frozen(squad.process("controller")):  # or it would give up its reserve in time
                    fill(disk)
                    with pytest.raises(SquadbusError):
                        await streams.store(hub, subject, os.urandom(100_000))
                    (disk / "filler").unlink()
        await eventually(lambda: squad.process("nats-server") not in (None, server))
        async with AsyncExitStack() as stack:
            coder = await until_known(lambda: stack.enter_async_context(squad.alice.connect("coder")))
            await eventually(lambda: not coder.squad.disk_full)
            await coder.send("coder", "after")
            assert [message.text for message in await unread(coder)] == ["before", "after"]


async def agents_run_away(disk):
    async def flood(member, name):
        async with member.connect(name) as agent:
            try:
                while True:
                    await agent.send("alice", os.urandom(30_000).hex(" ", 4))
            except Refused as refusal:
                return refusal.code

    with Squad(disk) as squad:
        alice, bob, eve = squad.alice, await squad.member("bob"), await squad.member("eve")
        assert await flood(bob, "loop") == "over_budget"
        bob.json("send", "alice", "Everybody else works on", "--as", "coder")

        alice.json("storage", "budget", "--each", "member", "1TB")
        assert await flood(eve, None) == "disk_full"
        alice.json("pause", "bob")
        alice.json("revoke", "eve")
        alice.json("retention", "--mail", "1h")
        squad.down()
        squad.up()
        assert alice.json("storage")[0]["usage"][1]["name"] == "eve (revoked)"
        before = shutil.disk_usage(disk).free
        for name in ("eve", "bob/loop"):
            alice.json("storage", "delete", name, "--all")
        await eventually(lambda: not alice.json("storage")[0]["disk_full"])
        assert shutil.disk_usage(disk).free > before + 10_000_000
        alice.json("send", "bob", "There is room again")
        assert alice.json("verify")[0]["deleted_frames"]


if __name__ == "__main__":
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "small", sys.argv[1]], check=True)
    asyncio.run(globals()[sys.argv[2]](Path(sys.argv[1])))
