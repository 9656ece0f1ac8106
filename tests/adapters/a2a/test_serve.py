"""The gateway, called by the A2A SDK's own client."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, A2AClientError, ClientConfig, ClientFactory
from a2a.helpers import get_artifact_text, get_data_parts, get_message_text, new_data_part
from a2a.types import TaskState
from a2a.utils import errors
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from jwt import PyJWK

from squadbus.adapters.a2a.cards import Target
from squadbus.adapters.a2a.server import serving_a2a
from squadbus.adapters.a2a.tasks import INLINE_BYTES
from squadbus.adapters.gateway.listener import Listener
from squadbus.adapters.gateway.tokens import Tokens
from squadbus.identity.home import Home
from tests.adapters.gateway.running import bearer, command, new_token
from tests.squad import PATIENCE, eventually, unique, unread

BINDINGS = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")]


def request(text="Work", *parts, id=None, wait=False, **fields):
    message = types.Message(
        message_id=id or unique("m"), role=types.Role.ROLE_USER, parts=[types.Part(text=text), *parts], **fields
    )
    configuration = types.SendMessageConfiguration(return_immediately=not wait)
    return types.SendMessageRequest(message=message, configuration=configuration)


async def send(client, *arguments, **fields):
    [response] = [response async for response in client.send_message(request(*arguments, **fields))]
    return response.task


async def get(client, id, **fields):
    return await client.get_task(types.GetTaskRequest(id=id, **fields))


@asynccontextmanager
async def client_of(url, token, streaming=False, binding=BINDINGS[0]):
    async with httpx.AsyncClient(headers=bearer(token), timeout=3 * PATIENCE, verify=False, trust_env=False) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        [interface] = [
            one for one in card.supported_interfaces if (one.protocol_binding, one.protocol_version) == binding
        ]
        del card.supported_interfaces[:]
        card.supported_interfaces.append(interface)
        config = ClientConfig(httpx_client=http, streaming=streaming, supported_protocol_bindings=[binding[0]])
        yield ClientFactory(config).create(card)


@pytest.fixture
async def rig(squad):
    """A worker, published by name and by capability, and a caller with a token."""
    async with AsyncExitStack() as stack:
        skill = unique("skill")
        worker = await stack.enter_async_context(squad.alice.connect(unique("worker"), capabilities=[skill]))
        targets = [Target("agents", worker.name), Target("capabilities", skill, "Reviews code")]
        urls = await stack.enter_async_context(serving_a2a(Home(squad.alice.home), Listener("127.0.0.1:0"), targets))
        name, token = new_token(squad.alice, "a2a")

        async def connect(url=urls[0], token=token, **options):
            return await stack.enter_async_context(client_of(url, token, **options))

        yield SimpleNamespace(worker=worker, urls=urls, name=name, token=token, connect=connect, client=await connect())


@pytest.mark.parametrize("binding", BINDINGS)
async def test_a_task_is_a_handoff(rig, binding):
    client = await rig.connect(binding=binding)
    sending = asyncio.create_task(send(client, "Add these\nplease", new_data_part({"terms": [1, 2.5]}), wait=True))
    claim = await claim_own(rig.worker)
    assert (claim.title, claim.text, claim.offerer) == ("Add these", "Add these\nplease", f"alice/{rig.name}")
    assert repr(claim.data["messages"][0]["data"]) == "[{'terms': [1, 2.5]}]"
    await claim.complete("3.5", data={"sum": 3.5, "id": 2**60})

    task = await sending
    assert (task.id, task.status.state) == (claim.id, TaskState.TASK_STATE_COMPLETED)
    assert get_artifact_text(task.artifacts[0]) == "3.5"
    assert get_data_parts(task.artifacts[0].parts) == [{"sum": 3.5, "id": str(2**60)}]
    assert await get(client, task.id) == task


async def claim_own(worker):
    """Not an offer to anyone, which another test may have left."""

    async def offered():
        mine = (worker.name, *(await worker.who(worker.name))[0].capabilities)
        return [one.id async for one in worker.handoffs(state="offered") if (one.to or one.capability) in mine]

    return await worker.claim((await eventually(offered))[0])


async def test_a_stream_gives_each_state_and_the_artifacts(rig):
    client = await rig.connect(rig.urls[1], streaming=True)
    events = client.send_message(request(wait=True))
    task = (await anext(events)).task
    assert task.status.state == TaskState.TASK_STATE_SUBMITTED
    again = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
    assert (await anext(again)).task == task

    claim = await rig.worker.claim(task.id)
    assert (await anext(events)).status_update.status.state == TaskState.TASK_STATE_WORKING
    await claim.complete("Done")
    artifact, status = [event async for event in events]
    assert get_artifact_text(artifact.artifact_update.artifact) == "Done"
    assert status.status_update.status.state == TaskState.TASK_STATE_COMPLETED
    assert [event async for event in again][-2:] == [artifact, status]
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(client.subscribe(types.SubscribeToTaskRequest(id=task.id)))


async def test_a_blocked_handoff_asks_for_input(rig):
    task = await send(rig.client, "Deploy é", context_id="ours")
    await (await rig.worker.claim(task.id)).block("Where to?")
    status = (await get(rig.client, task.id)).status
    assert (status.state, get_message_text(status.message)) == (TaskState.TASK_STATE_INPUT_REQUIRED, "Where to?")
    with pytest.raises(errors.InvalidParamsError, match="another context"):
        await send(rig.client, "Staging", task_id=task.id, context_id="other")

    await send(rig.client, "Staging", id="answer", task_id=task.id)
    claim = await rig.worker.claim(task.id)
    assert all(words in claim.text for words in ("Deploy é", "Where to?", "Staging"))
    await claim.block("Sure?")
    retried = await send(rig.client, "Staging", id="answer", task_id=task.id)
    assert retried.status.state == TaskState.TASK_STATE_INPUT_REQUIRED, "the old answer was taken for a new one"

    said = [(message.role == types.Role.ROLE_USER, get_message_text(message)) for message in retried.history]
    assert (retried.context_id, said) == ("ours", [(True, "Deploy é"), (False, "Where to?"), (True, "Staging")])
    assert list((await get(rig.client, task.id, history_length=1)).history) == [retried.history[-1]]
    assert not (await get(rig.client, task.id, history_length=0)).history


async def test_a_lost_worker_leaves_the_choice_to_the_caller(rig, squad):
    bob = await squad.member()
    task = await send(await rig.connect(rig.urls[1]))
    async with bob.connect("worker", capabilities=[rig.urls[1].split("/")[-2]]) as worker:
        await worker.claim(task.id)
    async with squad.alice.connect(presence=False) as alice:
        await alice.revoke(bob.name)
    client = await rig.connect(rig.urls[1])
    status = (await get(client, task.id)).status
    assert (status.state, "lost" in get_message_text(status.message)) == (TaskState.TASK_STATE_INPUT_REQUIRED, True)
    assert (await send(client, "Again", task_id=task.id)).status.state == TaskState.TASK_STATE_SUBMITTED
    with pytest.raises(errors.TaskNotFoundError):
        await get(rig.client, task.id)


async def test_files_go_both_ways(rig, squad):
    task = await send(
        rig.client, "See", types.Part(raw=b"\0in", filename="in.bin"), types.Part(url="https://x.invalid")
    )
    claim = await rig.worker.claim(task.id)
    assert [chunk async for chunk in rig.worker.read_attachment(claim.attachments[0])] == [b"\0in"]
    assert "https://x.invalid" in claim.text
    large = os.urandom(INLINE_BYTES)
    files = [await rig.worker.attach(b"small", name="a.txt"), await rig.worker.attach(large, name="b\r\n.bin")]
    await claim.complete("Two files", attachments=files)

    small, linked = (artifact.parts[0] for artifact in (await get(rig.client, task.id)).artifacts[1:])
    assert (small.raw, small.filename, small.media_type) == (b"small", "a.txt", "text/plain")
    async with httpx.AsyncClient(verify=False, trust_env=False, timeout=PATIENCE) as http:
        assert (await http.get(linked.url, headers=bearer(rig.token))).content == large
        assert (await http.get(linked.url, headers=bearer(new_token(squad.alice, "a2a")[1]))).status_code == 404
        assert (await http.get(linked.url)).status_code == 401


async def test_a_retried_message_starts_no_second_task(rig):
    parts = new_data_part(dict.fromkeys("abcdefgh", 1)), types.Part(raw=b"file", filename="f")
    tasks = await asyncio.gather(*(send(rig.client, "Once", *parts, id="same") for _ in range(5)))
    assert len({task.id for task in tasks}) == 1
    with pytest.raises(errors.InvalidParamsError, match="messageId"):
        await send(rig.client, "Something else", id="same")
    assert (await rig.client.list_tasks(types.ListTasksRequest())).total_size == 1


async def test_cancel(rig):
    task, finished = await send(rig.client), await send(rig.client)
    claim = await rig.worker.claim(task.id)
    for _ in range(2):
        cancelled = await rig.client.cancel_task(types.CancelTaskRequest(id=task.id))
        assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
    await eventually(lambda: claim.loss)
    await (await rig.worker.claim(finished.id)).complete()
    with pytest.raises(errors.TaskNotCancelableError):
        await rig.client.cancel_task(types.CancelTaskRequest(id=finished.id))


async def test_list_pages_and_filters(rig):
    async def listed(**filters):
        page = await rig.client.list_tasks(types.ListTasksRequest(**filters))
        return [task.id for task in page.tasks], page

    ids = [(await send(rig.client, context_id=f"c{number % 2}")).id for number in range(5)]
    assert sorted((await listed())[0]) == sorted(ids)
    await (await rig.worker.claim(ids[0])).complete("First")

    first, page = await listed(page_size=3)
    rest, last = await listed(page_size=3, page_token=page.next_page_token)
    assert (first[0], sorted(first + rest), page.total_size, last.next_page_token) == (ids[0], sorted(ids), 5, "")
    assert not page.tasks[0].artifacts
    assert sorted((await listed(context_id="c1"))[0]) == sorted(ids[1::2])
    assert (await listed(status_timestamp_after=page.tasks[0].status.timestamp))[0] == ids[:1]
    done, page = await listed(status=TaskState.TASK_STATE_COMPLETED, include_artifacts=True)
    assert (done, get_artifact_text(page.tasks[0].artifacts[0])) == (ids[:1], "First")
    for bad in ({"page_size": 101}, {"page_token": "nonsense"}):
        with pytest.raises(errors.InvalidParamsError):
            await listed(**bad)


async def test_a_caller_sees_only_its_own_tasks(rig, squad):
    task = await send(rig.client, id="same")
    other = await rig.connect(token=new_token(squad.alice, "a2a")[1], streaming=True)
    for attempt in (
        get(other, task.id),
        get(other, "acme-999999"),
        get(other, "x" * 300),
        other.cancel_task(types.CancelTaskRequest(id=task.id)),
        anext(other.subscribe(types.SubscribeToTaskRequest(id=task.id))),
        send(other, task_id=task.id),
    ):
        with pytest.raises(errors.TaskNotFoundError, match=r"^Task not found$"):
            await attempt
    assert not (await other.list_tasks(types.ListTasksRequest())).tasks
    assert (await anext(other.send_message(request(id="same")))).task.id != task.id


async def test_history_shows_who_vouched(rig):
    task = await send(rig.client)
    [offer] = await rig.worker.history(about=task.id, kind="handoff")
    assert (offer.sender, offer.on_behalf_of) == (f"alice/{rig.name}", f"a2a:{rig.name}")


async def test_a_paused_caller_can_look_and_cancel_but_not_offer(rig, squad):
    task = await send(rig.client)
    async with squad.alice.connect(presence=False) as alice:
        assert (await alice.pause(rig.name)).scope == f"agent:alice/{rig.name}"
        await eventually(lambda: is_stop_reported(alice, rig.name))
        with pytest.raises(errors.UnsupportedOperationError, match="paused"):
            await send(rig.client)
        await rig.client.cancel_task(types.CancelTaskRequest(id=task.id))
        await alice.resume(rig.name)


async def is_stop_reported(person, name):
    return (await person.who(name))[0].stop == "unenforceable"


async def test_revoking_a_token_ends_its_stream(rig, squad):
    events = (await rig.connect(streaming=True)).send_message(request(wait=True))
    task = (await anext(events)).task
    Tokens(squad.alice.home).revoke(rig.name)
    with pytest.raises(A2AClientError):
        await anext(events)
    with pytest.raises(A2AClientError, match="401"):
        await get(rig.client, task.id)
    renewed = await rig.connect(token=Tokens(squad.alice.home).issue(rig.name, "a2a"))
    assert (await get(renewed, task.id)).id == task.id


async def test_bad_requests_are_refused_with_their_cause(rig):
    with pytest.raises(errors.InvalidParamsError, match="too_large"):
        await send(rig.client, "x" * 600_000)
    with pytest.raises(errors.InvalidParamsError, match="Each part needs"):
        await send(rig.client, "Work", types.Part())
    with pytest.raises(errors.InvalidParamsError):
        await anext(rig.client.send_message(types.SendMessageRequest()))
    push = request()
    push.configuration.task_push_notification_config.url = rig.urls[0]
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await anext(rig.client.send_message(push))
    assert not (await rig.client.list_tasks(types.ListTasksRequest())).tasks


async def test_a_result_nested_as_deep_as_the_bus_allows_is_served(rig):
    task, deep = await send(rig.client), "bottom"
    for _ in range(63):
        deep = {"in": deep}
    await (await rig.worker.claim(task.id)).complete(data=deep)
    assert "bottom" in str(get_data_parts((await get(rig.client, task.id)).artifacts[0].parts))


async def test_tasks_survive_the_gateway_being_killed(squad):
    [made] = squad.alice.json("gateway", "token", "add", unique("partner"), "--for", "a2a")
    async with squad.alice.connect(unique("worker")) as worker:
        serve = "a2a", "serve", worker.name, "--listen", "127.0.0.1:0"
        async with command(squad.alice, *serve) as (_, served), client_of(served["url"], made["token"]) as client:
            task = await send(client, "Outlive it", id="once")
        await (await worker.claim(task.id)).complete("Meanwhile")

        async with command(squad.alice, *serve) as (gateway, served), client_of(served["url"], made["token"]) as client:
            again = await send(client, "Outlive it", id="once", wait=True)
            assert (again.id, again.context_id) == (task.id, task.context_id)
            assert get_artifact_text(again.artifacts[0]) == "Meanwhile"
            assert [one.id for one in (await client.list_tasks(types.ListTasksRequest())).tasks] == [task.id]
            gateway.terminate()
            assert await gateway.wait() == 0


async def test_a_message_to_a_working_task_is_mail_to_its_owner_once(rig):
    task = await send(rig.client)
    claim = await rig.worker.claim(task.id)
    for _ in range(2):
        working = await send(rig.client, "In Danish, please", id="more", task_id=task.id)
    assert working.status.state == TaskState.TASK_STATE_WORKING
    with pytest.raises(errors.InvalidParamsError, match="messageId"):
        await send(rig.client, "In Dutch", id="more", task_id=task.id)
    await claim.block("Formal?")
    late = await send(rig.client, "In Danish, please", id="more", task_id=task.id)
    assert late.status.state == TaskState.TASK_STATE_INPUT_REQUIRED, "a repeat was taken for the answer"
    assert [(mail.text, mail.thread) for mail in await unread(rig.worker) if not mail.notice] == [
        ("In Danish, please", task.id)
    ]


async def test_a_subscription_to_a_task_that_waits_for_input_sees_its_end(rig):
    task = await send(rig.client)
    await (await rig.worker.claim(task.id)).block("Where to?")
    events = (await rig.connect(streaming=True)).subscribe(types.SubscribeToTaskRequest(id=task.id))
    assert (await anext(events)).task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    await send(rig.client, "Staging", task_id=task.id)
    await (await rig.worker.claim(task.id)).complete("Deployed")
    *_, artifact, last = [event async for event in events]
    assert get_artifact_text(artifact.artifact_update.artifact) == "Deployed"
    assert last.status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_a_0_3_stream_of_a_task_that_is_over_at_once_has_a_final_event(rig):
    await (await rig.worker.claim((await send(rig.client, "Quick", id="quick")).id)).complete()
    message = {"kind": "message", "messageId": "quick", "role": "user", "parts": [{"kind": "text", "text": "Quick"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": message}}
    async with httpx.AsyncClient(headers=bearer(rig.token), timeout=PATIENCE, trust_env=False) as http:
        assert '"final":true' in (await http.post(rig.urls[0], json=call)).text.strip().splitlines()[-1]


async def test_a_card_is_signed_with_its_agents_key_and_may_be_cached(rig):
    async with httpx.AsyncClient(headers=bearer(rig.token), trust_env=False) as http:
        card = await A2ACardResolver(http, rig.urls[0]).get_agent_card()
        assert (await http.get(rig.urls[0] + ".well-known/agent-card.json")).headers[
            "cache-control"
        ] == "private, max-age=300"
    key = PyJWK({"kty": "OKP", "crv": "Ed25519", "x": rig.worker.session.credential.key.public})
    verify = create_signature_verifier(lambda *_: key, ["EdDSA"])
    verify(card)
    card.description = "Something else"
    with pytest.raises(InvalidSignaturesError):
        verify(card)


async def test_a_url_without_its_slash_never_gives_another_agents_card(squad):
    targets = [Target("capabilities", name) for name in ("review", "translate")]
    async with (
        serving_a2a(Home(squad.alice.home), Listener("127.0.0.1:0"), targets) as urls,
        httpx.AsyncClient(headers=bearer(new_token(squad.alice, "a2a")[1]), trust_env=False) as http,
    ):
        answer = await http.get(httpx.URL(urls[1].rstrip("/")).join(".well-known/agent-card.json"))
    assert answer.status_code == 404 and "slash" in answer.text
