"""What one member cannot do to another, even with a client of its own making."""

import asyncio

import msgspec
import pytest

from squadbus import Refused, Unreachable
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection, Endpoint
from squadbus.bus.rpc.calls import SCHEMA
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Item, encode, now_ms
from squadbus.bus.wire.history import GetIndexHealth
from squadbus.bus.wire.mail import Mail, Notice
from squadbus.control.handoff_actions import ListHandoffs, Offer
from squadbus.control.squad_actions import Pause
from squadbus.identity.home import Home
from squadbus.identity.logins import Login, sign_jwt, user_claims
from tests.squad import eventually, receive, unique, unread
from tests.wire import raw, stream_state


@pytest.fixture
async def hub(squad):
    async with Connection(squad.folder.endpoint()) as connection:
        yield connection


async def test_a_member_cannot_read_anothers_mail(squad):
    bob, eve = await squad.member(), await squad.member()
    async with bob.connect("coder") as coder, squad.alice.connect() as alice, raw(eve) as mallory:
        overheard = []
        mallory.connection.subscribe(">", overheard.append)
        await mallory.agent.status()
        sent = await alice.send(coder.name, "the secret")
        assert (await receive(coder))[0].text == "the secret"
        for subject in (subjects.fetch(coder.session.inbox_stream), f"$JS.API.DIRECT.GET.{coder.session.inbox_stream}"):
            try:
                answer = await mallory.connection.request(subject, b'{"seq":1}', timeout=0.3)
            except Unreachable:
                continue
            assert b"the secret" not in answer.data
        assert await mallory.agent.history(id=sent.id) == []
        assert overheard and not any(b"the secret" in received.data for received in overheard)


async def test_a_member_cannot_delete_or_add_to_streams_even_by_reply_subject(squad, hub):
    """In a shared account, naming the delete API as a reply subject is enough."""
    bob, eve = await squad.member(), await squad.member()
    async with bob.connect("coder") as coder, raw(eve) as mallory:
        await coder.send(coder.name, "keep me")
        victim, bob_id = coder.session.inbox_stream, coder.session.me.member_id
        before = await stream_state(hub, victim)
        targets = [
            *(f"$JS.API.STREAM.{verb}.{name}" for verb in ("DELETE", "PURGE") for name in (victim, subjects.LEDGER)),
            subjects.LEDGER_RECORD,
            subjects.SQUAD_ENTRY,
            subjects.seen(bob_id, "coder", "cursor"),
            subjects.mail(bob_id, "coder", "hub"),
        ]
        own_inbox = mallory.inbox_of(mallory.agent)
        for target in targets:
            mallory.connection.publish(target, b"")
            mallory.connection.publish(target, b"junk")
            mallory.connection.publish(own_inbox, b"junk", reply=target.encode())
            mallory.connection.publish(
                subjects.fetch(mallory.agent.session.inbox_stream), b'{"seq":1}', target.encode()
            )
        await mallory.agent.status()
        after = await stream_state(hub, victim)
        assert (after["messages"], after["last_seq"]) == (before["messages"], before["last_seq"])
        assert (await streams.last(hub, subjects.LEDGER, subjects.LEDGER_RECORD)).data.startswith(b'["')
        assert (await coder.session.directory.refresh()).name == "acme"
        assert (await coder.offer("The ledger still takes writes", to=coder.name)).state == "offered"


async def test_bad_mail_is_refused_counted_and_stalls_nobody(squad):
    bob, eve = await squad.member(), await squad.member()
    async with bob.connect("coder") as coder, squad.alice.connect() as alice, raw(eve) as mallory:
        counted = (await alice.ask_history(GetIndexHealth())).refused_frames
        to = mallory.inbox_of(coder)
        good = mallory.author.seal_one(to, Mail("once"))
        bad = {
            "malformed": [b"", b"\xff" * 200, good[:-20], mallory.author.seal_one(to, {"text": "x", "unknown": 1})],
            "forged": [
                good.replace(b"once", b"altered"),
                good.replace(f'"sender":"{mallory.me.address}"'.encode(), b'"sender":"alice"'),
                good.replace(b":mallory:", b":planner:"),
                mallory.author.seal_one(to, Mail("cancelled", notice=Notice("cancelled", "acme-1", "alice"))),
            ],
            "misaddressed": [
                mallory.author.seal_one(mallory.inbox_of(alice), Mail("for alice")),
                alice.session.author.seal_one(to, Mail("alice's own frame, sent on by another")),
            ],
            "oversized": [mallory.author.seal_one(to, Mail("x" * 1_100_000))],
            "replayed": [good, good],
        }
        for wire in (good, *(wire for wires in bad.values() for wire in wires)):
            await mallory.store(to, wire)
        await alice.send(coder.name, "after")
        assert [message.text for message in await receive(coder, 2)] == ["once", "after"]
        assert await unread(coder) == []
        assert coder.session.trust.refused == {reason: len(wires) for reason, wires in bad.items()}
        assert [record.text for record in await coder.history(agent=coder.name, kind="mail")] == ["once", "after"]
        now = (await alice.ask_history(GetIndexHealth())).refused_frames
        assert all(now[reason] > counted.get(reason, 0) for reason in bad)


