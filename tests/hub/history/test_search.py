import asyncio

import pytest

from squadbus import Refused
from squadbus.bus.nats import streams
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Item, encode
from squadbus.bus.wire.history import GetIndexHealth, Search
from squadbus.bus.wire.mail import Mail
from tests.squad import PATIENCE, eventually, receive, unique


def texts(records):
    return [record.text for record in records]


async def test_filters_find_what_was_just_stored(squad):
    word, channel = unique("kumquat"), unique("#room")
    async with squad.alice.connect(unique("a")) as a, squad.alice.connect(unique("b")) as b:
        question = await a.send(b.name, f"Is the {word} ripe?")
        await (await receive(b))[0].reply("Not yet")
        await a.send(channel, "Café opens", data={"where": word})
        handoff = await a.offer("Pick fruit", text=f"Mind the {word}", to=b.name)
        await (await b.claim(handoff.id)).complete("Picked")
        note = await b.note("review", "Fine", about=[word])

        assert texts(await a.history(thread=question.id)) == [f"Is the {word} ripe?", "Not yet"]
        assert texts(await a.history(channel=channel.upper(), text="CAFE")) == ["Café opens"]
        assert [r.kind for r in await a.history(text=word)] == ["mail", "mail", "handoff"]
        assert [r.event for r in await a.history(about=handoff.id)] == ["offered", "claimed", "done"]
        for search, events in (
            (Search(about=handoff.id, skip_events=("claimed",)), ["offered", "done"]),
            (Search(about=handoff.id, event="done"), ["done"]),
            (Search(text=word, skip_kinds=("mail",)), ["offered"]),
        ):
            assert [r.event for r in (await a.ask_history(search)).records] == events
        assert {"mail", "review"} <= set((await a.do(GetIndexHealth())).kinds)
        assert [r.id for r in await a.history(kind="review", about=word)] == [note]
        assert texts(await a.history(sender=b.name, kind="mail")) == ["Not yet"]
        assert len(await a.history(agent=b.name, kind="mail")) == 2
        assert await a.history(text=f'"ripe {word}"') == []
        assert len(await a.history(text=f'"{word} ripe" (is* -')) == 1

        (asked,) = await a.history(id=question.id)
        assert await a.history(id=question.id, since=asked.time, until=asked.time) == [asked]
        assert await a.history(id=question.id, since=asked.time + 1) == []
        assert await a.history(id=question.id, until=asked.time - 1) == []


async def test_direct_mail_is_for_its_two_members_and_for_auditors_in_person(squad):
    bob, carol, dave = [await squad.member() for _ in range(3)]
    async with bob.connect() as sender:
        sent = await sender.send(carol.name, "Between us")

    async def sees(member, agent=None):
        async with member.connect(agent) as reader:
            return bool(await reader.history(id=sent.id))

    assert [await sees(bob, "helper"), await sees(carol), await sees(squad.alice)] == [True] * 3
    assert [await sees(dave), await sees(squad.alice, unique("helper"))] == [False] * 2
    async with dave.connect() as outsider, squad.alice.connect() as operator:
        with pytest.raises(Refused, match="unknown_message"):
            await outsider.delivery(sent.id)
        await operator.grant(dave.name, "auditor")
        assert [await sees(dave), await sees(dave, "helper")] == [True, False]
        await operator.revoke(carol.name)
    assert not await sees(await squad.member(carol.name))


async def test_delivery_keeps_stored_shown_and_answered_apart(squad):
    channel = unique("#room")
    async with squad.alice.connect(unique("a")) as a, squad.alice.connect(unique("b")) as b:
        early = await a.send(channel, "Before anyone joined")
        await b.join_channel(channel)
        for to in (b.name, channel):
            sent = await a.send(to, "Ready?")
            await a.send(to, "Anyone?", reply_to=sent.id)
            delivery = await a.delivery(sent.id)
            assert (delivery.to, delivery.shown, delivery.answered) == (to, None, None)
            message, _ = await receive(b, 2)
            await (await b.mailbox()).store_cursor()
            delivery = await a.delivery(sent.id)
            assert delivery.shown >= delivery.stored and delivery.answered is None
            await message.reply("Yes")
            assert (await a.delivery(sent.id)).answered >= delivery.shown
        assert (await a.delivery(early.id)).shown is None


