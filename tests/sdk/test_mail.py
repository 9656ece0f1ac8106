import asyncio
import signal
import sys

import pytest

import squadbus
from squadbus import Refused
from tests.squad import receive, unique, unread


async def register(member, name):
    async with member.connect(name) as agent:
        return agent.name


def texts(messages):
    return [message.text for message in messages]


async def test_a_message_and_its_reply_share_a_thread(planner, bob):
    async with bob.connect("coder") as coder:
        sent = await planner.send(coder.name, "The build is red", data={"run": 7})
        async for message in coder.inbox():
            assert (message.id, message.sender, message.data) == (sent.id, planner.name, {"run": 7})
            await message.reply("Looking")
            break
        (reply,) = await receive(planner)
        assert (reply.text, reply.reply_to, reply.thread) == ("Looking", sent.id, sent.id)
        assert await unread(coder) == []
        assert texts(await planner.history(thread=sent.id)) == ["The build is red", "Looking"]


async def test_stored_shown_and_answered_are_separate_facts(planner, bob):
    sent = await planner.send(await register(bob, "coder"), "While you were out")
    assert (await planner.glance(sent.to)).state == "offline"

    async def facts():
        delivery = await planner.delivery(sent.id)
        return bool(delivery.stored), bool(delivery.shown), bool(delivery.answered)

    assert await facts() == (True, False, False)
    async with bob.connect("coder") as coder:
        assert await coder.has_mail()
        await (await coder.mailbox()).store_cursor()
        assert await facts() == (True, False, False)
        (message,) = await receive(coder)
        await (await coder.mailbox()).store_cursor()
        assert await facts() == (True, True, False)
        await message.reply("Back")
    assert await facts() == (True, True, True)


async def test_sending_again_with_the_request_id_delivers_once(planner, bob):
    sent = []
    for text in ("once", "once", "other words are other mail"):
        async with bob.connect("coder") as coder:
            sent.append(await coder.send(planner.name, text, request_id="report-1"))
    assert [message.id for message in await unread(planner)] == [sent[1].id, sent[2].id]
    assert len(await planner.history(agent=planner.name, kind="mail")) == 2


async def test_many_writers_lose_nothing_and_keep_their_order(squad, bob):
    to = await register(bob, "coder")

    async def write(name):
        async with squad.alice.connect(name) as writer:
            for start in range(0, 300, 30):
                await asyncio.gather(*(writer.send(to, str(number)) for number in range(start, start + 30)))

    names = [unique("writer") for _ in range(12)]
    await asyncio.gather(*map(write, names))
    messages = []
    for share in (1, 1234, 2365):  # it stops in the middle of a frame, and starts again there
        async with bob.connect("coder") as coder:
            messages += await receive(coder, share)
    for name in names:
        assert [int(message.text) for message in messages if message.sender == f"alice/{name}"] == list(range(300))
    assert not any(message.possible_repeat for message in messages)


async def test_a_reader_that_falls_far_behind_misses_nothing(planner, bob):
    async with bob.connect("coder") as coder:
        await coder.has_mail()
        for number in range(60):
            await planner.send(coder.name, f"{number:<400000}")
        assert [int(message.text) for message in await receive(coder, 60)] == list(range(60))


async def test_mail_fetched_by_a_poll_that_is_cancelled_stays_pending(planner, bob):
    await planner.send(await register(bob, "coder"), "one")
    async with bob.connect("coder") as coder:
        async for message in coder.inbox():
            assert not message.possible_repeat
            break
    async with bob.connect("coder") as coder:
        assert [(message.text, message.possible_repeat) for message in await unread(coder)] == [("one", True)]
    async with bob.connect("coder") as coder:
        assert not await coder.has_mail()


CRASHING_READER = """
import asyncio, os, squadbus
async def main():
    async with squadbus.connect("coder") as coder:
        async for message in coder.inbox():
            if message.text == "two":
                await (await coder.mailbox()).store_cursor()
            if message.text == "three":
                os.kill(os.getpid(), 9)
asyncio.run(main())
"""


@pytest.mark.parametrize("same_boot", [True, False])
async def test_after_a_crash_what_may_have_been_shown_is_marked(planner, bob, same_boot):
    to = await register(bob, "coder")
    await asyncio.gather(*(planner.send(to, text) for text in ("one", "two", "three", "four")))
    reader = await asyncio.create_subprocess_exec(sys.executable, "-c", CRASHING_READER, env=bob.env)
    assert await reader.wait() == -signal.SIGKILL
    if not same_boot:
        (bob.home / "readers" / "coder.handover").unlink()
    async with bob.connect("coder") as coder:
        marked = {message.text: message.possible_repeat for message in await unread(coder)}
        assert marked == {"two": True, "three": True, "four": not same_boot}
        await planner.send(to, "five")
        assert not (await receive(coder))[0].possible_repeat


async def test_ask_takes_its_reply_and_leaves_other_mail(squad, bob):
    name = unique("asker")
    async with squad.alice.connect(name) as asker, bob.connect("coder") as coder:
        asking = asyncio.create_task(asker.ask(coder.name, "Why?"))
        (question,) = await receive(coder)
        await coder.send(asker.name, "before")
        await question.reply("Because")
        await question.reply("And also")
        assert (await asking).text == "Because"
    async with squad.alice.connect(name) as asker:
        assert texts(await unread(asker)) == ["before", "And also"]
        assert (await asker.delivery((await asking).id)).shown


async def test_ask_and_an_open_inbox_never_both_get_a_reply(planner, bob):
    async with bob.connect("coder") as coder:
        reading = asyncio.create_task(receive(planner))
        for number in range(30):
            asking = asyncio.create_task(planner.ask(coder.name, "Next?"))
            await (await receive(coder))[0].reply(str(number))
            assert (await asking).text == str(number)
        await coder.send(planner.name, "plain")
        assert texts(await reading) == ["plain"]


