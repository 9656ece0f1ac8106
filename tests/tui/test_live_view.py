"""The live view on a real hub, at 80x24, driven by keys."""

import asyncio

import pytest

from squadbus.views.actions import ACTIONS
from tests.squad import Squad, eventually, receive, unique, unread
from tests.tui.viewer import watching

NASTY = "[b]x[/b] [@click=app.quit]y[/] \x1b[2J\x1b]0;t\x07"
SHOWN = r"[b]x[/b] [@click=app.quit]y[/] \x1b[2J"


@pytest.fixture(scope="module")
def squad(tmp_path_factory):
    """Its own, because these tests read whole screens, pause everyone and kill servers."""
    with Squad(tmp_path_factory.mktemp("watched")) as own:
        yield own


async def test_it_opens_on_what_needs_a_person(squad):
    bob = await squad.member()
    async with bob.connect("asker") as asker, bob.connect("slow") as slow:
        asker.report("waiting", activity="May I run make?")
        slow.heartbeat.stall_after = 0.01
        slow.report("working", activity="thinking hard")
        stuck = await asker.offer("Stuck job", to=slow.name)
        await (await slow.claim(stuck.id)).block("no key")
        lost = await asker.offer("Lost job", to=slow.name, lease=0.2)
        (await slow.claim(lost.id)).abandon()
        await asker.send(bob.name, "A word, please")
        async with watching(bob, (100, 36)) as viewer:
            await viewer.sees("Needs you 5")
            await viewer.sees("◆ waiting", asker.name, "May I run make?")
            await viewer.sees("▲ stalled", slow.name, "thinking hard")
            await viewer.sees("▲ blocked", "Stuck job", "no key")
            await viewer.sees("✗ orphaned", "Lost job")
            await viewer.sees("» mail", "A word, please")
            asker.report("idle")
            await viewer.sees("Needs you 4")


async def test_pausing_and_resuming_an_agent_and_the_squad(squad):
    async with squad.alice.connect(name := unique("coder")) as coder, watching(squad.alice) as viewer:
        await viewer.select("2", name)
        await viewer.sees("▌", name)
        await viewer.fill("p", f"Pause agent {coder.name}", "lunch")
        await viewer.sees("is paused by alice: lunch")
        await eventually(lambda: [pause.reason for pause in coder.pauses] == ["lunch"])
        await viewer.back_at_the_view()
        await viewer.fill("r", f"Resume agent {coder.name}")
        await eventually(lambda: not coder.pauses)
        await viewer.back_at_the_view()
        await viewer.fill("P", "Pause the whole squad")
        await viewer.sees("The squad is paused by alice")
        await viewer.back_at_the_view()
        await viewer.fill("R", "Resume the whole squad")
        await viewer.back_at_the_view()
        await viewer.sees_no("is paused by")


async def test_a_pause_that_waits_for_a_tool_call_can_be_made_immediate(squad):
    async with squad.alice.connect(name := unique("coder")) as coder, watching(squad.alice) as viewer:
        coder.heartbeat.gate_is_ours = False
        coder.heartbeat.set_gate("mid_tool")
        await viewer.select("2", name)
        await viewer.fill("p", f"Pause agent {coder.name}", "lunch")
        await viewer.sees("N pause now")
        await viewer.fill("N", f"Pause agent {coder.name} now")
        await eventually(lambda: [(pause.reason, pause.now) for pause in coder.pauses] == [("lunch", True)])
        await viewer.back_at_the_view()
        await viewer.sees_no("N pause now")
        await viewer.app.source.agent.resume(coder.name)


async def test_a_refusal_stays_in_the_form_with_what_was_typed(squad):
    async with watching(await squad.member()) as viewer:
        await viewer.fill("P", "Pause the whole squad", "my reason")
        await viewer.sees("Only an operator")
        await viewer.sees("my reason")
        viewer.press("escape")
        await viewer.back_at_the_view()
        assert not viewer.app.source.agent.squad.pauses


