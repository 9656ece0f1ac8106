import asyncio
import io
import random

from squadbus.bus import files
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.tail import Tail
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Item, encode
from squadbus.bus.wire.mail import Mail
from squadbus.sdk.rotation import rotate_keys
from tests.federation.linked import link_is, refused, share, shared_agents
from tests.squad import eventually, receive, unique, unread


async def test_shared_agents_ask_and_answer_by_their_full_names(acme, beta):
    async with shared_agents(acme, beta) as (planner, coder):
        asking = asyncio.create_task(planner.ask(coder.abroad.partition("/")[2].upper(), "Why?"))
        (question,) = await receive(coder)
        assert (question.sender, question.text) == (planner.abroad, "Why?")
        await question.reply("Because")
        answer = await asking
        assert (answer.sender, answer.text, answer.reply_to) == (coder.abroad, "Because", question.id)
        await planner.send(coder.abroad, "x" * 500_000)
        assert len((await receive(coder))[0].text) == 500_000


async def test_the_roster_shows_shared_agents_and_none_of_their_details(acme, beta, cable):
    async with shared_agents(acme, beta) as (planner, coder), acme.alice.connect(unique("secret")) as secret:
        planner.report("working", vendor="codex", activity="a private matter")

        async def seen_as(state):
            return [one for one in await coder.who(planner.abroad) if one.state == state]

        (seen,) = await eventually(lambda: seen_as("working"))
        assert (seen.name, seen.vendor, seen.activity, seen.host) == (planner.abroad, "codex", None, None)
        names = [one.name for one in await coder.who()]
        assert planner.abroad in names and f"{secret.name}@acme" not in names and "alice@acme" not in names
        cable.cut()
        await eventually(lambda: seen_as("unknown"))


async def test_nothing_crosses_unless_both_ends_are_shared(acme, beta):
    async with (
        shared_agents(acme, beta) as (planner, coder),
        acme.alice.connect(unique("insider")) as insider,
        beta.alice.connect(unique("secret")) as secret,
    ):
        with refused("not_shared"):
            await insider.send(coder.abroad, "leak")
        with refused("not_shared"):
            await insider.offer("leak", to=coder.abroad)
        with refused("unknown_recipient"):
            await planner.send(f"{secret.name}@beta", "hello")
        with refused("unknown_recipient"):
            await planner.send("coder@gamma", "hello")

        # A client that skips its own checks is stopped by the hubs, and told.
        their_id = planner.squad.links["beta"].member_id(coder.abroad)
        for sender, target in ((insider, coder), (planner, secret)):
            session = sender.session
            subject = subjects.mail(their_id, target.session.me.agent, session.me.member_id)
            await session.outbox.put(subject, encode(Item(n := session.author.next_number(), Mail("leak"))))
            (bounce,) = await receive(sender)
            assert (bounce.sender, bounce.data) == ("hub", {"undelivered": [f"{session.author.tag}-{n}"]})
            assert await unread(target) == []


async def test_a_channel_crosses_once_both_sides_share_it_and_not_its_past(acme, beta):
    channel, ours_only = unique("#news"), unique("#rumours")
    async with acme.alice.connect(unique("writer")) as writer, beta.alice.connect(unique("reader")) as reader:
        for agent in (writer, reader):
            await agent.join_channel(channel)
        await reader.join_channel(ours_only)
        await share(beta, acme, channel)
        await writer.send(channel, "before it was shared")
        await share(acme, beta, channel, ours_only)
        await writer.send(ours_only, "beta did not ask for this")
        await writer.send(channel, "after")
        (post,) = await receive(reader)
        assert (post.sender, post.channel, post.text) == (f"{writer.name}@acme", channel, "after")
        await post.reply("seen")
        assert [message.text for message in await receive(writer)] == ["seen"]
        assert await unread(reader) == []


async def test_an_attached_file_crosses_with_its_mail(acme, beta):
    content = random.Random(1).randbytes(2 * files.CHUNK_BYTES + 5)
    async with shared_agents(acme, beta) as (planner, coder):
        attachment = await files.upload(planner.session, io.BytesIO(content).read, "log.bin", "text/plain")
        await planner.send(coder.abroad, "The log", attachments=(attachment,))
        (message,) = await receive(coder)
        assert b"".join([part async for part in files.download(coder.session, message.attachments[0])]) == content


async def stored_frames(agent):
    session = agent.session
    with Tail(session.connection, session.inbox_stream, session.inbox_subject) as tail:
        return [stored.data async for stored in tail.backlog()]


async def test_mail_waits_out_a_partition_and_crashes_and_is_stored_once_in_order(acme, beta, cable):
    async with shared_agents(acme, beta) as (planner, coder):
        cable.cut()
        texts = [str(n) for n in range(300)]
        for text in texts:
            await planner.send(coder.abroad, text)
        await coder.send(planner.abroad, "the other way")
        await coder.send(coder.name, "local mail flows")
        assert [message.text for message in await receive(coder)] == ["local mail flows"]
        assert (await link_is("down", beta, acme)).mail_waiting_since is not None
        cable.mend()
        received = await receive(coder, 20)
        beta.process("controller").kill()
        received += await receive(coder, 280)
        assert [message.text for message in received] == texts
        assert [message.text for message in await receive(planner)] == ["the other way"]

        # With its cursor lost, the sender carries everything again, and the receiver stores none of it.
        controller = acme.process("controller")
        controller.suspend()
        async with Connection(acme.folder.endpoint()) as hub:
            await streams.manage(hub, f"STREAM.PURGE.{subjects.LINK_CURSORS}")
        controller.kill()
        await planner.send(coder.abroad, "last")
        assert [message.text for message in await receive(coder)] == ["last"]
        frames = await stored_frames(coder)
        assert len(frames) == len(set(frames)) == len(texts) + 2


async def test_a_revocation_crosses_and_past_mail_still_verifies(acme, beta):
    bob = await beta.member()
    async with acme.alice.connect(unique("planner")) as planner, beta.alice.connect() as operator:
        async with bob.connect("coder") as coder:
            await share(acme, beta, planner.name)
            await share(beta, acme, coder.name)
            abroad, member_id = f"{coder.name}@beta", coder.session.me.member_id
            offered = await planner.offer("Work", to=abroad)
            await coder.claim(offered.id)
            await coder.send(planner.name + "@acme", "said in good standing")
            await eventually(lambda: stored_frames(planner))
        await operator.revoke(bob.name)
        assert (await offered.outcome()).state == "orphaned"
        await eventually(lambda: f"{member_id}@{operator.session.me.squad}" in planner.squad.revoked)
        with refused("unknown_recipient"):
            await planner.send(abroad, "still there?")
        assert (await receive(planner))[0].text == "said in good standing"


async def test_mail_that_waits_outlasts_a_rotation_of_its_senders_keys(acme, beta, cable):
    bob = await beta.member()
    async with acme.alice.connect(unique("planner")) as planner:
        async with bob.connect("coder") as coder:
            await share(acme, beta, planner.name)
            await share(beta, acme, coder.name)
            cable.cut()
            await coder.send(f"{planner.name}@acme", "signed with the old key")
        await rotate_keys(bob.home)
        cable.mend()
        (message,) = await receive(planner)
        assert message.text == "signed with the old key"
        await eventually(lambda: planner.session.trust.revoked_at(message.letter.signer))