async def test_a_late_reply_or_a_strangers_goes_to_the_inbox(planner, bob):
    async with bob.connect("coder") as coder, bob.connect("other") as other:
        asking = asyncio.create_task(planner.ask(coder.name, "Why?"))
        (question,) = await receive(coder)
        await other.send(planner.name, "I was not asked", reply_to=question.id)
        await coder.send(planner.name, "Because", reply_to=question.id)
        assert (await asking).text == "Because"
        with pytest.raises(TimeoutError, match="no_reply"):
            await planner.ask(coder.name, "Still there?", timeout=0)
        await (await receive(coder))[0].reply("Late")
        assert texts(await unread(planner)) == ["I was not asked", "Late"]


async def test_a_channel_keeps_its_mail_through_joins_leaves_and_absence(planner, bob):
    builds, other = f"#{unique('builds')}", f"#{unique('other')}"
    await planner.send(builds, "before joining")
    async with bob.connect("coder") as coder:
        await coder.join_channel(builds.upper())
    await planner.send(builds, "while offline")
    async with bob.connect("coder") as coder:
        await coder.has_mail()
        await coder.join_channel(other)
        await coder.leave_channel(other)
        await planner.send(other, "after leaving")
        await coder.send(builds, "my own")
        assert await coder.channels() == [builds]
    async with bob.connect("coder") as coder:
        (message,) = await unread(coder)
        assert (message.text, message.channel) == ("while offline", builds)
        await planner.join_channel(builds)
        await message.reply("in the channel")
        assert [(reply.text, reply.channel) for reply in await unread(planner)] == [("in the channel", builds)]


async def test_mail_left_for_later_comes_back_and_the_rest_does_not(planner, bob):
    async with bob.connect("coder") as coder:
        for text in ("one", "held", "three"):
            await planner.send(coder.name, text)
        mailbox = await coder.mailbox()
        await mailbox.catch_up()
        mailbox.leave_for_later(list(mailbox.unread)[1])
        assert texts(await unread(coder)) == ["one", "three"]
    for expected in (["held"], []):
        async with bob.connect("coder") as coder:
            assert texts(await unread(coder)) == expected


async def test_there_is_one_live_reader_for_each_agent(squad, planner, bob):
    laptop = await squad.member(bob.name)
    async with bob.connect("coder") as first, bob.connect("coder") as second, laptop.connect("coder") as third:
        await first.has_mail()
        with pytest.raises(Refused, match="already_reading"):
            await second.has_mail()
        await third.has_mail()
        with pytest.raises(Refused, match="reader_replaced"):
            await receive(first)
        await planner.send(first.name, "hello")
        assert texts(await receive(third)) == ["hello"]


async def test_a_person_with_two_devices_has_one_mailbox(squad, planner, bob):
    laptop = await squad.member(bob.name)
    await planner.send(bob.name, "for the person")
    async with laptop.connect() as person:
        assert set(texts(await receive(person, 2))) == {"for the person", f"{bob.name} added a device"}
    async with bob.connect() as person:
        assert await unread(person) == []


async def test_a_bare_name_is_my_own_agent_else_the_only_one(squad, planner, bob):
    name, carol = unique("twin"), await squad.member()
    await register(bob, name)
    assert (await planner.send(name.upper(), "hi")).to == f"{bob.name}/{name}"
    await register(carol, name)
    await planner.status()
    with pytest.raises(Refused, match=f"{bob.name}/{name}, {carol.name}/{name}|{carol.name}/{name}, {bob.name}/{name}"):
        await planner.send(name, "which?")
    await register(squad.alice, name)
    assert (await planner.send(name, "hi")).to == f"alice/{name}"


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("to", "text", "options", "code"),
    [
        ("nobody-at-all", "x", {}, "unknown_recipient"),
        ("alice@elsewhere", "x", {}, "unknown_recipient"),
        ("a.b.>", "x", {}, "bad_name"),
        ("#a b\r\nPUB", "x", {}, "bad_name"),
        ("alice", "x" * 600_000, {}, "too_large"),
        ("alice", "x", {"data": nested(65)}, "too_deep"),
        ("alice", "x", {"data": object()}, "invalid"),
        ("alice", "\ud800", {}, "invalid"),
        ("alice", None, {}, "invalid"),
        ("alice", "x", {"thread": "t" * 500}, "invalid"),
    ],
    ids=lambda value: ascii(value)[:20].partition(" ")[0],
)
async def test_bad_mail_is_refused_before_it_is_sent(planner, to, text, options, code):
    with pytest.raises(Refused) as refusal:
        await planner.send(to, text, **options)
    assert refusal.value.code == code


async def test_200_kb_and_the_deepest_data_arrive_whole(planner):
    await planner.send(planner.name, "é" * 100_000, data=nested(64))
    (message,) = await receive(planner)
    assert (message.text, message.data) == ("é" * 100_000, nested(64))


def test_the_blocking_twin_does_the_same(squad):
    home, batch = squad.alice.home, unique("batch")
    with squadbus.blocking.connect(unique("a"), home=home) as a, squadbus.blocking.connect(unique("b"), home=home) as b:
        a.send(b.name, "hello")
        for message in b.inbox(wait=0):
            message.reply("hi")
        assert texts(a.inbox(wait=0)) == ["hi"]
        handoff = a.offer("Work", batch=batch)
        b.claim(batch=batch, wait=30).complete("Done")
        assert handoff.outcome().result == "Done"
        with pytest.raises(Refused, match="nothing_to_claim"):
            b.claim(batch=batch)
