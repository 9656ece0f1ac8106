"""The tools over HTTP, called by the MCP SDK's own client."""

import re
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from squadbus import Refused
from squadbus.adapters.gateway.listener import Listener
from squadbus.adapters.gateway.mcp_http import NOT_HOSTED, serving_mcp
from squadbus.adapters.gateway.token_agent import TokenAgent
from squadbus.adapters.gateway.tokens import Tokens
from squadbus.adapters.tools.definitions import describe
from squadbus.identity.home import Home
from tests.adapters.gateway.running import bearer, command, new_token
from tests.squad import PATIENCE, eventually, receive, unique


@asynccontextmanager
async def client_of(url, token, **options):
    async with (
        httpx2.AsyncClient(headers=bearer(token), timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


async def call(client, tool, refused=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == refused, result.content[0].text
    return result.content[0].text


@asynccontextmanager
async def hosted(squad, idle_seconds=900, **terms):
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(
            serving_mcp(Home(squad.alice.home), Listener("127.0.0.1:0"), idle_seconds)
        )
        name, token = new_token(squad.alice, "mcp", **terms)
        client = await stack.enter_async_context(client_of(url, token))
        planner = await stack.enter_async_context(squad.alice.connect(unique("planner")))
        yield SimpleNamespace(client=client, name=f"alice/{name}", planner=planner)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_hosted_agent_mails_and_works(squad, mode):
    name, token = new_token(squad.alice, "mcp")
    async with (
        serving_mcp(Home(squad.alice.home), Listener("127.0.0.1:0")) as url,
        client_of(url, token, mode=mode) as client,
        squad.alice.connect(unique("planner")) as planner,
    ):
        tools = (await client.list_tools()).tools
        assert [(tool.name, tool.input_schema) for tool in tools] == [
            (d["name"], d["inputSchema"]) for d in describe(NOT_HOSTED)
        ]
        await call(client, "send_mail", to=planner.name, text="Hello from afar")
        [message] = await receive(planner)
        assert (message.sender, message.letter.on_behalf_of) == (f"alice/{name}", f"mcp:{name}")
        assert (await planner.history(id=message.id))[0].on_behalf_of == f"mcp:{name}"
        await message.reply("Welcome")
        assert "Welcome" in await call(client, "read_mail", wait=20)

        handoff = await planner.offer("Translate", to=name)
        await call(client, "claim_work", id=handoff.id)
        await call(client, "finish_work", id=handoff.id, text="Übersetzt")
        assert (await handoff.outcome(PATIENCE)).result == "Übersetzt"


async def test_it_sees_only_its_own_mail_and_work(squad):
    mine, private, secret = unique("open"), unique("private"), unique("zebra")
    async with hosted(squad, channels=[mine]) as rig:
        planner, client = rig.planner, rig.client
        planner.report(activity=secret)
        sent = await planner.send(planner.name, secret)
        posted = await planner.send(f"#{private}", secret)
        await planner.note("remark", secret)
        handoff = await planner.offer(secret, secret, to=planner.name)
        await planner.send(rig.name, "For the guest")
        await planner.send(f"#{mine}", "For the channel")

        searches = [{}, {"text": secret}, {"id": sent.id}, {"id": posted.id}, {"agent": planner.name}]
        seen = [await call(client, "history", **search) for search in searches]
        seen += [await call(client, tool) for tool in ("who", "status", "read_mail")]
        seen.append(await call(client, "history", channel=mine))
        seen.append(await call(client, "show_work", refused=True, id=handoff.id))
        seen.append(await call(client, "history", refused=True, channel=private))
        seen.append(await call(client, "channels", refused=True, join=private))
        seen.append(await call(client, "manage_offer", refused=True, id=handoff.id, action="cancel"))
        assert [text for text in seen if secret in text] == []
        assert "For the guest" in seen[0]
        assert "For the channel" in seen[8]
        assert mine in await call(client, "channels", join=mine)


async def test_it_checks_work_and_asks_for_approval_but_reserves_nothing(squad):
    async with hosted(squad) as rig, squad.alice.connect(presence=False) as alice:
        handoff = await rig.planner.offer("Check this", to=rig.planner.name, checker=rig.name)
        await (await rig.planner.claim(handoff.id)).complete("Ready")
        assert "Ready" in await call(rig.client, "show_work", id=handoff.id)
        assert "is done" in await call(rig.client, "check_work", id=handoff.id, accept=True)

        await call(rig.client, "request_approval", action="Deploy")
        [asked] = [approval for approval in await alice.approvals() if approval.asker == rig.name]
        await alice.approve(asked.id)
        await call(rig.client, "use_approval", id=asked.id, action="Deploy")
        assert "unknown_tool" in await call(rig.client, "reserve", refused=True, resources=["staging-db"])


async def test_a_tokens_agent_is_refused_whatever_is_not_listed(squad):
    name, _ = new_token(squad.alice, "mcp")
    async with TokenAgent(Home(squad.alice.home), Tokens(squad.alice.home).get(name)) as token_agent:
        with pytest.raises(Refused, match="not_for_guests"):
            await token_agent.pause(name)


async def test_a_pause_stops_work_and_not_mail(squad):
    async with hosted(squad) as rig, squad.alice.connect(presence=False) as alice:
        await alice.pause(rig.name)

        async def has_heard():
            return (await alice.who(rig.name))[0].stop == "unenforceable"

        await eventually(has_heard)
        assert "[paused]" in await call(rig.client, "offer_work", refused=True, title="No", to=rig.planner.name)
        await call(rig.client, "send_mail", to=rig.planner.name, text="I am paused")
        await alice.resume(rig.name)


async def test_the_claims_of_an_agent_that_has_gone_quiet_lapse(squad):
    async with hosted(squad, idle_seconds=0.2) as rig:
        handoff = await rig.planner.offer("Abandoned", to=rig.name, lease=1)
        await call(rig.client, "claim_work", id=handoff.id)
        assert (await handoff.outcome(PATIENCE)).state == "orphaned"
        assert handoff.id in await call(rig.client, "claim_work", id=handoff.id)


async def test_the_commands(squad):
    name = unique("hosted")
    [made] = squad.alice.json("gateway", "token", "add", name, "--for", "mcp", "--days", 1)
    [taken] = squad.alice.json("gateway", "token", "add", "alice", "--for", "mcp", status=1)
    assert taken["code"] == "name_taken"
    async with command(squad.alice, "gateway", "serve", "--listen", "127.0.0.1:0") as (_, served):
        async with client_of(served["url"], made["token"]) as client:
            assert f"You are alice/{name}" in await call(client, "who")
        squad.alice.json("gateway", "token", "revoke", name)
        async with httpx2.AsyncClient(headers=bearer(made["token"]), trust_env=False) as http:
            assert (await http.post(served["url"], json={})).status_code == 401
    assert re.search(rf"{name} +mcp +revoked", squad.alice.run("gateway", "token", "list").stdout)


async def test_it_can_neither_build_on_nor_cancel_work_that_is_not_its_own(squad):
    async with hosted(squad) as rig:
        private = await rig.planner.offer("Private", to=rig.planner.name)
        await (await rig.planner.claim(private.id)).complete("A secret")
        for terms in (
            {"title": "Mine", "after": [private.id]},
            {"batch": "b", "tasks": [{"title": "Mine", "after": [private.id]}]},
        ):
            assert "unknown_handoff" in await call(rig.client, "offer_work", refused=True, **terms)
        review = await rig.planner.offer("Review", batch=unique("b"), closers=["alice"])
        assert "not_for_guests" in await call(rig.client, "manage_offer", refused=True, id=review.id, action="cancel")
