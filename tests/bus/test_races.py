"""The real tail, mailbox and calls against a server in memory, under seeded delays and breaks.

SEEDS=1000 in the environment makes a longer search.
"""

import asyncio
import json
import os
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from msgspec.structs import replace

from squadbus import Refused, Unreachable
from squadbus.base.tasks import stop
from squadbus.bus import directory
from squadbus.bus.nats.tail import Tail
from squadbus.bus.rpc.calls import Action
from squadbus.bus.rpc.server import RpcServer
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Item, Trust, encode
from squadbus.bus.wire.limits import MAX_CHANNELS
from tests.bus.memory import simulate
from tests.squad import Squad

SEEDS = range(int(os.environ.get("SEEDS", 12)))


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Squad(tmp_path_factory.mktemp("keys"))


def seeded(scenario):
    @pytest.mark.parametrize("seed", SEEDS)
    def test(keys, seed):
        simulate(keys, seed, scenario)

    return test


def once(scenario):
    def test(keys):
        simulate(keys, 0, scenario)

    return test


@asynccontextmanager
async def running(*works):
    tasks = [asyncio.create_task(work) for work in works]
    try:
        yield
    finally:
        failed = [task for task in tasks if task.done()]
        await stop(*tasks)
        for task in failed:
            task.result()


async def texts(agent):
    return [message.text async for message in agent.unread()]


async def echo(agent):
    async for message in agent.inbox():
        await message.reply(message.text)


@seeded
async def test_a_tail_gives_each_message_once_and_in_order(hub):
    read = []

    async def follow(tail):
        while True:
            reading = asyncio.create_task(tail.read())
            await asyncio.wait([reading], timeout=hub.random.random() / 10)
            await stop(reading)
            read.extend(() if reading.cancelled() else (stored.data for stored in reading.result()))

    async with hub.connection() as connection:
        tail, wanted = Tail(connection, subjects.CHANNELS, "channel.ours.*"), []
        async with running(follow(tail), hub.keep_cutting()):
            for number in range(150):
                channel = hub.random.choice(("ours", "theirs"))
                hub.store(f"channel.{channel}.{hub.random.choice('ab')}", data := b"%d" % number)
                wanted += [data] * (channel == "ours")
                await asyncio.sleep(hub.random.choice((0, 0, 0.05)))
            await asyncio.sleep(20)
    assert read == wanted


@seeded
async def test_mail_is_shown_once_and_in_order_through_breaks_and_new_readers(hub):
    async def send(name):
        async with hub.agent(name) as sender:
            for number in range(25):
                await sender.send("reader", f"{name} {number}")
                await asyncio.sleep(hub.random.random() / 10)

    shown = []
    async with running(hub.keep_cutting(), send("one"), send("two")):
        while len({text for text, _ in shown}) < 50:
            async with hub.agent("reader") as reader:
                async for message in reader.inbox():
                    shown.append((message.text, message.possible_repeat))
                    message.acknowledge()
                    if hub.random.random() < 0.2 or len({text for text, _ in shown}) == 50:
                        break
    firsts = list(dict.fromkeys(text for text, _ in shown))
    for name in ("one", "two"):
        assert [text for text in firsts if text.startswith(name)] == [f"{name} {number}" for number in range(25)]
    unmarked = [text for text, possible_repeat in shown if not possible_repeat]
    assert len(unmarked) == len(set(unmarked))


@seeded
async def test_the_reply_to_a_cancelled_ask_is_unread_mail(hub):
    async def ask(asker, text):
        asking = asyncio.create_task(asker.ask("one", text))
        loop = asyncio.get_running_loop()

        def cancel_after(turns):
            loop.call_soon(cancel_after, turns - 1) if turns else asking.cancel()

        def on_mail(received):
            if f'"{text}"'.encode() in received.data:
                cancel_after(int(text[1:]) % 5)

        asker.session.connection.subscribe(subjects.live(asker.session.inbox_subject), on_mail)
        await asyncio.wait([asking])
        return None if asking.cancelled() else asking.result().text

    async with hub.agent("one") as answerer, running(echo(answerer)):
        async with hub.agent("asker") as asker:
            if reads_meanwhile := hub.random.random() < 0.5:
                await asker.mailbox()
            asked = [f"q{number}" for number in range(20)]
            returned = list(filter(None, await asyncio.gather(*(ask(asker, text) for text in asked))))
            await asyncio.sleep(5)
            unread = await texts(asker) if reads_meanwhile else []
        async with hub.agent("asker") as asker:
            unread += await texts(asker)
    assert unread
    assert sorted(returned + unread) == sorted(asked)


