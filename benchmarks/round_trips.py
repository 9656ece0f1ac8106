"""Message and reply, and a whole handoff, through the public SDK on default settings.

The caller and the other side are separate processes, and members with separate homes.
Usage: python -m benchmarks.round_trips mail|handoff [separate | wide]
With `separate`, each of the 64 in flight has its own pair of agents or its own worker, so frames cannot be shared.
With `wide`, it leaves out the run with one at a time.
"""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

import squadbus
from benchmarks.measure import PAYLOAD, WIDE, measure, sandbox, wait_file
from squadbus.hub.run import processes
from tests.squad import Squad


async def echo(agent):
    async with asyncio.TaskGroup() as replies:
        async for message in agent.inbox():
            replies.create_task(message.reply(message.text))


async def work(agent):
    while True:
        claim = await agent.claim(batch="bench", wait=3600)
        await claim.complete(claim.text)


async def other_side(kind, home, agents):
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        for number in range(agents):
            agent = await stack.enter_async_context(squadbus.connect(f"other{number}", home=home))
            for _ in range(1 if kind == "mail" else WIDE // agents):
                tasks.create_task(echo(agent) if kind == "mail" else work(agent))
        Path("ready").touch()


async def drive(kind, squad, separate, widths):
    home = squad.alice.home
    async with AsyncExitStack() as stack:
        count = WIDE if separate and kind == "mail" else 1
        callers = [await stack.enter_async_context(squadbus.connect(f"caller{n}", home=home)) for n in range(count)]
        free = [(callers[number % count], f"bob/other{number % count}") for number in range(WIDE)]

        async def ask():
            caller, other = pair = free.pop()
            reply = await caller.ask(other, PAYLOAD)
            free.append(pair)
            return reply.text

        async def hand_over():
            handoff = await callers[0].offer("Echo", PAYLOAD, batch="bench")
            return (await handoff.outcome()).result

        name = f"squadbus {kind}" + " separate" * separate
        await measure(ask if kind == "mail" else hand_over, name, ["squadbus"], widths, processes.living(squad.folder))


def main(kind, separate, wide):
    with sandbox() as (folder, spawn), Squad(Path(folder)) as squad:
        bob = uvloop.run(squad.member("bob"))
        root = Path(__file__).parents[1]
        code = f"import sys; sys.path.insert(0, {str(root)!r}); from benchmarks.round_trips import *; "
        spawn(
            sys.executable,
            "-c",
            f"{code}uvloop.run(other_side({kind!r}, {str(bob.home)!r}, {WIDE if separate else 1}))",
        )
        wait_file(f"{folder}/ready")
        uvloop.run(drive(kind, squad, separate, (WIDE,) if separate or wide else (1, WIDE)))


if __name__ == "__main__":
    main(sys.argv[1], "separate" in sys.argv, "wide" in sys.argv)
