"""The one list of what needs a person, on a real hub."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from squadbus import Refused
from squadbus.base.tasks import stop
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Handoff
from squadbus.presence.model import Presence
from squadbus.supervisor.store import Announcement, Store
from squadbus.views.needs import Viewer, in_order, of_agent, of_handoffs, of_mail
from squadbus.views.needs_list import NeedsList
from squadbus.views.open_mail import MOST_OF_A_KIND
from tests.squad import PATIENCE, SQUADBUS, eventually, unique, unread
from tests.tui.records import record


async def listed(member):
    """As a process that has just started sees it."""
    async with member.connect(presence=False) as person:
        needs = NeedsList(person)
        await eventually(lambda: _loads_whole(needs))
        return needs.current


async def _loads_whole(needs):
    await needs.load()
    return needs.is_complete


@asynccontextmanager
async def following(member, agent=None):
    async def follow():
        async for _ in needs.changes():
            pass

    async with member.connect(agent, presence=False) as person:
        needs = NeedsList(person, of_person=True)
        task = asyncio.create_task(follow())
        try:
            await eventually(lambda: needs.is_complete)
            yield needs
        finally:
            await stop(task)


async def comes_to(needs, *kinds):
    await eventually(lambda: tuple(need.kind for need in needs.current) == kinds, timeout=30)


async def test_each_item_comes_and_goes_without_polling(squad):
    bob = await squad.member()
    async with following(bob) as needs, bob.connect("coder") as coder, bob.connect(presence=False) as person:
        for kind in ("permission", "sender"):
            asked = await coder.request_approval("make deploy", kind=kind)
            await comes_to(needs, kind)
            await person.deny(asked.id)
            await comes_to(needs)
        coder.report("waiting", activity="May I?")
        await comes_to(needs, "waiting")
        coder.heartbeat.stall_after = 0.01
        coder.report("working")
        await comes_to(needs, "stalled")
        coder.report("idle")
        await comes_to(needs)
        offered = await person.offer("Paint", to=coder.name, checker=bob.name)
        await (await coder.claim(offered.id)).block("no paint")
        await comes_to(needs, "blocked")
        assert (needs.current[0].text, needs.current[0].path) == ("Paint\nno paint", f"/handoffs/{offered.id}")
        await person.retry(offered.id)
        await comes_to(needs)
        await (await coder.claim(offered.id)).complete("Painted")
        await comes_to(needs, "check")
        await person.check(offered.id, accept=True)
        lost = await person.offer("Lost", to=coder.name, lease=0.2)
        (await coder.claim(lost.id)).abandon()
        await comes_to(needs, "orphaned")
        await person.cancel(lost.id)
        await coder.alert("budget_spent", "All $5 are gone")
        await comes_to(needs, "alert")


async def test_a_spent_budget_is_one_item_until_it_is_raised(squad):
    bob = await squad.member()
    async with following(bob) as needs, bob.connect("coder") as coder, squad.alice.connect(presence=False) as operator:
        await operator.set_policy(bob.name, spend=5)
        await coder.report_spend(2)
        await coder.report_spend(4)
        await comes_to(needs, "budget")
        await coder.report_spend(1)
        assert [need.id for need in await listed(bob)] == [needs.current[0].id]
        await operator.set_policy(bob.name, spend=50)
        await comes_to(needs)


def test_work_that_nobody_takes_needs_its_offerers_person():
    offered = Handoff("acme-1", "offered", "Paint", "bob/planner", 60, 1000, changed_at=1000)
    untaken = replace(offered, untaken_since=61_000)
    assert [*of_handoffs([offered], Viewer("bob")), *of_handoffs([untaken], Viewer("carol"))] == []
    lot = [replace(untaken, id=f"acme-{n}", batch="lot") for n in range(2, 500)]
    assert [(need.headline, need.text) for need in of_handoffs([untaken, *lot], Viewer("bob"))] == [
        ("Nobody is taking acme-1", "Paint"),
        ("Nobody is taking the work of batch lot", "Paint, and 497 more"),
    ]


def test_a_question_explains_its_askers_wait_but_an_old_one_hides_no_new_stall():
    question = of_mail(record("mail", to="bob", text="Well?"))
    for later, kinds in ((1000, ["question"]), (3_600_000, ["question", "waiting"])):
        waiting = of_agent(Presence(question.who, "waiting"), question.since + later)
        assert [need.kind for need in in_order([waiting, question])] == kinds


async def test_it_holds_only_what_this_person_can_act_on(squad):
    bob, carol = await squad.member(), await squad.member()
    async with bob.connect("coder") as coder:
        action = await coder.request_approval(unique("deploy"))
        prompt = await coder.request_approval(unique("rm"), kind="permission")
        stuck = await coder.offer("Stuck", to=coder.name)
        await (await coder.claim(stuck.id)).block("no key")
        assert [need.about for need in await listed(bob)] == [prompt.id, stuck.id]
        assert await listed(carol) == []
        operators = {need.about for need in await listed(squad.alice)}
        assert {action.id, stuck.id} <= operators and prompt.id not in operators
        await coder.cancel(stuck.id)
    async with squad.alice.connect(presence=False) as operator:
        await operator.deny(action.id)


async def test_a_question_or_alert_stays_until_it_is_answered_but_other_mail_only_until_read(squad):
    bob = await squad.member()
    async with bob.connect("coder") as coder, bob.connect(presence=False) as person:
        await coder.send(bob.name, "For your information")
        question = await coder.send(bob.name, "Red or blue?")
        await coder.alert("last_words", "I give up")
        with pytest.raises(TimeoutError):
            await coder.ask(bob.name, "Say the word", timeout=0)
        await eventually(lambda: _has(bob, 4))
        assert len(await unread(person)) == 4
        await person.close_mailbox()
        assert [need.text for need in await listed(bob)] == ["Red or blue?", "Say the word", "I give up"]
        await person.send(coder.name, "Blue", reply_to=question.id)
        assert [need.text for need in await listed(bob)] == ["Say the word", "I give up"]


async def _has(member, count):
    return len(await listed(member)) == count


async def test_a_dismissal_holds_on_every_device_and_not_for_the_next_trouble(squad):
    bob = await squad.member()
    phone = await squad.member(bob.name)
    async with bob.connect("coder") as coder, following(bob) as here, following(phone) as there:
        stuck = await coder.offer("Stuck", to=coder.name)
        await (await coder.claim(stuck.id)).block("no key")
        await coder.send(bob.name, "Well?")
        await comes_to(here, "question", "blocked")
        await comes_to(there, "question", "blocked")
        ids = [need.id for need in here.current]
        assert ids == [need.id for need in there.current]
        await coder.note("dismissed", about=ids)  # an agent cannot do it for its person
        assert len(await listed(bob)) == 2
        await here.dismiss(here.current)
        await comes_to(there)
        assert await listed(phone) == []
        await coder.retry(stuck.id)
        await (await coder.claim(stuck.id)).block("still no key")
        await comes_to(there, "blocked")
        await coder.request_approval("ls", kind="permission")
        await comes_to(here, "permission", "blocked")
        with pytest.raises(Refused, match="needs_decision"):
            await here.dismiss(here.current)
        await coder.cancel(stuck.id)


async def test_an_agent_can_follow_the_list_of_its_person(squad):
    bob = await squad.member()
    async with following(bob, "notifier") as needs, following(bob) as own, bob.connect("coder") as coder:
        await coder.request_approval("ls", kind="permission")
        await coder.send(bob.name, "Well?")
        await comes_to(needs, "permission", "question")
        await own.dismiss(needs.current[1:])
        await comes_to(needs, "permission")


async def test_alerts_replace_and_clear_each_other_and_a_stranger_raises_none(squad):
    bob, eve = await squad.member(), await squad.member()
    async with bob.connect("watcher") as watcher, eve.connect("x") as stranger:
        for kind, text, about in (
            ("stalled", "1", "a"),
            ("stalled", "2", "a"),
            ("dead", "3", "b"),
            ("cleared", "", "b"),
        ):
            await watcher.alert(kind, text, about=about)
        await stranger.send(bob.name, "4", data={"schema": "squadbus.alert/1", "kind": "cleared", "about": "a"})
    assert [(need.kind, need.text) for need in await listed(bob)] == [("alert", "2"), ("mail", "4")]


async def test_a_flood_buries_no_question_and_is_read_only_once(squad, monkeypatch):
    bob = await squad.member()
    async with bob.connect("coder") as coder, bob.connect("runaway") as runaway:
        await coder.send(bob.name, "Red or blue?")
        await asyncio.gather(*(runaway.send(bob.name, f"Again {n}?") for n in range(1200)))
    first = await listed(bob)
    assert (len(first), first[0].text) == (1 + MOST_OF_A_KIND, "Red or blue?")
    async with bob.connect(presence=False) as person:
        ask, read = person.ask_history, []

        async def counting(action):
            answer = await ask(action)
            read.extend(getattr(answer, "records", ()))
            return answer

        monkeypatch.setattr(person, "ask_history", counting)
        assert await NeedsList(person).load() == first
        assert len(read) == len(first)


async def test_an_alert_that_must_stay_on_the_device_is_listed_there_and_can_be_dismissed(squad):
    bob = await squad.member()
    data = {"id": "p", "state": "dead", "since": time.time(), "progress_at": 0, "cwd": "/hobby", "process": {"pid": 7}}
    async with following(bob) as needs:
        Store(bob.home).post(Announcement("alert", "claude-7", data, shared=False))
        await comes_to(needs, "alert")
        assert "/hobby" in needs.current[0].text and await listed(await squad.member(bob.name)) == []
        await needs.dismiss(needs.current)
    assert await listed(bob) == []


async def test_an_agent_that_waits_keeps_its_id_when_the_hub_restarts(own_squad):
    async with own_squad.alice.connect("coder") as coder:
        coder.report("waiting")
        [before] = await eventually(lambda: listed(own_squad.alice))
        own_squad.process("controller").kill()

        async def said_again():
            return len(await coder.history(kind="presence", text="waiting")) > 1

        await eventually(said_again)
        assert [need.id for need in await listed(own_squad.alice)] == [before.id]


async def test_an_idle_list_asks_the_hub_nothing(own_squad, monkeypatch):
    async with following(own_squad.alice) as needs:
        caller, calls = needs._agent.caller, [time.monotonic()]
        start = caller.start

        def recording(*given, **options):
            calls.append(time.monotonic())
            return start(*given, **options)

        monkeypatch.setattr(caller, "start", recording)
        await eventually(lambda: time.monotonic() - calls[-1] > 2.5)  # longer than any of its timers but the minute's
        assert len(calls) < 20  # a late hint from the hub's start may cause one more look


async def test_the_command_lists_follows_and_dismisses(squad):
    bob = await squad.member()
    assert "Nothing needs you" in bob.run("needs").stderr
    async with bob.connect("coder") as coder:
        sent = await coder.send(bob.name, "Ship it?\n\x1b[2J")
        text = bob.run("needs").stdout
        assert f"{coder.name} has a question" in text and r"\x1b[2J" in text and f"--reply-to {sent.id}" in text
        assert bob.json("needs", "dismiss", "nothing", status=1)[0]["code"] == "unknown_need"
        assert bob.json("needs", "dismiss", sent.id) == [{"dismissed": [sent.id]}]
        command = SQUADBUS, "needs", "--follow", "--json"
        follower = await asyncio.create_subprocess_exec(*command, env=bob.env, stdout=asyncio.subprocess.PIPE)
        try:
            alert = await coder.alert("run_finished", "20 merged")
            line = json.loads(await asyncio.wait_for(follower.stdout.readline(), PATIENCE))
        finally:
            follower.terminate()
            await follower.wait()
        assert (line["id"], line["headline"]) == (alert.id, f"{coder.name} has finished a run")
        assert bob.json("needs", "dismiss", "--all") == [{"dismissed": [alert.id]}]


def test_mail_of_one_millisecond_is_listed_as_it_was_stored():
    mail = [Record(position, id, 1000, "mail", "bob/coder", to="alice") for position, id in enumerate("cab")]
    assert [need.id for need in in_order(map(of_mail, reversed(mail)))] == ["c", "a", "b"]
