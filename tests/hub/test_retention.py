import os

import pytest

from squadbus import Refused
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, now_ms
from squadbus.control.storage_state import Retention, SetRetention
from squadbus.hub.alerts import Announcer
from squadbus.hub.storage.retention import Schedule, sweep
from tests.squad import eventually, unread

DAY = 86_400_000


async def is_gone(agent, attachment):
    try:
        await anext(agent.read_attachment(attachment))
    except Refused as refusal:
        return refusal.code == "attachment_missing"
    return False


async def test_only_what_an_operator_lets_expire_does(own_squad):
    alice = own_squad.alice
    async with alice.connect("planner") as planner, alice.connect("coder") as coder:
        await coder.join_channel("builds")
        await planner.send("coder", "read")
        await unread(coder)
        await coder.close_mailbox()
        handoff = await planner.offer("Kept for ever")
        old_file = await planner.attach(b"old", name="old")
        await planner.send("coder", "old")
        await planner.send("#builds", "old")
        old = (await streams.last(planner.session.connection, subjects.CHANNELS, "channel.>")).time
        await eventually(lambda: now_ms() > old + 1)
        new_file = await planner.attach(b"new", name="new")
        await planner.send("coder", "new")
        await planner.send("#builds", "new too")

        members = [coder.session.me.member_id]
        async with Connection(own_squad.folder.endpoint()) as hub:
            announcer = Announcer(hub, Author(own_squad.folder.credential))
            await sweep(hub, announcer, members, Retention(), old + 9999 * DAY)
            await sweep(hub, announcer, members, Retention(1, 1), old)
            assert not await is_gone(coder, old_file)
            await sweep(hub, announcer, members, Retention(1, 1), old + 1 + DAY)
        assert (await is_gone(coder, old_file), await is_gone(coder, new_file)) == (True, False)
        assert sorted(message.text for message in await unread(coder)) == ["new", "new too"]

        with pytest.raises(Refused, match="not_operator"):
            await planner.do(SetRetention(Retention(1)))
        assert alice.json("retention") == [{"mail_days": None, "file_days": None}]
        assert alice.json("retention", "--mail", "90", status=2)[0]["code"] == "usage"
        assert alice.json("retention", "--mail", "2 weeks", "--files", "0.00001h")[0]["mail_days"] == 14
        await eventually(lambda: is_gone(coder, new_file))
        assert alice.json("retention", "--files", "forever") == [{"mail_days": 14, "file_days": None}]
        assert (await planner.handoff(handoff.id)).state == "offered"


async def test_expired_mail_leaves_the_index_with_its_words_and_its_space(own_squad):
    def index():
        return b"".join(path.read_bytes() for path in own_squad.folder.indexes.glob("history.sqlite*"))

    async with own_squad.alice.connect("planner") as planner, own_squad.alice.connect() as alice:
        for _ in range(20):
            await planner.send("alice", f"zebracrossing {os.urandom(50_000).hex(' ', 4)}")
        await planner.offer("A giraffe")
        assert len(await alice.history(text="zebracrossing")) == 20
        before = len(index())
        assert b"ebracrossing" in index()
        await alice.do(SetRetention(Retention(1e-8)))
        await eventually(lambda: b"ebracrossing" not in index() and len(index()) < before / 10)
        assert await alice.history(text="zebracrossing") == [] and await alice.history(text="giraffe")
        verdict = await alice.verify()
        assert verdict.ok and verdict.expired_frames == 20


def test_a_clock_that_is_suddenly_far_ahead_deletes_nothing_for_an_hour():
    week = Retention(7)
    assert Schedule(week, 0).is_due(week, DAY // 2, 0)
    schedule = Schedule(week, 0)
    assert [schedule.is_due(week, 30 * DAY + seconds, seconds) for seconds in (0, 3599, 3600)] == [False, False, True]
    assert not schedule.is_due(week, 60 * DAY, 7200)
    assert schedule.is_due(Retention(1), 60 * DAY, 7201)
