"""Gateways that keep running while their hub does not. The outage lasts until a call has given up on the hub."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest
from a2a import types
from a2a.helpers import get_artifact_text
from a2a.utils import errors

from squadbus.adapters.gateway.tokens import Tokens
from tests.adapters.a2a import test_serve as a2a
from tests.adapters.a2a.outsider import outsider
from tests.adapters.gateway import test_mcp_http as mcp
from tests.adapters.gateway.running import bearer, command, new_token
from tests.squad import PATIENCE, eventually, receive, unique, unread

pytestmark = pytest.mark.heavy


@asynccontextmanager
async def hub_down(squad):
    await asyncio.to_thread(squad.down)
    try:
        yield
    finally:
        await asyncio.to_thread(squad.up)


async def status_of(url, token):
    async with httpx.AsyncClient(headers=bearer(token), timeout=PATIENCE, verify=False, trust_env=False) as http:
        return (await http.post(url, json={})).status_code


async def a2a_caller(squad, outage):
    (_, token), (leaver, leaving) = new_token(squad.alice, "a2a"), new_token(squad.alice, "a2a")
    async with (
        squad.alice.connect(unique("worker")) as worker,
        command(squad.alice, "a2a", "serve", worker.name, "--listen", "127.0.0.1:0") as (_, served),
        a2a.client_of(served["url"], token) as client,
        a2a.client_of(served["url"], token, streaming=True) as streamer,
        a2a.client_of(served["url"], leaving),
    ):
        waiting = asyncio.create_task(a2a.send(client, "Before", wait=True))
        claim = await a2a.claim_own(worker)
        events = streamer.subscribe(types.SubscribeToTaskRequest(id=claim.id))
        await anext(events)
        async with outage():
            assert await status_of(served["url"], new_token(squad.alice, "a2a")[1]) == 503
            Tokens(squad.alice.home).revoke(leaver)
            assert await status_of(served["url"], leaving) == 401
            with pytest.raises(errors.InternalError, match="Send the same request again"):
                await a2a.send(client, "During", id="again")
        await claim.complete("After")
        assert get_artifact_text((await waiting).artifacts[0]) == "After"
        assert [event async for event in events][-1].status_update.status.state == types.TaskState.TASK_STATE_COMPLETED
        await a2a.send(client, "During", id="again")
        assert (await client.list_tasks(types.ListTasksRequest())).total_size == 2


async def hosted_agent(squad, outage):
    name, token = new_token(squad.alice, "mcp")
    async with (
        squad.alice.connect(unique("planner")) as planner,
        command(squad.alice, "gateway", "serve", "--listen", "127.0.0.1:0") as (_, served),
        mcp.client_of(served["url"], token) as client,
    ):
        handoff = await planner.offer("Before", to=name, lease=600)
        await mcp.call(client, "claim_work", id=handoff.id)
        await mcp.call(client, "read_mail")
        calls = {"send_mail": {"to": planner.name, "text": "During"}, "finish_work": {"id": handoff.id, "text": "Did"}}
        async with outage():
            assert await status_of(served["url"], new_token(squad.alice, "mcp")[1]) == 503
            tried = calls | {"who": {}, "read_mail": {}}
            said = await asyncio.gather(*(client.call_tool(tool, tried[tool]) for tool in tried))
            for tool, result in zip(tried, said, strict=True):
                assert "hub did not answer" in result.content[0].text, (tool, result.content[0].text)
        for tool, arguments in calls.items():
            await mcp.call(client, tool, **arguments)
        assert (await handoff.outcome(PATIENCE)).result == "Did"
        assert [mail.text for mail in await unread(planner) if not mail.notice] == ["During"]
        await planner.send(name, "After")
        assert "After" in await mcp.call(client, "read_mail", wait=30)


async def attached_agent(squad, outage):
    async with (
        outsider() as remote,
        squad.alice.connect(unique("asker")) as asker,
        squad.alice.connect(unique("planner")) as planner,
        command(squad.alice, "a2a", "attach", remote.url) as (_, attached),
    ):
        await asker.send(attached["name"], "Answer slowly")
        handoff = await planner.offer("Work slowly", to=attached["name"])
        outlasting = await planner.offer("Work slowest", to=attached["name"], lease=15)
        await eventually(lambda: len(remote.heard) == 3)
        async with outage():
            remote.go_on.set()
            await asyncio.sleep(15)  # outlasts the lease, and an agent's usual patience with an answer
        assert (await receive(asker))[0].text == "SLOWLY"
        assert (await handoff.outcome(PATIENCE)).result == "SLOWLY"
        remote.go_on_at_last.set()
        assert ((await outlasting.outcome(PATIENCE)).result, len(remote.heard)) == ("SLOWEST", 3)


async def test_every_gateway_says_that_the_hub_is_down_and_then_carries_on(own_squad):
    users = a2a_caller, hosted_agent, attached_agent
    together = asyncio.Barrier(len(users) + 1)

    @asynccontextmanager
    async def outage():
        await together.wait()  # all are ready
        await together.wait()  # the hub is down
        yield
        await together.wait()  # all have tried
        await together.wait()  # the hub is back

    async with asyncio.TaskGroup() as tasks:
        for user in users:
            tasks.create_task(user(own_squad, outage))
        await together.wait()
        async with hub_down(own_squad):
            await together.wait()
            await together.wait()
        await together.wait()
