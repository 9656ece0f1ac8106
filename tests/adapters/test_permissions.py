"""Permission prompts that are answered from afar."""

import json
from contextlib import closing

import pytest

from squadbus.base.errors import Refused
from tests.adapters.stand_in import Device, StandIn, hears
from tests.squad import SQUADBUS, eventually
from tests.vendors.connected import presence


@pytest.fixture
async def person(device):
    async with device.member.connect() as person:
        yield person


async def pending(person, agent, count=1):
    async def questions():
        found = [one for one in await person.approvals() if (one.asker, one.state) == (agent.address, "pending")]
        return len(found) == count and [found]

    return (await eventually(questions))[0]


async def decision(hook):
    _, output, _ = await hook
    return json.loads(output)["hookSpecificOutput"]["decision"] if output else None


async def test_its_own_person_answers_each_call_and_nobody_else_can(agent, person, squad):
    _, first = await agent.permission("rm -r 'my build'")
    [asked] = await pending(person, agent)
    _, second = await agent.permission("rm -r 'my build'", agent_id="helper")
    [again] = [one for one in await pending(person, agent, 2) if one.id != asked.id]
    assert (asked.kind, asked.deed) == ("permission", "rm -r 'my build'")
    async with squad.alice.connect() as operator:
        with pytest.raises(Refused):
            await operator.approve(asked.id)
    await person.approve(asked.id)
    assert await decision(first) == {"behavior": "allow"}
    assert not second.done()
    await person.deny(again.id, "Not twice")
    assert await decision(second) == {"behavior": "deny", "message": "Your person denied this. Not twice"}
    await presence(person, agent.address, state="working")
    # The answers are no mail for the model.
    assert "Unread" not in await agent.prompt()


async def test_a_yes_for_the_run_covers_only_that_very_command(agent, person):
    _, first = await agent.permission("make test")
    await person.approve((await pending(person, agent))[0].id, lasting=True)
    await first
    assert await decision((await agent.permission("make test"))[1]) == {"behavior": "allow"}
    await agent.permission("make test; make deploy")
    assert [one.deed for one in await pending(person, agent)] == ["make test; make deploy"]


async def test_an_answer_at_the_terminal_withdraws_the_question(agent, person):
    call, hook = await agent.permission("make")
    await pending(person, agent)
    await agent.hook("PostToolUse", **call)
    assert await decision(hook) is None
    await pending(person, agent, 0)


async def test_no_question_is_left_behind_by_a_daemon_that_dies_or_an_agent_that_ends(device, person):
    async def is_asked_anew():
        return (await pending(person, agent))[0].id != before.id

    async with StandIn(device) as agent:
        await agent.permission("make")
        [before] = await pending(person, agent)
        device.daemon().kill()
        await eventually(is_asked_anew)
    await pending(person, agent, 0)


async def test_a_pause_holds_back_a_yes(agent, person):
    _, hook = await agent.permission("make")
    [asked] = await pending(person, agent)
    await person.pause(agent.name)
    await eventually(lambda: agent.record.paused)
    await person.approve(asked.id)
    assert "paused" in await agent.denial()
    assert not hook.done()
    await person.resume(agent.name)
    assert await decision(hook) == {"behavior": "allow"}


async def test_where_waiting_hides_the_dialog_it_waits_only_while_its_person_is_away(squad):
    with closing(Device(await squad.member(), vendor="codex")) as device:
        async with StandIn(device) as agent, device.member.connect() as person:
            call, hook = await agent.permission("make here")
            assert await decision(hook) is None
            assert (await hears(person, "make here")).data["kind"] == "at_prompt"
            await agent.hook("PostToolUse", **call)
            assert (await hears(person, "no longer waits")).data["kind"] == "cleared"

            assert json.loads((await agent.run(SQUADBUS, "away", "--json"))[1])["code"] == "inside_agent"
            assert device.member.json("away") == [{"away": True}]
            _, hook = await agent.permission("make there")
            await pending(person, agent)
            device.member.json("away", "--off")
            assert await decision(hook) is None
            await pending(person, agent, 0)


async def test_a_headless_run_is_not_held_up_for_a_person_who_is_not_expecting_it(device):
    async with StandIn(device, env={"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"}) as agent:
        assert await decision((await agent.permission("make"))[1]) is None
