"""A hub on a small disk. test_full_disk.py runs this in a mount namespace of its own."""

import asyncio
import itertools
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from squadbus import Refused
from squadbus.hub.run.disk import RESERVE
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


async def main(disk):
    acknowledged, numbers = [], itertools.count()
    with Squad(disk) as squad:
        connect = squad.alice.connect
        async with connect() as alice, connect("planner") as planner, connect("coder") as coder:
            await eventually((squad.folder.path / RESERVE).exists)
            claim = await coder.claim((await planner.offer("Finish me")).id)

            # The disk fills up under a sender. Nothing new is taken, but a person can still read and steer.
            await asyncio.gather(send_until_refused(planner, acknowledged, numbers), asyncio.to_thread(fill, disk))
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


if __name__ == "__main__":
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "small", sys.argv[1]], check=True)
    asyncio.run(main(Path(sys.argv[1])))
