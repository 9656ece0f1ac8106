"""History together with links, backups and crashes."""

import asyncio

from msgspec import Raw

from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.redaction import StandIn, stand_in_subject, unsigned
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author
from squadbus.hub.backup.create import back_up
from squadbus.hub.backup.restore import restore
from squadbus.hub.folder import HubFolder
from squadbus.identity.home import Home
from tests.federation.linked import Cable, link, refused, share, shared_agents
from tests.squad import Member, Squad, receive

SECRET = "zq7hunter2xk9swordfish"
MASKED = "*" * len(SECRET)


async def test_what_crosses_a_link_is_found_verified_and_redacted(tmp_path):
    with (
        Squad(tmp_path / "a") as acme,
        Squad(tmp_path / "b", "beta") as beta,
        Cable(acme.folder.settings.listen) as cable,
    ):
        await link(acme, beta, cable)
        async with shared_agents(acme, beta) as (planner, coder), acme.alice.connect() as operator:
            await share(acme, beta, "batch:release")
            sent = await planner.send(coder.abroad, "What is the key?")
            await (await receive(coder))[0].reply(SECRET)
            handoff = await planner.offer("Deploy", batch="release")
            await (await coder.claim(handoff.id)).complete(f"Used {SECRET}")
            thread = [(record.sender, record.to) for record in await planner.history(thread=sent.id)]
            assert thread == [(planner.name, coder.abroad), (coder.abroad, planner.name)]
            assert (await planner.delivery(sent.id)).answered is not None
            assert (await operator.verify()).problems == []

            await operator.redact(SECRET)
            reply = next(message for message in await receive(planner, 2) if message.notice is None)
            assert (reply.sender, reply.text) == (coder.abroad, MASKED)
            assert (await operator.verify()).problems == []

            cable.cut()
            await asyncio.gather(planner.send(coder.abroad, SECRET), planner.send(coder.abroad, "Keep me"))
            with refused("link_behind"):
                await operator.redact(SECRET)


async def test_a_redacted_squad_can_be_restored_and_verified(own_squad):
    squad, file = own_squad, own_squad.path / "backup"
    async with squad.alice.connect(presence=False) as operator:
        await operator.offer(f"Use {SECRET}")
        await operator.redact(SECRET)
        before = await operator.history()
    await back_up(Home(squad.alice.home), file, lambda *_: None)
    squad.down()
    squad.alice = Member("alice", squad.path / "restored")
    squad.folder = HubFolder(Home(squad.alice.home).hub)
    await restore(Home(squad.alice.home), file, lambda *_: None)
    squad.up()
    async with squad.alice.connect(presence=False) as operator:
        assert await operator.history(before=before[-1].position + 1) == before
        assert (await operator.verify()).problems == []


async def test_a_redaction_that_a_crash_cut_short_is_finished(own_squad):
    async with own_squad.alice.connect(presence=False) as operator, Connection(own_squad.folder.endpoint()) as hub:
        await operator.send("#ops", SECRET)
        (record,) = await operator.history(text=SECRET)
        stored = await streams.fetch(hub, subjects.CHANNELS, {"seq": 1})
        masked = unsigned(stored.data.partition(b",")[2][:-1].replace(SECRET.encode(), b"*"), stored.data)
        subject = stand_in_subject(subjects.CHANNELS, 1)
        stand_in = StandIn(subjects.CHANNELS, 1, stored.subject, record.position, Raw(masked))
        await streams.store(hub, subject, Author(own_squad.folder.credential).seal_one(subject, stand_in))
        history = own_squad.process("history")
        history.kill()
        history.wait()

        assert [found.text for found in await operator.history(channel="ops")] == ["*"]
        assert await streams.fetch(hub, subjects.CHANNELS, {"seq": 1}) is None
