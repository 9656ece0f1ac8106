"""An outside agent in the roster."""

import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from starlette.responses import RedirectResponse, Response

from squadbus import Refused, Unreachable
from squadbus.adapters.a2a import outbound_mail, outside
from squadbus.adapters.a2a.attached import Attached, folder_of
from squadbus.adapters.a2a.outbound_tasks import OutboundTask
from squadbus.adapters.a2a.outside import origin_of, reach
from squadbus.adapters.gateway.listener import Listener
from squadbus.base.files import write_json
from squadbus.base.tasks import stop
from tests.adapters.a2a.outsider import outsider
from tests.adapters.gateway.running import command
from tests.squad import PATIENCE, eventually, receive, unique
from tests.vendors.connected import presence


@pytest.fixture
async def rig(squad):
    async with AsyncExitStack() as stack:
        skill, hosting = unique("skill"), await stack.enter_async_context(AsyncExitStack())
        remote = await hosting.enter_async_context(outsider())
        reached = await stack.enter_async_context(reach(remote.url))
        agent = await stack.enter_async_context(squad.alice.connect(unique("outside"), capabilities=[skill]))
        stack.push_async_callback(stop, asyncio.create_task(Attached(agent, reached, 4).run()))
        planner = await stack.enter_async_context(squad.alice.connect(unique("planner")))
        yield SimpleNamespace(
            remote=remote, agent=agent, name=agent.name, skill=skill, planner=planner, hosting=hosting
        )


async def read(agent, attachment):
    return b"".join([chunk async for chunk in agent.read_attachment(attachment)])


async def test_it_does_what_is_offered_to_it_and_nothing_else(rig):
    for_anyone = await rig.planner.offer("Private", batch=unique("batch"))
    file = await rig.planner.attach(b"abc", name="in")
    by_name = await (await rig.planner.offer("Say", "hello", to=rig.name, attachments=[file])).outcome(PATIENCE)
    assert (by_name.state, by_name.result, by_name.result_data) == ("done", "HELLO", {"words": 2})
    assert await read(rig.planner, by_name.result_attachments[0]) == b"cba"
    assert (await (await rig.planner.offer("briefly", capability=rig.skill)).outcome(PATIENCE)).result == "Brief"
    failed = await (await rig.planner.offer("fail", to=rig.name)).outcome(PATIENCE)
    assert (failed.state, failed.result) == ("blocked", "failed: No can do")
    assert rig.remote.heard == ["Say\n\nhello", "briefly", "fail"]
    await rig.planner.cancel(for_anyone.id)


async def test_a_retry_answers_its_question_in_the_same_task(rig):
    blocked = await (await rig.planner.offer("ask", to=rig.name)).outcome(PATIENCE)
    assert (blocked.state, blocked.result) == ("blocked", "input required: Which one?")
    await rig.planner.retry(blocked.id, text="blue")
    assert (await rig.planner.outcome(blocked.id, PATIENCE)).result == "BLUE"
    assert (rig.remote.heard, len(set(rig.remote.contexts))) == (["ask", "blue"], 1)


async def test_cancelling_the_handoff_cancels_its_task(rig):
    handoff = await rig.planner.offer("slowly", to=rig.name)
    await eventually(lambda: rig.remote.heard)
    await rig.planner.cancel(handoff.id)
    await eventually(lambda: rig.remote.cancelled)


async def test_mail_is_answered_and_a_thread_is_one_context(rig):
    question = await rig.planner.ask(rig.name, "ask", timeout=PATIENCE)
    answer = await rig.planner.ask(rig.name, "red", thread=question.thread, timeout=PATIENCE)
    long = await rig.planner.ask(rig.name, "lengthily", timeout=PATIENCE)
    assert (question.text, answer.text, answer.data) == ("input required: Which one?", "RED", {"words": 1})
    assert rig.remote.contexts[0] == rig.remote.contexts[1] != rig.remote.contexts[2]
    assert await read(rig.planner, long.attachments[0]) == b"x" * 600_000


async def test_mail_waits_while_it_is_away(rig):
    await rig.planner.ask(rig.name, "briefly", timeout=PATIENCE)
    await rig.hosting.aclose()
    blocked = await (await rig.planner.offer("Nobody home", to=rig.name)).outcome(PATIENCE)
    assert (blocked.state, "cannot be reached" in blocked.result) == ("blocked", True)
    asking = asyncio.create_task(rig.planner.ask(rig.name, "later", timeout=PATIENCE))
    mailbox = await rig.agent.mailbox()
    await eventually(lambda: any(letter.handed for letter in mailbox.unread))
    async with outsider(address=rig.remote.url.removeprefix("http://")):
        assert (await asking).text == "LATER"