@pytest.mark.parametrize("live", [True, False])
async def test_a_senders_headers_cannot_move_or_stop_a_reader(squad, live):
    bob, eve = await squad.member(), await squad.member()
    async with bob.connect("coder") as coder, raw(eve) as mallory:
        if live:
            await coder.has_mail()
        to = mallory.inbox_of(coder)
        lies = [
            {"Nats-Sequence": "999999", "Nats-Last-Sequence": "x", "Nats-Subject": "mail.a.b.hub"},
            {"X": "y\r\n\r\nNats-Sequence: 999999", "Nats-Time-Stamp": "never"},
        ]
        for headers in lies:
            await mallory.store(to, mallory.author.seal_one(to, Mail("lie")), headers)
        for head in (b"NATS/1.0 404 Message Not Found\r\n\r\n", b"NATS/1.0 503\r\n\r\n", b"\xff\xfe\x00"):
            mallory.connection.transport._write(b"HPUB %s %d %d\r\n%s\r\n" % (to.encode(), len(head), len(head), head))
        await mallory.agent.send(coder.name, "after")
        assert [message.text for message in await receive(coder, 3)] == ["lie", "lie", "after"]


async def test_one_senders_message_id_does_not_swallow_anothers(squad):
    bob, eve = await squad.member(), await squad.member()
    async with bob.connect("coder") as coder, squad.alice.connect() as alice, raw(eve) as mallory:
        to = mallory.inbox_of(coder)
        mallory.author.session = alice.session.author.session
        wire = mallory.author.seal(to, [encode(Item(10**6, Mail("squatting")))])
        await mallory.store(to, wire, {"Nats-Msg-Id": f"{alice.session.author.tag}-1"})
        await alice.send(coder.name, "mine")
        assert [message.text for message in await receive(coder, 2)] == ["squatting", "mine"]


async def test_bad_commands_are_refused_and_counted(squad):
    eve = await squad.member()
    async with squad.alice.connect() as alice, raw(eve) as mallory:
        before = (await alice.health()).refused_frames
        batch = unique("raw")
        offer = {"action": "offer", "title": "x", "batch": batch}
        answered = {
            "expired": mallory.call_frame(offer, expires=now_ms() - 1),
            "unknown_schema": mallory.call_frame(offer, schema=SCHEMA + 1),
            "unknown_action": mallory.call_frame({"action": "lapse", "id": "acme-1", "fence": 1}),
            "invalid": mallory.call_frame(offer | {"sudo": True}),
            "too_large": mallory.call_frame(offer | {"text": "x" * 600_000}),
            "too_deep": mallory.call_frame(offer | {"data": msgspec.Raw(b"[" * 70 + b"]" * 70)}),
        }
        for code, wire in answered.items():
            assert (await mallory.call(wire)).code == code
        good = mallory.call_frame(offer)
        ignored = {
            "malformed": b"[" * 100_000,
            "forged": good.replace(b'"x"', b'"y"'),
            "misaddressed": alice.session.author.seal(mallory.calls, []),
            "oversized": b"x" * 1_100_000,
        }
        for wire in ignored.values():
            await mallory.store(mallory.calls, wire)
        first, again = await mallory.call(good), await mallory.call(good)
        assert (first.code, again.replayed, again.result, again.record) == (None, True, first.result, first.record)
        assert (await alice.status(batch)).counts == {"offered": 1}
        after = (await alice.health()).refused_frames
        assert all(after[code] > before.get(code, 0) for code in (*answered, *ignored, "replayed"))


async def test_a_flood_starves_neither_another_member_nor_a_pause(own_squad):
    """The flood comes from the operator's own agent, and is still queued when the others have been served."""
    bob = await own_squad.member()
    async with own_squad.alice.connect() as alice, bob.connect("coder") as coder, raw(own_squad.alice) as flooder:
        items = [flooder.call_item(Offer("Flood", batch="flood")) for _ in range(60_000)]
        frames = [flooder.author.seal(flooder.calls, items[start : start + 200]) for start in range(0, len(items), 200)]
        for frame in frames:
            await flooder.store(flooder.calls, frame)
        await coder.offer("Mine")
        await alice.do(Pause(flooder.me.address))
        assert 0 < (await alice.status("flood")).counts["offered"] < len(items)