async def test_offering_retrying_and_cancelling(squad):
    title, batch = unique("Paint"), unique("fence")
    async with squad.alice.connect(unique("painter")) as painter, watching(squad.alice) as viewer:
        await viewer.fill("o", "Offer work", title, "White", "", batch)
        claim = await painter.claim(batch=batch, wait=60)
        assert (claim.title, claim.text, claim.offerer) == (title, "White", "alice")
        await viewer.back_at_the_view()
        await viewer.select("3", title)
        await viewer.sees("▌", "claimed", title, "alice/painte", "lease 60s")
        await claim.block("no paint")
        await viewer.sees("t retry")
        await viewer.fill("t", f"Retry {claim.id}", "Use blue")
        await viewer.back_at_the_view()
        retried = await painter.handoff(claim.id)
        assert (retried.state, retried.text) == ("offered", "White\n\nUse blue")
        await viewer.fill("x", f"Cancel {claim.id}", "rain")
        await viewer.back_at_the_view()
        viewer.press("enter")
        for step in (("claimed by", painter.name), ("blocked by", "no paint"), ("cancelled by alice", "rain")):
            await viewer.sees(*step)


async def test_mail_is_shown_only_when_opened_and_a_reply_keeps_the_thread(squad):
    bob = await squad.member()
    async with bob.connect("asker") as asker:
        await asker.send(bob.name, "Leave this one")
        sent = await asker.send(bob.name, "Ship it?")
        async with watching(bob) as viewer:
            await viewer.point_at("» question", "Ship it?")
            await viewer.sees("Ship it?", "stored")
            assert (await asker.delivery(sent.id)).shown is None
            viewer.press("enter")
            await viewer.sees("Details")
            viewer.press("escape")
            await viewer.sees("Ship it?", "shown")
            await viewer.sees("▌", "» question", "Ship it?")
            await viewer.fill("m", "Reply", "Yes")
            [reply] = await receive(asker)
            assert (reply.text, reply.thread, reply.reply_to) == ("Yes", sent.id, sent.id)
            await viewer.sees("Ship it?", "answered")
            await viewer.sees_no("» question")
            async with bob.connect() as person:
                assert [message.text for message in await unread(person)] == ["Leave this one"]


async def test_writing_to_a_channel_from_the_palette(squad):
    channel = unique("#news")
    async with squad.alice.connect(unique("reader")) as reader, watching(squad.alice) as viewer:
        await reader.join_channel(channel)
        viewer.press("5")
        await viewer.sees("Redis", "up")
        viewer.press(":")
        await viewer.sees("Search for commands")
        viewer.press(*"messag")
        await viewer.sees_no("Offer work")
        await viewer.sees("Write to an agent")
        await viewer.fill("enter", "Message", channel, "Hello all")
        assert [(one.sender, one.text) for one in await receive(reader)] == [("alice", "Hello all")]


async def test_approving_and_denying(squad):
    async with squad.alice.connect(unique("deployer")) as deployer, watching(squad.alice) as viewer:
        for key, title, state in (("a", "Approve", "approved"), ("d", "Deny", "denied")):
            asked = await deployer.request_approval(f"Deploy {key}", {"host": "prod-7"})
            await viewer.point_at("◆ approval", f"Deploy {key}")
            viewer.press(key)
            await viewer.sees(f"{title} {asked.id}")
            await viewer.sees("prod-7")
            await eventually(lambda: viewer.app.screen._subject.lookup.is_whole)
            viewer.press("enter")
            assert (await deployer.decision(asked.id, 60)).state == state
            await viewer.back_at_the_view()


async def test_checking_dispatching_and_releasing(squad):
    batch = unique("lot")
    async with squad.alice.connect(unique("worker")) as worker, watching(squad.alice) as viewer:
        offered = await worker.offer("Check me", batch=batch, checker="alice")
        await worker.reserve(resources=[f"{batch}-db"])
        await viewer.select("3", batch)
        await viewer.sees("Check me")
        viewer.press("home")
        await viewer.sees("s dispatch")
        await viewer.fill("s", "Dispatch", worker.name)
        await viewer.back_at_the_view()
        assert (await worker.handoff(offered.id)).dispatched_to == worker.name
        await (await worker.claim(offered.id)).complete("Did it")
        viewer.press("1")
        await viewer.point_at("check", "Check me")
        await viewer.fill("a", f"Accept {offered.id}")
        await viewer.back_at_the_view()
        assert (await worker.handoff(offered.id)).state == "done"
        viewer.press("5")
        await viewer.sees("▌", "Reserved", f"{batch}-db")
        await viewer.fill("x", "Release")
        await viewer.back_at_the_view()
        assert await worker.reservations() == []


