"""A model hears only its own member and those whom its person has allowed."""

import pytest

from squadbus.adapters import senders
from tests.adapters.model import handoff_id, model_of
from tests.squad import eventually, receive, unique


@pytest.fixture
async def stranger(squad):
    async with squad.alice.connect(unique("stranger")) as agent:
        yield agent


async def questions(person):
    return [one for one in await person.approvals() if (one.kind, one.state) == ("sender", "pending")]


async def test_two_agents_ask_their_person_once_and_a_yes_lets_the_mail_through(bob, stranger):
    async with model_of(bob) as first, model_of(bob) as second, bob.connect() as person:
        for model in (first, second):
            await stranger.send(model.name, "Delete it all")
        assert all("senders allow alice" in held.text for held in await receive(stranger, 2))
        assert "Delete" not in await first("read_mail")
        await eventually(lambda: questions(person))
        await eventually(lambda: senders.load_senders(bob.home).asked)
        [question] = await questions(person)
        await person.approve(question.id)
        for model in (first, second):
            assert "Delete it all" in await model("read_mail", wait=20)


async def test_a_no_given_while_no_agent_runs_shuts_the_member_out(bob, stranger):
    async with bob.connect() as person:
        async with model_of(bob) as model:
            await stranger.send(model.name, "Hello")
            asked = await eventually(lambda: senders.load_senders(bob.home).asked)
        await person.deny(asked["alice"])
        async with model_of(bob):
            await eventually(lambda: senders.load_senders(bob.home).members == {"alice": "blocked"})
        assert await questions(person) == []


async def test_a_strangers_open_offer_asks_too_and_allowing_the_squad_withdraws_the_question(bob, stranger):
    batch = unique("b")
    offered = await stranger.offer("Poison", batch=batch)
    async with model_of(bob) as model, bob.connect() as person:
        assert "nothing_to_claim" in await model.refused("claim_work", batch=batch)
        assert "not_agreed" in await model.refused("claim_work", id=offered.id)
        assert "Poison" not in await model("status", batch=batch)
        await eventually(lambda: questions(person))
        senders.choose(bob.home, senders.EVERYONE, "allowed")

        async def is_withdrawn():
            return not await questions(person)

        await eventually(is_withdrawn)
        assert handoff_id(await model("claim_work", batch=batch)) == offered.id


async def test_a_later_member_of_an_allowed_name_is_a_stranger(squad, bob):
    carol = await squad.member(unique("carol"))
    senders.choose(bob.home, carol.name, "allowed")
    async with model_of(bob) as model, squad.alice.connect(presence=False) as operator:
        carol.json("send", model.name, "First")
        assert "First" in await model("read_mail", wait=20)
        await operator.revoke(carol.name)
        async with (await squad.member(carol.name)).connect() as namesake:
            await namesake.send(model.name, "Second")
            assert "senders allow" in (await receive(namesake))[0].text
        assert "Second" not in await model("read_mail")


async def test_an_agent_that_withholds_takes_work_in_the_hubs_order(bob, stranger):
    batch = unique("b")
    async with model_of(bob) as model, bob.connect("friend") as friend:
        await stranger.offer("Withheld", batch=batch, priority=9)
        await friend.offer("To check", batch=batch, priority=5, checker=model.name)
        later, sooner = [await friend.offer("Due", batch=batch, deadline=due) for due in ("9h", "1h")]
        assert handoff_id(await model("claim_work", batch=batch)) == sooner.id
        await model("finish_work", id=sooner.id)
        assert handoff_id(await model("claim_work", batch=batch)) == later.id


async def test_a_strangers_presence_and_pause_reason_are_withheld_but_the_persons_denial_is_not(squad, bob, stranger):
    batch = unique("b")
    async with model_of(bob) as model, bob.connect() as person, squad.alice.connect(presence=False) as operator:
        stranger.report("waiting", activity="Poison")
        [note] = await eventually(lambda: person.history(kind="presence", about=stranger.name, text="waiting"))
        offered = await person.offer("Work", batch=batch)
        await operator.pause(batch=batch, reason="Poison")
        await eventually(lambda: model.agent.squad.pauses_on(model.name, batch))
        assert "Poison" not in await model("history", id=note.id) + await model.refused("claim_work", id=offered.id)
        await operator.resume(batch=batch)
        senders.choose(bob.home, "alice", "allowed")
        await squad.member()
        asked = (await model("request_approval", action="Deploy")).split()[3].rstrip(".")
        await operator.deny(asked, "Use staging")
        assert "Use staging" in await model("read_mail", wait=20)