@seeded
async def test_ask_can_wait_past_replies_that_are_not_the_answer(hub):
    seen = []

    async def chatter(agent):
        async for message in agent.inbox():
            await asyncio.gather(*(message.reply(text) for text in ("On it.", "Nearly.", "42", "Anything else?")))

    async with hub.agent("one") as answerer, running(chatter(answerer)):
        async with hub.agent("asker") as asker:
            if hub.random.random() < 0.5:
                await asker.mailbox()
            reply = await asker.ask("one", "Well?", until=lambda reply: seen.append(reply.text) or reply.text == "42")
            await asyncio.sleep(5)
        async with hub.agent("asker") as asker:
            assert (reply.text, seen, await texts(asker)) == ("42", ["On it.", "Nearly.", "42"], ["Anything else?"])


@seeded
async def test_a_reader_gets_new_posts_from_a_stream_that_began_again(hub):
    async with hub.agent("one") as poster, AsyncExitStack() as stack:
        reader = await stack.enter_async_context(hub.agent("reader"))
        await poster.send("#news", "before joining")
        await reader.join_channel("news")
        for number in range(count := hub.random.choice((0, 8))):
            await poster.send("#news", f"old {number}")
        assert len(await texts(reader)) == count
        if is_away := hub.random.random() < 0.5:
            await stack.aclose()
        del hub.streams[subjects.CHANNELS][hub.random.choice((0, count // 2)) :]
        if hub.random.random() < 0.5:
            hub.cut_all()
        new = [f"new {number}" for number in range(hub.random.choice((1, 3, 12)))]
        for text in new:
            await poster.send("#news", text)
        reader = await stack.enter_async_context(hub.agent("reader")) if is_away else reader
        assert await texts(reader) == new
        await stack.aclose()
        async with hub.agent("reader") as again:
            assert await texts(again) == []


@seeded
async def test_a_running_reader_outlives_the_loss_of_its_inbox(hub):
    async with hub.agent("one") as sender:
        async with hub.agent("reader") as reader:
            await reader.join_channel("news")
            for number in range(6):
                await sender.send("reader", f"old {number}")
            assert len(await texts(reader)) == 6
            await asyncio.sleep(10)
            hub.streams[reader.session.inbox_stream].clear()
            hub.cut_all()
            await sender.send("reader", "new")
            assert await texts(reader) == ["new"]
            await reader.join_channel("more")
        await sender.send("#news", "post")
        await sender.send("#more", "another")
        async with hub.agent("reader") as reader:
            assert sorted(await texts(reader)) == ["another", "post"]


@once
async def test_a_clock_that_was_set_back_repeats_nothing(hub):
    async with hub.agent("one") as sender:
        for hub.clock_error in (30 * 86_400, 0, 0):
            await sender.send("reader", "mail")
            async with hub.agent("reader") as reader:
                assert await texts(reader) == ["mail"]


@once
async def test_a_pause_is_heard_after_the_directory_began_again(hub):
    async with hub.agent("one") as agent:
        hub.streams[subjects.DIRECTORY].clear()
        paused = replace(hub.squad, pauses=(directory.Pause("squad", "alice", 1),))
        await asyncio.sleep(1)
        hub.store(subjects.SQUAD_ENTRY, directory.squad_frame(hub.author, paused))
        await asyncio.sleep(1)
        assert agent.pauses


@once
async def test_every_concurrent_join_that_succeeds_delivers(hub):
    async with hub.agent("reader") as here, hub.agent("reader") as there, hub.agent("one") as poster:
        names = [f"#c{number}" for number in range(MAX_CHANNELS + 20)]
        joins = (hub.random.choice((here, there)).join_channel(name) for name in names)
        outcomes = dict(zip(names, await asyncio.gather(*joins, return_exceptions=True), strict=True))
        joined = sorted(name for name, outcome in outcomes.items() if outcome is None)
        assert {outcome.code for outcome in outcomes.values() if outcome} == {"too_many_channels"}
        await asyncio.gather(*(poster.send(name, name) for name in names))
        assert len(joined) == MAX_CHANNELS
        assert sorted(await texts(here)) == joined == await there.channels()


@seeded
async def test_frames_that_share_a_batch_are_each_stored_through_breaks(hub):
    async with hub.agent("one") as one, hub.agent("two") as two, hub.agent("reader") as reader:
        async with running(hub.keep_cutting(0.05)):
            sends = [(hub.random.choice((one, two)), f"m{number}") for number in range(40)]
            await asyncio.gather(*(agent.send("reader", text, request_id=text) for agent, text in sends))
        assert sorted(await texts(reader)) == sorted(text for _, text in sends)


@once
async def test_a_burst_from_one_device_shares_a_batch(hub):
    async with hub.agent("one") as agent:
        await asyncio.gather(*(agent.send(f"#c{number}", "x") for number in range(40)))
    assert hub.batches == 1


@once
async def test_a_stream_that_gives_no_reply_is_not_called_an_absent_hub(hub):
    async with hub.agent("one", patience=5) as agent:
        hub.frozen.add(subjects.CHANNELS)
        with pytest.raises(Unreachable, match=r"is running.*unknown.*stream_stalled"):
            await agent.send("#news", "x")
        hub.down = True
        hub.cut_all()
        with pytest.raises(Unreachable, match="hub_unreachable"):
            await agent.send("#news", "x")
        with pytest.raises(Unreachable, match="hub_unreachable"):
            await agent.has_mail()


@once
async def test_only_the_agent_past_its_budget_is_refused(hub):
    async with hub.agent("one") as flooder, hub.agent("two") as other:
        spent = replace(hub.squad, over_budget={"agent:alice/one": "Too much."})
        hub.store(subjects.SQUAD_ENTRY, directory.squad_frame(hub.author, spent))
        await asyncio.sleep(1)
        for attempt in (flooder.send("two", "x"), flooder.ask("two", "x"), flooder.note("kind")):
            with pytest.raises(Refused, match=r"Too much. \[over_budget"):
                await attempt
        await other.send("one", "You may still read")
        assert await texts(flooder) == ["You may still read"]


@pytest.mark.parametrize(
    ("body", "squad", "advice"),
    [({"protocol": 3}, {}, "here"), ({"protocol": 1}, {}, "on the hub"), ({}, {"halted": True}, "here")],
)
def test_a_running_client_stops_at_an_entry_that_it_cannot_read(keys, body, squad, advice):
    async def scenario(hub):
        async with hub.agent("reader") as reader, hub.agent("one") as sender:
            await sender.send("reader", "kept")
            await reader.mailbox()
            waiting = asyncio.create_task(reader.do(Add(1), wait=600))
            [item] = json.loads(directory.squad_frame(hub.author, hub.squad))[1]["items"]
            later = Item(99, item["body"] | body, ext={"squad": item["ext"]["squad"] | squad})
            hub.store(subjects.SQUAD_ENTRY, hub.author.seal(subjects.SQUAD_ENTRY, [encode(later)]))
            await asyncio.sleep(1)

            assert f"Upgrade squadbus {advice}" in reader.pauses[0].reason
            for attempt in (waiting, reader.checkpoint(), reader.status(), reader.send("one", "x"), texts(reader)):
                with pytest.raises(Refused, match=f"Upgrade squadbus {advice}"):
                    await attempt

            hub.store(subjects.SQUAD_ENTRY, directory.squad_frame(hub.author, hub.squad))
            await asyncio.sleep(1)
            assert not reader.pauses
            assert await texts(reader) == ["kept"]

    simulate(keys, 0, scenario)


class Add(Action[int], frozen=True, tag="add"):
    amount: int


@seeded
async def test_a_call_gets_its_own_answer_however_often_it_must_be_sent(hub):
    receipts = {}

    async def serve(server):
        while await server.has_calls.wait():
            for request in server.take():
                server.answer(request, receipts.setdefault(request.item.body.request, request.action.amount + 1))
            server.flush()
            await asyncio.sleep(0)

    async with hub.connection() as connection, hub.agent("one") as caller:
        server = RpcServer(connection, hub.author, Trust(hub.home.profile.root), "control", [Add])
        await server.serve(hub.squad.members.values())
        async with running(serve(server), hub.keep_cutting(0.2)):
            for round in range(5):
                amounts = range(round * 5, round * 5 + 5)
                assert await asyncio.gather(*(caller.do(Add(one)) for one in amounts)) == [one + 1 for one in amounts]
                if hub.random.random() < 0.3:
                    hub.streams[subjects.COMMANDS].clear()  # it is kept in memory
        await server.close()
    assert len(receipts) == 25


def test_a_reader_that_fails_says_so_and_does_not_wait_for_ever(keys, monkeypatch):
    async def scenario(hub):
        async with hub.agent("one") as sender, hub.agent("two") as reader:
            await sender.send("two", "Hello")
            monkeypatch.setattr("squadbus.bus.mailbox.reader.letters_in", lambda *_: 1 / 0)
            with pytest.raises(Refused, match="ZeroDivisionError"):
                await texts(reader)

    simulate(keys, 0, scenario)