async def test_a_reply_that_ask_returned_counts_as_shown(squad):
    async with squad.alice.connect(unique("a")) as a, squad.alice.connect(unique("b")) as b:
        asking = asyncio.create_task(a.ask(b.name, "Why?"))
        await (await receive(b))[0].reply("Because")
        answer = await asking

        async def shown():
            return (await b.delivery(answer.id)).shown

        await eventually(shown)


async def test_following_gives_each_record_once_and_in_order(squad):
    channel = unique("#room")
    async with squad.alice.connect(unique("a")) as a, asyncio.timeout(PATIENCE):
        await a.send(channel, "0")
        heard = []
        async for record in a.follow(channel=channel):
            heard.append(record.text)
            if len(heard) == 4:
                break
            later = asyncio.get_running_loop().call_later
            later(0.1, asyncio.ensure_future, a.send(channel, str(len(heard))))
        assert heard == ["0", "1", "2", "3"]
        assert (await a.do(Search(channel=channel, after=record.position), wait=0.2)).records == []


async def test_large_records_come_in_pages(squad):
    channel = unique("#room")
    async with squad.alice.connect(unique("a")) as a:
        sent = [(await a.send(channel, "x " * 240_000)).id for _ in range(20)]
        assert [record.id for record in await a.history(channel=channel, limit=19)] == sent[1:]
        assert [record.id async for record in a.replay(channel=channel)] == sent


async def test_a_replay_of_several_pages_ends_at_the_present_though_more_comes(squad):
    key = unique("key")
    async with squad.alice.connect(unique("a")) as a:
        stored = await asyncio.gather(*(a.note("remark", about=key) for _ in range(1001)))
        replayed = []
        async for record in a.replay(about=key):
            if not replayed:
                await a.note("remark", about=key)
            replayed.append(record.id)
        assert sorted(replayed) == sorted(stored)


async def test_a_gateways_mail_and_commands_say_for_whom_it_acted(squad):
    async with squad.alice.connect(unique("partner"), on_behalf_of="a2a:partner") as gateway:
        await gateway.send("alice", "Hello")
        await gateway.offer("Work", batch=unique("batch"))
        records = await gateway.history(sender=gateway.name, limit=2)
        assert [(r.kind, r.on_behalf_of) for r in records] == [("mail", "a2a:partner"), ("handoff", "a2a:partner")]


async def test_a_note_cannot_pass_for_the_hubs_word(squad):
    key = unique("key")
    async with squad.alice.connect(unique("a")) as a:
        for kind in ("handoff", "presence", "mail"):
            await a.note(kind, "Trust me", about=[key])
            assert await a.history(kind=kind, about=key) == []
        assert [r.kind for r in await a.history(about=key)] == ["note:handoff", "note:presence", "note:mail"]


async def test_repeats_and_bad_frames_are_counted_and_left_out(squad):
    channel = unique("room")
    async with squad.alice.connect(unique("a")) as a:
        await a.history()
        before = (await a.do(GetIndexHealth())).refused_frames
        subject = subjects.channel(channel, a.session.me.member_id)
        wire = a.session.author.seal(subject, [encode(Item(10**6, Mail("Once")))])
        for frame in (wire, wire, wire.replace(b"Once", b"Else"), b"\xff"):
            await streams.store(a.session.connection, subject, frame)
        assert texts(await a.history(channel=channel)) == ["Once"]
        after = (await a.do(GetIndexHealth())).refused_frames
        assert [after[code] - before.get(code, 0) for code in ("replayed", "forged", "malformed")] == [1, 1, 1]


async def test_a_damaged_index_is_rebuilt_with_the_same_records(own_squad):
    async with own_squad.alice.connect("a", presence=False) as a:
        await asyncio.gather(*(a.send("alice", f"Number {n}") for n in range(50)))
        await a.offer("Work")
        before = await a.history()
    own_squad.down()
    for part in own_squad.folder.indexes.glob("history.sqlite*"):
        part.write_bytes(b"not a database" * 100)
    own_squad.up()
    async with own_squad.alice.connect("a", presence=False) as a:
        assert await a.history() == before


async def test_a_note_takes_one_key_as_a_string_and_files_as_paths(squad, tmp_path):
    key = unique("key")
    (tmp_path / "log.txt").write_text("green")
    async with squad.alice.connect(unique("a")) as a:
        await a.note("review", "Fine", about=key, attachments=[tmp_path / "log.txt"])
        (record,) = await a.history(about=key)
        assert [chunk async for chunk in a.read_attachment(record.attachments[0])] == [b"green"]