async def test_revoking_drops_connections_orphans_claims_and_keeps_the_past(squad):
    bob = await squad.member()
    async with squad.alice.connect(unique("planner")) as planner, squad.alice.connect() as alice:
        async with bob.connect("coder") as coder:
            handoff = await planner.offer("Work", to=coder.name)
            claim = await coder.claim(handoff.id)
            await coder.send(planner.name, "from before")
            await alice.revoke(bob.name)
            await eventually(lambda: coder.session.connection.denied)
            for attempt in (claim.complete("late"), coder.send("alice", "from after")):
                with pytest.raises(Refused, match="login_refused"):
                    await attempt
        assert (await handoff.outcome()).state == "orphaned"
        mail, notice = await receive(planner, 2)
        assert (mail.sender, mail.text, notice.notice.event) == (coder.name, "from before", "orphaned")
        with pytest.raises(Refused, match="unknown_recipient"):
            await planner.send(coder.name, "anyone there?")
    with pytest.raises(Refused, match="login_refused"):
        await bob.connect().__aenter__()


async def test_a_frame_stored_after_a_revocation_is_refused_whatever_time_it_claims(squad, hub):
    bob = await squad.member()
    async with squad.alice.connect() as alice, squad.alice.connect(unique("reader")) as reader, raw(bob) as mallory:
        to = mallory.inbox_of(reader)
        signed_before = mallory.author.seal_one(to, Mail("backdated"))
        revoked = await alice.revoke(bob.name)
        await eventually(lambda: bob.name not in reader.squad.members and now_ms() > revoked.revoked_at + 1)
        await streams.store(hub, to, signed_before)
        assert await unread(reader) == []
        assert reader.session.trust.refused == {"revoked": 1}


async def test_a_new_member_with_a_revoked_name_gets_none_of_its_mail(squad):
    first = await squad.member()
    async with squad.alice.connect() as alice:
        await alice.send(first.name, "for the first")
        await alice.revoke(first.name)
        second = await squad.member(first.name)
        await alice.session.directory.refresh()
        await alice.send(first.name, "for the second")
    async with second.connect() as person:
        assert [message.text for message in await unread(person)] == ["for the second"]
        assert [record.text for record in await person.history(kind="mail", agent=first.name)] == ["for the second"]


async def test_a_flood_of_costly_questions_starves_nobody(own_squad):
    eve = await own_squad.member()
    async with own_squad.alice.connect("coder") as coder, raw(eve) as flooder:
        await asyncio.gather(*(coder.offer("Listed") for _ in range(1000)))
        await flooder.store(
            flooder.calls, flooder.author.seal(flooder.calls, [flooder.call_item(ListHandoffs())] * 1000)
        )
        await coder.offer("Mine")
        await coder.status()
        assert len(flooder.replies) < 1000


async def test_many_large_grants_at_once_do_not_overflow_a_record(squad):
    batch = unique("large")
    async with squad.alice.connect(unique("coder")) as coder:
        await asyncio.gather(*(coder.offer("Large", "x" * 500_000, batch=batch) for _ in range(20)))
        claims = await asyncio.gather(*(coder.claim(batch=batch) for _ in range(20)))
        await asyncio.gather(*(claim.complete() for claim in claims))
        assert (await coder.status(batch)).counts == {"done": 20}


@pytest.mark.parametrize("permissions", ["today's", "none"])
async def test_a_member_does_not_reach_the_servers_own_api(squad, permissions):
    """A login that an earlier version issued forbids nothing of the kind."""
    home = Home(squad.alice.home)
    login, account = home.login(), squad.folder.accounts._key(home.device.member_id)
    if permissions == "none":
        login = Login(sign_jwt(account, user_claims(account.public_bytes, login.key.public_bytes)), login.key)
    async with Connection(Endpoint(home.profile.address, login)) as member:
        assert await streams.last(member, subjects.DIRECTORY, subjects.SQUAD_ENTRY)
        asked = [member.request(f"$SYS.REQ.{what}", timeout=0.5) for what in ("USER.INFO", "ACCOUNT.PING.CONNZ")]
        assert all(isinstance(answer, Unreachable) for answer in await asyncio.gather(*asked, return_exceptions=True))
