"""A hub that is far away: a TCP proxy on loopback that delays what passes, and counts round trips."""

import asyncio
import threading
import time
from contextlib import suppress

from msgspec.structs import replace

from squadbus.identity.addresses import split_address
from squadbus.identity.home import Home
from squadbus.supervisor.spending import Totals, report_spending
from squadbus.supervisor.usage import Usage
from tests.squad import receive, unique

BEFORE_LOGIN = 2  # round trips that the proxy does not see as such: TCP's handshake, and the server's greeting


class Distance:
    """It runs in a thread of its own, so a test may block on a command that goes through it."""

    def __init__(self, target, round_trip=0.08, bytes_per_second=None):
        self.bytes_per_second = bytes_per_second
        self.round_trips = 0  # the longest chain so far of answers that a client waited for before it sent more
        self._target, self.delay = split_address(target), round_trip / 2
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._depths = []

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def move(self, member):
        """From now on this device reaches its hub through the proxy."""
        home = Home(member.home)
        home.save_profile(replace(home.profile, address=self.address))
        return member

    def count_afresh(self):
        self.round_trips = 0
        for depth in self._depths:
            depth.update(hub=0, client=0)

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._ready.set()
        await self._stop.wait()
        server.close()

    async def _relay(self, from_client, to_client):
        depth, writers = {"hub": 0, "client": 0}, [to_client]
        self._depths.append(depth)
        with suppress(OSError, asyncio.CancelledError):
            from_hub, to_hub = await asyncio.open_connection(*self._target)
            writers.append(to_hub)
            await asyncio.gather(
                self._carry(from_client, to_hub, depth, "hub"), self._carry(from_hub, to_client, depth, "client")
            )
        for writer in writers:
            writer.transport.abort()

    async def _carry(self, reader, writer, depth, towards):
        on_the_way = asyncio.Queue()

        async def take():
            with suppress(OSError):
                while data := await reader.read(16384):
                    sent_after = depth["client"] + 1 if towards == "hub" else depth["hub"]
                    on_the_way.put_nowait((time.monotonic() + self.delay, data, sent_after))
                    if self.bytes_per_second:
                        await asyncio.sleep(len(data) / self.bytes_per_second)
            on_the_way.put_nowait((0, b"", 0))
            depth["ended"] = True

        async def give():
            while (chunk := await on_the_way.get())[1]:
                await asyncio.sleep(chunk[0] - time.monotonic())
                depth[towards] = max(depth[towards], chunk[2])
                if towards == "client" and "ended" not in depth:
                    self.round_trips = max(self.round_trips, depth["client"])
                writer.write(chunk[1])
            writer.close()

        await asyncio.gather(take(), give())


async def interleave(sender, member, count):
    """Mail for the member's `reader`, one message to a frame, with a frame for its `sibling` after each."""
    for name in ("reader", "sibling"):
        async with member.connect(name, presence=False):
            pass
    for number in range(count):
        await asyncio.gather(
            sender.send(f"{member.name}/reader", f"{number}"), sender.send(f"{member.name}/sibling", "noise")
        )


async def everyday_commands(near, far, distance):
    """The round trips of each, run by an agent on the far device."""

    async def answer():
        await (await receive(near))[0].reply("Yes")

    async def run(*command):
        distance.count_afresh()
        printed = await asyncio.to_thread(far.json, *command, "--as", "me")
        counts[" ".join(command[: 1 + (command[0] == "handoff")])] = BEFORE_LOGIN + distance.round_trips
        return printed

    counts, answering = {}, asyncio.create_task(answer())
    await run("status")  # an agent's very first command also registers it
    await near.send(f"{far.name}/me", "Hello")
    await run("ask", near.name, "Well?")
    await answering
    for command in (["send", near.name, "Hello"], ["inbox"], ["status"], ["who"], ["history"]):
        await run(*command)
    [offered] = await run("handoff", "offer", "Work", "--batch", unique("batch"))
    [claim] = await run("handoff", "claim", offered["id"])
    await run("handoff", "complete", offered["id"], "--fence", claim["fence"])
    return counts


async def persons_commands(near, far, distance, tasks):
    """The round trips of each, for a person whose agents have finished and blocked some tasks, and have questions."""

    async def work(launch):
        await (await coder.claim((await person.offer("Done", to=coder.name)).id)).complete()
        await (await coder.claim((await person.offer("Stuck", to=coder.name)).id)).block("Which one?")
        await coder.request_approval(f"Deploy {launch}")
        await report_spending(coder, Totals(launch, coder.name, Usage(10, 1, usd=1)), Usage())
        await near.send(far.name, f"And {launch}?")

    async with far.connect() as person, far.connect("coder") as coder:
        await asyncio.gather(*(work(unique("launch")) for _ in range(tasks)))
        await person.history(limit=1)
    counts, printed = {}, {}
    for command in (["needs"], ["report"], ["pause", coder.name], ["resume", coder.name]):
        distance.count_afresh()
        printed[command[0]] = await asyncio.to_thread(far.json, *command)
        counts[command[0]] = BEFORE_LOGIN + distance.round_trips
    [report] = printed["report"]
    assert len(report["stuck"]) == report["total"]["usd"] == tasks < len(printed["needs"])
    return counts
