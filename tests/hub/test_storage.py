"""Storage budgets, and `squadbus storage`."""

import os

import pytest

from squadbus import Refused, Unreachable
from squadbus.bus.nats import streams
from squadbus.bus.wire import subjects
from squadbus.bus.wire.history import DeleteStored
from squadbus.control.budgets import Budgets, SetBudget
from tests.federation.linked import link, share
from tests.squad import Squad, eventually, unread

GB = 1_000_000_000


def rows(member):
    return {row["name"]: row for row in member.json("storage")[0]["usage"]}


async def flood(agent, to):
    with pytest.raises(Refused, match="over_budget"):
        for _ in range(2000):
            await agent.send(to, os.urandom(10_000).hex())


def test_default_budgets_follow_the_room_and_do_not_flap():
    totals = {"bob": 11 * GB, "bob/loop": 10 * GB, "bob/coder": GB, "@beta": 10 * GB, "eve": 40 * GB}
    over = Budgets().overdrawn(totals, 100 * GB)
    assert over == {"bob/loop": 10 * GB, "@beta": 10 * GB, "eve": 40 * GB}
    assert Budgets(over=over).overdrawn(totals, 105 * GB) == over
    assert Budgets(over=over).overdrawn(totals, 120 * GB) == {}
    assert Budgets(over=over).headroom(totals, 100 * GB) == 9 * GB
    assert Budgets({"each agent": GB, "bob/loop": 11 * GB}).overdrawn(totals, 1000 * GB) == {"bob/coder": GB}


async def test_a_runaway_agent_alone_is_refused_and_its_flood_can_be_deleted(own_squad):
    alice, bob = own_squad.alice, await own_squad.member("bob")
    async with bob.connect("loop") as loop, bob.connect("coder") as coder, alice.connect() as operator:
        await coder.send("alice", "honest, before")
        await loop.attach(os.urandom(100_000), name="heap")
        await coder.send("loop", "read once")
        await unread(loop)
        await loop.close_mailbox()
        alice.json("storage", "budget", "loop", "1MB")
        await flood(loop, "alice")
        for refused in (loop.note("log", "x"), loop.attach(b"x", name="x"), loop.offer("More")):
            with pytest.raises(Refused, match="over_budget"):
                await refused
        await coder.send("alice", "honest, after")

        seen = rows(alice)
        assert (seen["bob/loop"]["state"], seen["bob/coder"]["state"], seen["bob"]["state"]) == (
            "over_budget",
            "ok",
            "ok",
        )
        assert seen["bob"]["bytes"] > seen["bob/loop"]["bytes"] > 1_000_000 > 50_000 > seen["bob/coder"]["bytes"]
        assert 100_000 < seen["bob/loop"]["parts"]["files"] < 101_000
        assert rows(bob).keys() == {"bob", "bob/loop", "bob/coder"}
        async with bob.connect() as person:
            assert [one.data["about"] for one in await unread(person) if not one.notice] == ["bob/loop"]
            for action in (SetBudget("loop"), DeleteStored("bob/loop")):
                with pytest.raises(Refused, match="not_operator"):
                    await person.do(action)

        foreseen = alice.json("storage", "delete", "loop", "--since", "1h", "--dry-run")
        assert alice.json("storage", "delete", "loop", "--since", "1h") == foreseen
        mail = [one.data["kind"] if one.data else one.text for one in await unread(operator)]
        assert [text for text in mail if text != "honest, after"] == ["honest, before", "over_budget", "cleared"]
        assert "honest, after" in mail
        await eventually(lambda: not loop.squad.over_budget)
        await loop.send("alice", "sorry")
        assert [one.text for one in await unread(loop) if not one.notice] == []
        verdict = await operator.verify()
        assert verdict.ok and verdict.deleted_frames == foreseen[0]["frames"]
        assert len(await operator.history(sender="bob/loop", kind="mail")) == 1
    assert alice.run("doctor").returncode == 0


async def test_the_server_itself_stops_a_silenced_member(squad):
    bob = await squad.member()
    async with bob.connect("loop") as loop:
        subject = subjects.note("junk", loop.session.me.member_id)
        claim = await loop.claim((await loop.offer("Finish me", to=loop.name)).id)
        squad.alice.json("storage", "silence", bob.name)
        await eventually(lambda: loop.squad.over_budget)
        with pytest.raises(Refused, match=f"silenced {bob.name}"):
            await loop.send("alice", "more")
        with pytest.raises(Unreachable):
            await streams.store(loop.session.connection, subject, loop.session.author.seal(subject, []))
        await claim.complete()
        assert rows(squad.alice)[bob.name]["state"] == "silenced"
        squad.alice.json("storage", "unsilence", bob.name)
        await eventually(lambda: not loop.squad.over_budget)
        await loop.note("log", "again")


@pytest.mark.heavy
async def test_a_linked_squad_past_its_budget_keeps_its_mail_until_there_is_room(own_squad):
    alice = own_squad.alice
    with Squad(own_squad.path / "beta", "beta") as beta:
        await link(own_squad, beta)
        await share(own_squad, beta, "alice")
        await share(beta, own_squad, "alice")
        async with alice.connect() as ours, beta.alice.connect() as theirs:
            await ours.do(SetBudget("@beta", 10_000))
            await theirs.send("alice@acme", "x" * 20_000)
            await eventually(lambda: ours.squad.over_budget)
            await theirs.send("alice@acme", "waits")
            assert rows(alice)["@beta"]["state"] == "over_budget"
            assert await ours.history(text="waits") == []
            assert alice.json("storage", "delete", "@beta", "--all")[0]["frames"] == 1
            await eventually(lambda: ours.history(text="waits"))


@pytest.mark.parametrize("typed", [["alice"], ["alice", "10"], ["alice", "0MB"], ["--each", "agent", "alice", "1GB"]])
def test_a_budget_needs_a_name_and_a_size(squad, typed):
    assert squad.alice.json("storage", "budget", *typed, status=2)[0]["code"] == "usage"
