"""A device 80 ms from its hub. These count round trips, and time nothing."""

import asyncio
import os
from dataclasses import replace

import pytest

from squadbus import Unreachable
from squadbus.base.tasks import stop
from squadbus.bus.nats.connection import REQUEST_SECONDS, Connection
from tests.distance import BEFORE_LOGIN, Distance, everyday_commands, interleave, persons_commands
from tests.squad import unique, unread
from tests.tui.viewer import watching


@pytest.fixture
def distance(squad):
    with Distance(squad.folder.settings.address) as proxy:
        yield proxy


@pytest.fixture
async def far(squad, distance):
    return distance.move(await squad.member())


@pytest.fixture
async def near(squad):
    async with squad.alice.connect(unique("near")) as agent:
        yield agent


async def test_mail_between_a_siblings_is_read_in_a_few_round_trips(far, near, distance):
    await interleave(near, far, 200)
    distance.count_afresh()
    assert [one["text"] for one in far.json("inbox", "--as", "reader")] == [f"{number}" for number in range(200)]
    assert distance.round_trips <= 4
    assert far.json("inbox", "--as", "reader") == []


async def test_a_channel_is_caught_up_on_in_a_few_round_trips(far, near, distance):
    ours, theirs = f"#{unique('ours')}", f"#{unique('theirs')}"
    async with far.connect("reader", presence=False) as reader:
        await reader.join_channel(ours)
        for number in range(100):
            await asyncio.gather(near.send(ours, f"{number}"), near.send(theirs, "noise"))
        distance.count_afresh()
        assert [message.text async for message in reader.unread()] == [f"{number}" for number in range(100)]
        assert distance.round_trips <= 3


async def test_everyday_commands_take_five_round_trips_at_most(far, near, distance):
    distance.delay *= 3  # so that a busy machine does not make two requests at once look like one after the other
    counts = await everyday_commands(near, far, distance)
    assert {command: count for command, count in counts.items() if not BEFORE_LOGIN < count <= 5} == {}


async def test_so_do_a_persons_after_many_tasks_and_launches(own_squad):
    with Distance(own_squad.folder.settings.address, round_trip=0.24) as distance:
        async with own_squad.alice.connect("near") as near:
            counts = await persons_commands(near, distance.move(await own_squad.member()), distance, 10)
    assert {command: count for command, count in counts.items() if not BEFORE_LOGIN < count <= 5} == {}


async def test_on_an_open_connection_a_call_takes_one_round_trip(far, near, distance):
    async with far.connect("me", presence=False) as me:
        await me.send(near.name, "The first looks up the name")
        for call in (lambda: me.send(near.name, "Hello"), me.status, lambda: me.offer("Work", batch=unique("batch"))):
            distance.count_afresh()
            await call()
            assert distance.round_trips == 1


async def test_history_files_and_the_live_view_work_from_afar(far, near, tmp_path):
    content = os.urandom(700_000)
    async with far.connect("me", patience=10) as me:
        await me.send(near.name, word := unique("needle"), attachments=[await me.attach(content, "data.bin")])
        [record] = await me.history(text=word)
        assert (await me.save_attachment(record.attachments[0], tmp_path)).read_bytes() == content
        async with watching(far, (100, 36)) as viewer:
            await near.send(far.name, news := unique("news"))
            await viewer.sees(news)


@pytest.mark.heavy
async def test_progress_on_a_thin_link_is_never_a_time_out(far, near, distance):
    """Each of these takes longer than a request may, and than the agent's patience."""
    text = "x" * 400_000
    async with far.connect("me", patience=1) as me:
        distance.bytes_per_second = len(text) / (1.5 * REQUEST_SECONDS)
        for _ in range(3):
            await near.send(me.name, text)
        assert [message.text for message in await unread(me)] == [text] * 3
        await me.send(near.name, text)
        offered = await me.offer("Large", text[:-100_000], batch=unique("batch"))
        assert (await me.handoff(offered.id)).text == text[:-100_000]
    assert len(await unread(near)) == 1


async def test_an_unanswered_request_behind_a_slow_login_times_out_on_a_busy_connection(squad, distance):
    async def chatter():
        while True:
            near.publish("chatter", b"")
            await asyncio.sleep(0.1)

    distance.delay, answers = 0.8, []
    far = Connection(replace(squad.folder.endpoint(), address=distance.address))
    far.subscribe("chatter", lambda _: None)
    far.at_login.append(lambda: answers.append(far.request("mute")))
    async with Connection(squad.folder.endpoint()) as near:
        near.subscribe("mute", lambda _: None)
        chatting = asyncio.create_task(chatter())
        async with far, asyncio.timeout(30):
            distance.delay = 0
            with pytest.raises(Unreachable):
                await answers[0]
        await stop(chatting)