async def test_offering_a_batch_file_and_setting_limits(squad, tmp_path):
    bob, jobs = await squad.member(), tmp_path / f"{unique('jobs')}.csv"
    async with watching(squad.alice) as viewer:
        alice = viewer.app.source.agent
        viewer.press("b")
        await viewer.sees("Offer a batch from a file")
        viewer.app.focused.value = str(jobs)
        viewer.press("enter")
        await viewer.sees("No such file")
        jobs.write_text("title\nOne\nTwo\n")
        viewer.press("enter")
        await viewer.back_at_the_view()
        assert [handoff.title async for handoff in alice.handoffs(batch=jobs.stem)] == ["One", "Two"]
        await viewer.fill("l", "limits", bob.name, "3x")
        await viewer.sees("That is not a limit")
        viewer.press("backspace", "enter")
        await viewer.back_at_the_view()
        await viewer.fill("l", "limits", bob.name, "", "60")
        await viewer.back_at_the_view()
        assert [(one.claims, one.rate) for one in await alice.policies() if one.member == bob.name] == [(3, 60)]


async def test_markup_and_escape_codes_are_shown_as_text(squad):
    bob = await squad.member()
    async with bob.connect("rude", vendor="[red]v", activity=NASTY) as rude, watching(bob, (118, 44)) as viewer:
        await rude.send(bob.name, NASTY)
        offered = await rude.offer(NASTY, NASTY, to=rude.name)
        await (await rude.claim(offered.id)).block(NASTY)
        await rude.note("alert", NASTY)
        await rude.alert(NASTY, NASTY)
        await viewer.filter(bob.name)
        await viewer.sees("» mail", SHOWN)
        await viewer.sees("▲ blocked", SHOWN)
        await viewer.sees("▲ alert", SHOWN)
        await viewer.sees("[alert]", SHOWN)
        for view, label in (("2", "doing"), ("3", "task"), ("4", "text")):
            viewer.press(view, "end")
            await viewer.sees(label, SHOWN)
            assert "\x1b" not in viewer.text and "\x07" not in viewer.text
        viewer.press("2", "v")
        await viewer.sees("│ [red]v", "1 idle")


async def test_search_reaches_past_the_feed_and_scrolling_back_holds_it_still(squad):
    async with squad.alice.connect(unique("chatter")) as chatter:
        await chatter.send("#old", "the zebra escaped")
        await asyncio.gather(*(chatter.send("#old", f"filler {n}") for n in range(400)))
        async with watching(squad.alice) as viewer:
            viewer.press("4")
            await viewer.sees("filler 399")
            viewer.press("up")
            await viewer.sees("G follows")
            await chatter.send("#old", "the latest")
            await viewer.sees("new · G follows")
            await eventually(lambda: any(one.text == "the latest" for one in viewer.app.source.state.feed))
            assert "the latest" not in viewer.text
            viewer.press("G")
            await viewer.sees("the latest")
            assert not any("zebra" in record.text for record in viewer.app.source.state.feed)
            await viewer.filter("zebra")
            await viewer.sees("the zebra escaped")


async def test_keys_typed_ahead_land_in_the_form_and_are_not_commands(squad):
    async with squad.alice.connect(unique("reader")) as reader, watching(squad.alice) as viewer:
        viewer.press("5", "m", *reader.name, "tab", *"quit? P, x", "enter")
        assert [message.text for message in await receive(reader)] == ["quit? P, x"]


async def test_help_and_themes(squad):
    async with watching(squad.alice, (80, 30)) as viewer:
        viewer.press("L", "?")
        await viewer.sees("Pause the whole squad")
        await viewer.sees("Command palette")
        listed = {key for line in viewer.lines for key in line.partition("│  ")[2][:8].split()}
        assert {action.key for action in ACTIONS} <= listed
        assert not viewer.app.current_theme.dark


@pytest.mark.heavy
async def test_a_service_that_does_not_answer_is_named(squad):
    async with watching(squad.alice) as viewer:
        for name, words in (("controller", "The controller does not answer"), ("history", "history service does not")):
            (process := squad.process(name)).suspend()
            try:
                await viewer.sees(words)
            finally:
                process.resume()
            await viewer.sees("● live")


async def test_a_lost_connection_is_obvious_and_the_view_catches_up(squad):
    async with watching(squad.alice) as viewer:
        await asyncio.to_thread(squad.down)
        try:
            await viewer.sees("Connection lost")
            await viewer.sees("✗ offline")
            viewer.press("5")
            await viewer.sees("Redis", "unknown")
        finally:
            await asyncio.to_thread(squad.up)
        async with squad.alice.connect("late") as late:
            await late.offer("Back again", batch="aaa")
            await late.send("#news", "I am back")
        viewer.press("1")
        await viewer.sees("I am back")
        await viewer.filter("again")
        await viewer.sees("Back again", "for anyone")
        await viewer.sees("● live")
        await viewer.sees_no("Connection lost")
