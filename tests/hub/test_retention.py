import pytest

from squadbus import Refused
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import now_ms
from squadbus.control.storage_state import Retention, SetRetention
from squadbus.hub.retention import sweep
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
            await sweep(hub, members, Retention(), old + 9999 * DAY)
            await sweep(hub, members, Retention(1, 1), old)
            assert not await is_gone(coder, old_file)
            await sweep(hub, members, Retention(1, 1), old + 1 + DAY)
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