async def test_nothing_goes_out_during_a_pause(rig, squad):
    async with squad.alice.connect(presence=False) as alice:
        await alice.pause(rig.name)
        await eventually(lambda: rig.agent.pauses)
        asking = asyncio.create_task(rig.planner.ask(rig.name, "mail", timeout=PATIENCE))
        handoff = await rig.planner.offer("work", to=rig.name)
        await eventually(lambda: rig.agent._held_up == 2)
        await presence(alice, rig.name, stop="stopped")
        assert rig.remote.heard == []
        await alice.resume(rig.name)
        assert ((await asking).text, (await handoff.outcome(PATIENCE)).result) == ("MAIL", "WORK")


async def test_an_endless_exchange_stops_and_a_person_is_told(rig, squad, monkeypatch):
    monkeypatch.setattr(outbound_mail, "TURNS_PER_HOUR", 2)
    await rig.planner.send(rig.name, "briefly")
    for _ in range(2):
        await (await receive(rig.planner))[0].reply("briefly")
    await eventually(lambda: rig.agent.history(sender=rig.name, text="turns"))
    assert len(rig.remote.heard) == 2


async def test_the_command_resumes_a_task_after_being_killed(squad, tmp_path):
    token = tmp_path / "token.txt"
    token.write_bytes(b"\xef\xbb\xbfsecret\r\n")
    async with outsider() as remote, squad.alice.connect(unique("planner")) as planner:
        attach = "a2a", "attach", remote.url, "--token-file", token
        async with command(squad.alice, *attach) as (_, attached):
            name = attached["name"]
            assert name == "alice/" + remote.name.lower().replace(" ", "-")
            assert (await planner.who(name))[0].capabilities == (), "a card may not choose what work it gets"
            handoff = await planner.offer("slowly", to=name)
            notes = squad.alice.home / "gateway" / "attached" / name.removeprefix("alice/") / "tasks"
            await eventually(lambda: any("running" in path.read_text() for path in notes.glob("*.json")))
        async with command(squad.alice, *attach):
            remote.go_on.set()
            assert (await handoff.outcome(PATIENCE)).result == "SLOWLY"
        assert (remote.heard, remote.authorizations) == (["slowly"], {"Bearer secret"})
        assert (await planner.history(about=handoff.id, kind="handoff"))[-1].on_behalf_of == f"a2a:{remote.url}"


async def test_a_task_that_may_have_begun_is_not_sent_again_unasked(rig, squad):
    async with squad.alice.connect(presence=False) as alice:
        await alice.pause(rig.name)
        await eventually(lambda: rig.agent.pauses)
        handoff = await rig.planner.offer("once", to=rig.name)
        notes = folder_of(rig.agent.home, rig.name.removeprefix("alice/")) / "tasks"
        write_json(notes / f"{handoff.id}.json", OutboundTask(stage="sending"))  # as a crash in mid-request leaves it
        await alice.resume(rig.name)
    blocked = await handoff.outcome(PATIENCE)
    assert (blocked.state, "unknown whether" in blocked.result, rig.remote.heard) == ("blocked", True, [])
    await rig.planner.retry(handoff.id)
    assert (await rig.planner.outcome(handoff.id, PATIENCE)).result == "ONCE"


async def test_a_card_cannot_send_the_gateway_elsewhere():
    async with outsider() as elsewhere, outsider(points_to=elsewhere.url) as remote:
        with pytest.raises(Refused, match=f"--allow {elsewhere.url}"):
            async with reach(remote.url):
                pass
        async with reach(remote.url, allow=[elsewhere.url]) as reached:
            assert reached.card.name == remote.name


async def test_redirects_are_not_followed_and_answers_are_bounded(monkeypatch):
    monkeypatch.setattr(outside, "MAX_ANSWER_BYTES", 10_000)
    async with outsider() as elsewhere:
        redirect = RedirectResponse(f"{elsewhere.url}/.well-known/agent-card.json")
        for answer, error, cause in (
            (redirect, Unreachable, "307"),
            (Response(" " * 10_001), Refused, "too_large"),
            (Response(status_code=401), Refused, "--token-file"),
        ):
            listener = Listener("127.0.0.1:0")
            async with listener.serving(answer):
                with pytest.raises(error, match=cause):
                    async with reach(listener.url):
                        pass


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("http://agent.invalid", "tls_required"),
        ("agent.invalid", "bad_address"),
        ("https://user:password@agent.invalid", "bad_address"),
        ("ftp://agent.invalid", "bad_address"),
        ("https://[", "bad_address"),
    ],
)
def test_bad_addresses(url, code):
    with pytest.raises(Refused, match=code):
        origin_of(url)


async def test_it_takes_a_job_that_is_dispatched_or_transferred_to_it(rig):
    batch = unique("batch")
    dispatched = await rig.planner.offer("Say hello", batch=batch)
    await rig.planner.dispatch(batch, rig.name)
    claim = await rig.planner.claim((await rig.planner.offer("Say goodbye", batch=unique("batch"))).id)
    await claim.transfer(rig.name)
    results = [(await rig.planner.outcome(id, PATIENCE)).result for id in (dispatched.id, claim.id)]
    assert results == ["HELLO", "GOODBYE"]
