"""Real processes: races, `kill -9` under load, and layers that fail alone."""

import asyncio
import itertools
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack, contextmanager

import pytest

from squadbus import Refused, Unreachable
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from tests.squad import eventually, receive, unique, unread

RACER = """
import asyncio, sys, squadbus
from contextlib import AsyncExitStack
async def race(agent, id):
    try:
        await agent.claim(id)
        return "won"
    except squadbus.Refused as refusal:
        return refusal.code
async def main():
    async with AsyncExitStack() as stack:
        agents = [await stack.enter_async_context(squadbus.connect(name, patience=60)) for name in sys.argv[1:]]
        print("ready", flush=True)
        id = (await asyncio.to_thread(input)).strip()
        print(*await asyncio.gather(*(race(agent, id) for agent in agents)))
asyncio.run(main())
"""


async def test_fifty_agents_race_for_one_handoff_and_one_wins(squad):
    members = [await squad.member(), await squad.member()]
    racers = [
        subprocess.Popen(
            [sys.executable, "-c", RACER, *(unique("racer") for _ in range(5))],
            env=members[number % 2].env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for number in range(10)
    ]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 10
    async with squad.alice.connect() as alice:
        handoff = await alice.offer("The prize", batch=unique("race"))
    for racer in racers:
        print(handoff.id, file=racer.stdin, flush=True)
    outcomes = Counter(outcome for racer in racers for outcome in racer.communicate()[0].split())
    assert outcomes == {"won": 1, "already_claimed": 49}


async def test_kill_9_under_load_loses_nothing_and_doubles_nothing(own_squad):
    bob = await own_squad.member("bob")
    sent, read, offered, completed, stopping = [], [], [], [], asyncio.Event()
    async with AsyncExitStack() as stack:
        alice, planner = [await stack.enter_async_context(own_squad.alice.connect(name)) for name in (None, "planner")]
        reader, halted, *workers = [
            await stack.enter_async_context(bob.connect(name)) for name in ("reader", "halted", "w1", "w2", "w3")
        ]
        await alice.pause(halted.name, reason="Through everything")
        numbers = itertools.count()

        async def send():
            while not stopping.is_set():
                sent.append((await planner.send(reader.name, str(next(numbers)))).id)

        async def offer():
            while not stopping.is_set():
                handoff = await planner.offer("Work", batch="load")
                offered.append(handoff.id)
                assert (await handoff.outcome()).result == handoff.id

        async def work(worker):
            while True:
                claim = await worker.claim(batch="load", wait=3600)
                await claim.complete(claim.id)
                completed.append(claim.id)

        async def keep_reading():
            async for message in reader.inbox():
                read.append(message)

        async def progress():
            mail, work = len(read), len(completed)
            await eventually(lambda: len(read) > mail + 50 and len(completed) > work + 20)

        async with asyncio.TaskGroup() as tasks:
            consumers = [tasks.create_task(keep_reading()), *(tasks.create_task(work(worker)) for worker in workers)]
            producers = [tasks.create_task(produce()) for produce in (send, offer) * 4]
            await progress()
            for names in (["controller"], ["nats-server"], ["redis"], ["controller", "nats-server", "redis"]):
                for name in names:
                    (await eventually(lambda name=name: own_squad.process(name))).kill()
                await progress()
                with pytest.raises(Refused, match="Through everything"):
                    await halted.claim(batch="load")
            stopping.set()
            await asyncio.gather(*producers)
            await eventually(lambda: len(read) >= len(sent) and len(completed) >= len(offered))
            for consumer in consumers:
                consumer.cancel()

        assert [int(message.text) for message in read] == list(range(len(sent)))
        assert sorted(message.id for message in read) == sorted(sent)
        assert sorted(completed) == sorted(offered) == sorted(set(offered))
        assert (await alice.status("load")).counts == {"done": len(offered)}
        results = await receive(planner, len(offered))
        assert sorted(message.notice.about for message in results) == sorted(offered)
        assert await unread(planner) == await unread(reader) == []
        assert [pause.reason for pause in halted.pauses] == ["Through everything"]


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


@contextmanager
def dead(squad, name):
    """With the runner frozen, nothing restarts it."""
    with frozen(squad.process("runner")):
        squad.process(name).kill()
        yield


async def test_without_the_controller_mail_flows_and_state_is_unknown(own_squad):
    bob = await own_squad.member()
    async with bob.connect("coder"):
        pass
    with dead(own_squad, "controller"):
        async with own_squad.alice.connect() as alice, bob.connect("coder") as coder:
            await alice.send("coder", "Still here")
            assert (await receive(coder))[0].text == "Still here"
        async with own_squad.alice.connect(patience=0.3) as alice:
            with pytest.raises(Unreachable, match="outcome is unknown"):
                await alice.status()


async def test_without_redis_no_claim_is_given_no_lease_lapses_and_pausing_works(own_squad):
    async with own_squad.alice.connect() as alice, own_squad.alice.connect("coder") as coder:
        held, later = await alice.offer("Held", lease=2), await alice.offer("Later")
        claim = await coder.claim(held.id)

        async def locks_are(state):
            return (await alice.health()).locks == state

        with dead(own_squad, "redis"):
            await eventually(lambda: locks_are("down"))
            with pytest.raises(Refused, match="locks_unavailable"):
                await coder.claim(later.id)
            await claim.renew()
            claim.abandon()
            with pytest.raises(TimeoutError):
                await held.outcome(timeout=3)
            await alice.pause(batch="other")
            waiting = asyncio.create_task(coder.claim(later.id, wait=60))
        assert (await waiting).id == later.id
        back = (await alice.handoff(later.id)).changed_at
        lost = await held.outcome()
        assert lost.state == "orphaned" and lost.changed_at - back > 1000, "the lease did not start afresh"
        assert [pause.scope for pause in (await alice.status()).paused] == ["batch:other"]


async def test_everything_outlives_a_restart_even_without_the_indexes(own_squad):
    async with own_squad.alice.connect() as alice, own_squad.alice.connect("coder") as coder:
        done, held = await alice.offer("Done", request_id="first"), await alice.offer("Held")
        await (await coder.claim(done.id)).complete("Result")
        fence = (await coder.claim(held.id)).fence
        await alice.pause(reason="Overnight")
        await coder.send("alice", "Unread")
        told = [message.text for message in await receive(alice)]
    for lose_indexes in (False, True):
        own_squad.down()
        if lose_indexes:
            shutil.rmtree(own_squad.folder.indexes)
        own_squad.up()
        async with own_squad.alice.connect() as alice:
            status = await alice.status()
            assert (status.counts, status.paused[0].reason) == ({"claimed": 1, "done": 1}, "Overnight")
            assert (await alice.offer("Done", request_id="first")).id == done.id
            assert ((await alice.handoff(done.id)).result, (await alice.handoff(held.id)).fence) == ("Result", fence)
            if lose_indexes and len(told) < 2:  # a notice follows its record by a moment, also after a start
                told += [message.text for message in await receive(alice)]
            told += [message.text for message in await unread(alice)]
    assert sorted(told) == ["Unread", 'acme-1 "Done": done: Result']


async def test_a_deposed_controller_cannot_write(own_squad):
    """Whoever else has written to the ledger, the next write fails its compare-and-set."""
    async with Connection(own_squad.folder.endpoint()) as hub:
        last = await streams.last(hub, subjects.LEDGER, subjects.LEDGER_RECORD)
        async with own_squad.alice.connect() as alice:
            await alice.offer("Moves the ledger on")
        with pytest.raises(Refused, match="conflict"):
            await streams.store(hub, subjects.LEDGER_RECORD, last.data, after=last.sequence)


@pytest.mark.heavy
async def test_each_frame_is_synced_before_its_ack_and_sends_share_frames(own_squad, tmp_path):
    trace = tmp_path / "syscalls"
    command = ["strace", "-f", "-y", "-s", "200", "-e", "trace=fsync,fdatasync,write,writev", "-o", trace]
    async with own_squad.alice.connect(presence=False) as alice:
        await alice.send("alice", "The stream's first block")
        pid = str(own_squad.process("nats-server").pid)
        with subprocess.Popen([*command, "-p", pid], stderr=subprocess.PIPE) as strace:
            try:
                assert b"attached" in strace.stderr.readline()
                for _ in range(10):
                    await alice.send("alice", "One at a time")
                await asyncio.gather(*(alice.send("alice", "Together") for _ in range(100)))
            finally:
                strace.terminate()
    steps = re.findall(r'(sync)\(\d+<[^>]*INBOX_[^>]*\.blk>|\\"stream\\":\\"INBOX_\w+\\", ?\\"(seq)', trace.read_text())
    assert [sync or ack for sync, ack in steps] == ["sync", "seq"] * 11


async def test_each_member_has_its_own_stream_and_no_reader_needs_a_consumer(squad):
    """Streams sync side by side. A consumer's acks would not survive `kill -9`, nor its mail a change of filter."""
    bob = await squad.member()
    async with bob.connect("coder") as coder, Connection(squad.folder.endpoint()) as hub:
        await coder.join_channel("anything")
        await coder.has_mail()
        listed = {stream["config"]["name"]: stream for stream in (await streams.manage(hub, "STREAM.LIST"))["streams"]}
        assert coder.session.inbox_stream in listed
        assert {stream["state"]["consumer_count"] for stream in listed.values()} == {0}


async def test_shown_survives_kill_9_of_the_server(own_squad):
    async with own_squad.alice.connect("coder") as coder:
        await asyncio.gather(coder.send("coder", "shown"), coder.send("coder", "not yet"))
        await receive(coder)
    own_squad.process("nats-server").kill()
    own_squad.down()
    own_squad.up()
    async with own_squad.alice.connect("coder") as coder:
        assert [message.text for message in await unread(coder)] == ["not yet"]
