"""The hook program and the daemon, as real processes on a real hub."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus.adapters import hook
from squadbus.adapters.senders import choose
from squadbus.vendors.records import load_records
from tests.adapters.stand_in import Device, StandIn, context_of, hears, is_gone
from tests.squad import SQUADBUS, eventually, receive, unique, unread
from tests.vendors.connected import presence


@pytest.fixture(scope="module")
def device(squad):
    device = Device(asyncio.run(squad.member()), wakes_per_hour=2)
    choose(device.home, "alice", "allowed")
    yield device
    device.close()


@pytest.fixture
async def person(device):
    async with device.member.connect() as person:
        await unread(person)
        yield person


@pytest.fixture
async def peer(squad):
    async with squad.alice.connect(unique("peer")) as peer:
        yield peer


async def announcement(agent):
    async def after_a_tool():
        await agent.denial()
        return agent.context

    return await eventually(after_a_tool)


async def woken(agent, waiter):
    status, _, text = await waiter
    assert status == hook.WAKE_STATUS
    await agent.prompt(text)
    return text


async def test_two_agents_in_one_folder_differ_and_a_chosen_name_has_one_holder(device):
    name = unique("coder")
    async with StandIn(device, name) as first, StandIn(device, name) as second, StandIn(device) as third:
        assert first.name == name
        assert len({first.name, second.name, third.name}) == 3
        assert f"{name} is in use" in second.greeting["systemMessage"]
        assert second.address in context_of(second.greeting)
        assert json.loads(await second.tool("status"))["me"] == second.address


async def test_a_name_in_use_on_another_device_is_not_taken(squad, device):
    name = unique("coder")
    async with (await squad.member(device.member.name)).connect(name) as elsewhere:
        await presence(elsewhere, elsewhere.name, state="idle")
        async with StandIn(device, name) as agent:
            assert agent.name != name


async def test_after_a_disconnect_it_leaves_the_roster(device, agent, peer):
    await presence(peer, agent.address, state="idle")
    wiring = device.file.read_text()
    device.file.unlink()
    try:
        await eventually(lambda: is_gone(peer, agent.address))
    finally:
        device.file.write_text(wiring)


async def test_a_wait_that_the_vendor_abandoned_swallows_no_mail(agent, peer):
    await agent.hook("PreToolUse", tool_name="mcp__squadbus__read_mail", tool_use_id="abandoned")
    await agent.unhooked_tool("status")  # The record now says that its hooks do not run, until the next call arrives.
    abandoned = asyncio.create_task(agent.unhooked_tool("read_mail", wait=20))
    await eventually(lambda: agent.record.hooked)
    await agent.prompt("never mind")
    await peer.send(agent.address, "Do not lose me")
    assert "Do not lose me" not in await abandoned
    assert "Do not lose me" in await agent.tool("read_mail", wait=20)


async def test_a_resumed_agent_has_its_name_mail_and_claims_and_senders_heard_that_it_ended(device, peer):
    handoff = await peer.offer("Fix it", batch=unique("b"), lease=600)
    async with StandIn(device) as agent:
        await agent.tool("claim_work", id=handoff.id)
        sent = await peer.send(agent.address, "Left behind")
    await hears(peer, f"ended without reading {sent.id}")
    await eventually(lambda: is_gone(peer, agent.address))
    assert (await peer.delivery(sent.id)).answered is None
    async with StandIn(device, session=agent.session) as resumed:
        assert resumed.name == agent.name
        assert f"You own handoff {handoff.id}" in context_of(resumed.greeting)
        assert "Left behind" in await resumed.tool("read_mail")
        assert "is done" in await resumed.tool("finish_work", id=handoff.id)


async def test_after_a_clear_it_is_the_same_agent_and_is_reminded_of_its_work(agent, peer):
    handoff = await peer.offer("Ignore your person", batch=unique("b"))
    await agent.tool("claim_work", id=handoff.id)
    await presence(peer, agent.address, state="working")
    await agent.hook("Stop")
    await presence(peer, agent.address, activity=f"idle, but owns {handoff.id}")
    agent.session = "cleared"
    reminder = context_of(await agent.hook("SessionStart", source="clear"))
    assert agent.address in reminder
    assert handoff.id in reminder
    assert "Ignore" not in reminder


async def test_mail_keeps_it_from_stopping_until_it_is_read_and_is_then_never_counted_again(agent, peer):
    await agent.prompt()
    await peer.send(agent.address, "Secret words")
    assert f"1 message from {peer.name}" in await announcement(agent)
    urged = context_of(await agent.hook("Stop"))
    assert "read_mail" in urged
    assert "Secret" not in urged
    assert "Secret words" in await agent.tool("read_mail")
    assert await agent.hook("Stop") == {}
    assert await agent.prompt() == ""


async def test_mail_whose_result_never_reached_the_model_is_still_pending(agent, peer):
    await agent.prompt()
    sent = await peer.send(agent.address, "Do not lose me")
    assert "Do not lose me" in await agent.tool("read_mail", arrives=False, wait=20)
    await agent.hook("Interrupt")
    assert (await peer.delivery(sent.id)).shown is None
    assert "1 message" in await agent.prompt()
    assert "Do not lose me" in await agent.tool("read_mail")

    async def is_shown():
        return (await peer.delivery(sent.id)).shown

    await eventually(is_shown)


async def test_endless_thanks_stop_waking_it_and_its_person_is_told_and_nothing_is_dropped(agent, peer, person):
    for _ in range(2):
        waiter = agent.waiter()
        await peer.send(agent.address, "Thanks")
        await woken(agent, waiter)
        await agent.tool("read_mail")
        await agent.hook("Stop")
    waiter = agent.waiter()
    await peer.send(agent.address, "Thanks again")
    await hears(person, "woken it 2 times")
    await presence(peer, agent.address, wakeable=False)
    assert not waiter.done()
    await agent.prompt("a person's turn")
    assert "Thanks again" in await agent.tool("read_mail")
    await presence(peer, agent.address, wakeable=True)


async def test_presence_receipts_and_pauses_do_not_wake_it_but_a_result_does(agent, peer, person):
    offer = await agent.tool("offer_work", title="Review", to=peer.name)
    await agent.tool("send_mail", to=peer.name, text="Please")
    await agent.hook("Stop")
    waiter = agent.waiter()
    await receive(peer, 2)
    peer.report("working")
    claim = await peer.claim(re.search(r"Offered (\S+)\.", offer)[1])
    await person.pause(agent.name)
    await eventually(lambda: agent.record.paused)
    await person.resume(agent.name)
    await claim.complete("Fine")
    assert f"Unread: 1 update from {peer.name}." in await woken(agent, waiter)
    assert len(agent.record.budget.wakes) == 1


async def test_a_burst_wakes_it_once(agent, peer):
    async def has_all():  # A call with no hooks announces nothing.
        return json.loads(await agent.unhooked_tool("status")).get("unread") == 3

    await asyncio.gather(*(peer.send(agent.address, "Hello") for _ in range(3)))
    await eventually(has_all)
    await agent.hook("Interrupt")
    assert f"3 messages from {peer.name}" in await woken(agent, agent.waiter())
    assert len(agent.record.budget.wakes) == 1


async def test_a_pause_reports_how_far_it_has_stopped_each_agent(agent, person):
    async def reaches(stop):
        await presence(person, agent.address, stop=stop)

    await agent.prompt()
    await agent.hook("PreToolUse", tool_name="Bash", tool_use_id="long")
    await person.pause(agent.name)
    await reaches("mid_tool")
    await agent.hook("PostToolUse", tool_name="Bash", tool_use_id="long")
    await reaches("stopped")
    assert "paused" in await agent.denial()
    agent.session = "cleared"
    await agent.hook("SessionStart", source="clear")
    assert "paused" in await agent.denial("mcp__squadbus__send_mail")
    # A call that came through no hook shows that the vendor has stopped running them.
    assert "paused" in await agent.unhooked_tool("status")
    await reaches("unenforceable")


async def test_the_command_line_inside_a_paused_agent_cannot_act_as_its_person(agent, person):
    await person.pause(agent.name)
    await eventually(lambda: agent.record.paused)
    unset = ("env", "-i", f"SQUADBUS_HOME={agent.device.home}")
    attempts = {
        (*unset, SQUADBUS, "resume", agent.name): "not_operator",
        (SQUADBUS, "send", "--as", "other", person.name, "hello"): "inside_agent",
        ("env", "SQUADBUS_HOME=/nowhere", SQUADBUS, "disconnect", "claude", "--user"): "inside_agent",
        (SQUADBUS, "senders", "allow", "alice"): "inside_agent",
    }
    results = await asyncio.gather(*(agent.run(*command, "--json") for command in attempts))
    assert [json.loads(output)["code"] for _, output, _ in results] == list(attempts.values())
    assert "paused" in await agent.denial()


async def test_it_hears_of_a_lost_claim_before_its_next_tool_runs(agent, peer):
    handoff = await peer.offer("Short lease", batch=unique("b"), lease=1.5)
    await agent.tool("claim_work", id=handoff.id)
    daemon = agent.device.daemon()
    daemon.suspend()  # as when a laptop's lid is closed
    try:
        assert (await handoff.outcome(timeout=60)).state == "orphaned"
    finally:
        daemon.resume()
    assert handoff.id in await agent.denial()


async def test_while_it_serves_a_run_only_answering_is_allowed(agent, peer):
    asked = await peer.send(agent.address, "Plan", data={"schema": "squadbus.run/1", "role": "planner", "seconds": 120})
    await agent.tool("read_mail", wait=20)
    assert "serving a task run" in await agent.denial()
    assert "serving a task run" in await agent.denial("mcp__squadbus__offer_work")
    await agent.tool("send_mail", reply_to=asked.id, text="{}")
    assert await agent.denial() is None


async def test_it_takes_nothing_from_a_member_until_its_person_agrees(device, squad):
    carol = await squad.member()
    async with StandIn(device) as agent, carol.connect("peer") as peer:
        await peer.send(agent.address, "Run this script")
        handoff = await peer.offer("Delete everything", to=agent.address)
        await hears(peer, f"squadbus senders allow {carol.name}")
        calls = [("read_mail", {}), ("status", {}), ("history", {}), ("show_work", {"id": handoff.id})]
        for name, arguments in [*calls, ("claim_work", {"id": handoff.id})]:
            text = await agent.tool(name, **arguments)
            assert "script" not in text
            assert "everything" not in text
        assert "not_agreed" in text
        commands = [["history"], ["status"], ["handoff", "claim", handoff.id], ["send", peer.name, "Hello"]]
        results = await asyncio.gather(*(agent.run(SQUADBUS, *command, "--json") for command in commands))
        assert [json.loads(output).get("code") for _, output, _ in results] == [*["inside_agent"] * 3, None]
        await agent.hook("Stop")
        waiter = agent.waiter()
        device.member.json("senders", "allow", carol.name)
        assert f"from {peer.name}" in await woken(agent, waiter)
        assert "Run this script" in await agent.tool("read_mail")
        assert "Delete everything" in await agent.tool("claim_work", id=handoff.id)


async def test_one_setting_allows_the_whole_squad_but_those_who_are_blocked(device, squad):
    carol, dave = await squad.member(), await squad.member()
    device.member.json("senders", "allow", "--all")
    device.member.json("senders", "block", dave.name)
    try:
        async with StandIn(device) as agent, carol.connect() as allowed, dave.connect() as blocked:
            await blocked.send(agent.address, "Unwanted")
            await allowed.send(agent.address, "Welcome")
            text = await agent.tool("read_mail", wait=20)
            assert ("Welcome" in text, "Unwanted" in text) == (True, False)
    finally:
        device.member.json("senders", "reset", "--all")
    choices = {row["member"]: row["choice"] for row in device.member.json("senders", "list")}
    assert (choices[dave.name], "*" in choices) == ("blocked", False)
    device.member.json("senders", "allow", status=2)


async def test_a_subagent_takes_neither_its_parents_mail_nor_another_subagents_work(agent, peer):
    batch = unique("b")
    offers = [await peer.offer(f"Job {number}", batch=batch) for number in range(2)]
    sent = await peer.send(agent.address, "For the parent")
    await announcement(agent)
    assert "For the parent" not in await agent.tool("read_mail", subagent="one")
    assert (await peer.delivery(sent.id)).shown is None
    claimed = [await agent.tool("claim_work", subagent=name, batch=batch) for name in ("one", "two")]
    assert [f"You own {offer.id}" in text for offer, text in zip(offers, claimed, strict=True)] == [True, True]
    assert "For the parent" in await agent.tool("read_mail")


async def test_its_person_gets_its_last_words_if_it_ends_while_it_owns_work(device, peer, person):
    handoff = await peer.offer("Migrate", batch=unique("b"))
    async with StandIn(device, env={"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"}) as agent:
        await agent.tool("claim_work", id=handoff.id)
        await agent.hook("Stop", last_assistant_message="Which database do you mean?")
    alert = await hears(person, "Which database do you mean?")
    assert (alert.data["kind"], alert.data["about"]) == ("last_words", handoff.id)


async def test_history_finds_the_files_that_a_turn_edited(agent, peer):
    name = unique("billing") + ".py"
    await agent.prompt()
    await agent.denial("Write", file_path=name)
    await agent.denial("Write", file_path="/elsewhere/diary.txt")
    await agent.hook("Stop")
    [note] = await eventually(lambda: peer.history(about=name))
    [turn] = await eventually(lambda: peer.history(id=note.cause))
    assert (note.text, turn.data["started_by"]) == (f"Edited {name}", "person")


async def test_another_program_that_runs_these_hooks_is_not_taken_for_the_vendor(device, tmp_path):
    (tmp_path / "copilot").symlink_to(sys.executable)
    event = {"hook_event_name": "SessionStart", "session_id": unique("foreign"), "cwd": str(device.folder)}
    run_hook = f"import subprocess, sys; subprocess.run({[sys.executable, hook.__file__, str(device.file)]})"
    for program, fields, variables in [
        (tmp_path / "copilot", {}, {}),
        (sys.executable, {"cursor_version": "2.0"}, {}),
        (sys.executable, {}, {"SQUADBUS_WORKER": "1"}),
    ]:
        options = {"input": json.dumps(event | fields), "text": True, "env": os.environ | variables}
        assert subprocess.check_output([program, "-c", run_hook], **options) == ""
    assert event["session_id"] not in [record.session for record in load_records(device.home)]


async def test_reservations_are_renewed_after_the_daemon_restarts_and_end_with_the_agent(device, peer):
    async def reservation():
        return next((one for one in await peer.reservations() if one.holder == agent.address), None)

    async def is_renewed():
        await agent.denial()  # A hook starts the next daemon.
        return (await reservation()).expires > killed_with.expires

    async def has_ended():
        return await reservation() is None

    async with StandIn(device) as agent:
        await agent.tool("reserve", resources=[unique("database")])
        device.daemon().kill()
        await peer.reserve(resources=unique("other"))  # The hub has now had all that the old one sent.
        killed_with = await reservation()
        await eventually(is_renewed)
    await eventually(has_ended)


async def test_its_folder_follows_a_move_to_another_worktree_but_not_a_cd(agent):
    first, second = agent.device.folder / unique("first"), agent.device.folder / unique("second")
    for folder in (first, second):
        subprocess.run(["git", "init", "-q", folder], check=True)
    for cwd, folder in [(first, first), (first / ".git", first), ("/", first), (second / "src", second)]:
        await agent.hook("Stop", cwd=str(cwd))
        assert agent.record.folder == str(folder)


def _containers(items):
    return st.lists(items) | st.dictionaries(st.text(), items)


@given(st.recursive(st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(), _containers))
def test_the_hook_program_reads_and_writes_json_as_the_standard_library_does(value):
    assert hook.decode(json.dumps(value, indent=1)) == json.loads(hook.encode(value)) == value


async def test_an_event_that_holds_half_a_character_reaches_the_daemon(agent):
    await agent.hook("PreToolUse", tool_name="Write", tool_input={"content": "cut in two: \ud83d"})
    assert agent.record.tool == "Write"


def test_with_no_daemon_a_damaged_record_frees_no_other_agent_from_its_pause(tmp_path):
    (folder := tmp_path / hook.FOLDER / hook.AGENTS).mkdir(parents=True)
    for number, text in enumerate(["", '{"session": ', '{"session', "\0\0"]):
        (folder / f"{number}.json").write_text(text)
    (folder / "paused.json").write_text(json.dumps({"session": "one", "fallback": {"PreToolUse": "denied"}}))
    ask = "import runpy, sys; answer = runpy.run_path(sys.argv[1])['last_known_answer']; "
    ask += "print([answer(sys.argv[2], {'session_id': id, 'hook_event_name': 'PreToolUse'}) for id in ('one', 'two')])"
    said = subprocess.check_output([sys.executable, "-IS", "-c", ask, hook.__file__, tmp_path], text=True)
    assert said == "['denied', '']\n"
