"""Getting a token by OAuth, with the MCP SDK's own client."""

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from squadbus.adapters.gateway import tokens
from tests.adapters.gateway.running import bearer, command, new_token
from tests.squad import PATIENCE, unique

VERIFIER, CHALLENGE = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk", "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"


@pytest.fixture
async def http(squad):
    async with (
        command(squad.alice, "gateway", "serve", "--listen", "127.0.0.1:0") as (_, served),
        httpx2.AsyncClient(base_url=served["url"].removesuffix("/mcp"), timeout=PATIENCE, trust_env=False) as client,
    ):
        yield client


async def register(http, **metadata):
    given = {"redirect_uris": ["https://app.example/back"], "token_endpoint_auth_method": "none"} | metadata
    return await http.post("/register", json=given)


async def consent_page(http, client_id, **more):
    asking = {"client_id": client_id, "response_type": "code", "code_challenge": CHALLENGE, "state": "s"} | more
    return (await http.get("/authorize", params=asking)).headers["location"]


async def is_admitted(http, secret):
    return (await http.post("/mcp", headers=bearer(secret), json={})).status_code != 401


async def test_the_person_consents_with_a_code_and_the_client_gets_only_hosted_tools(squad, http):
    name = unique("hosted")
    [made] = squad.alice.json("gateway", "token", "add", name, "--for", "mcp", "--oauth")

    async def consent(address):
        page = await http.get(address, follow_redirects=True)
        assert "A hosted app" in page.text
        await http.post(page.url, data={"code": f" {made['code']}\n"}, follow_redirects=True)

    auth = BrowserAuth("A hosted app", open_url=consent)
    async with (
        httpx2.AsyncClient(auth=auth, timeout=PATIENCE, trust_env=False) as authorized,
        Client(streamable_http_client(f"{http.base_url}/mcp", http_client=authorized)) as client,
    ):
        assert made["name"] in (await client.call_tool("status", {})).content[0].text
        listed = (await client.list_tools()).tools
    assert not {"save_files", "reserve", "unreserve"} & {tool.name for tool in listed}
    assert not any("files" in tool.input_schema["properties"] for tool in listed)
    assert [one["state"] for one in squad.alice.json("gateway", "token", "list") if one["name"] == name] == ["ok"]


async def test_a_code_is_no_token_works_once_and_needs_the_clients_proof(squad, http):
    name, code = new_token(squad.alice, "mcp", oauth=True)
    _, plain_token = new_token(squad.alice, "mcp")
    client_id = (await register(http, client_name="<script>alert(1)</script>")).json()["client_id"]
    page = await consent_page(http, client_id)
    assert "<script>" not in (shown := (await http.get(page)).text) and "https://app.example" in shown
    assert not await is_admitted(http, code)
    for wrong in ("", code[:-1], plain_token):
        assert (await http.post(page, data={"code": wrong})).status_code == 403

    back = httpx2.URL((await http.post(page, data={"code": code})).headers["location"])
    assert (await http.post(await consent_page(http, client_id), data={"code": code})).status_code == 403
    exchange = {"grant_type": "authorization_code", "client_id": client_id, "code": back.params["code"]}
    assert (await http.post("/token", data=exchange | {"code_verifier": "x" * 43})).status_code == 400
    secret = (await http.post("/token", data=exchange | {"code_verifier": VERIFIER})).json()["access_token"]
    assert (await http.post("/token", data=exchange | {"code_verifier": VERIFIER})).status_code == 400
    assert await is_admitted(http, secret) and not await is_admitted(http, code)
    squad.alice.json("gateway", "token", "revoke", name)
    assert not await is_admitted(http, secret)


async def test_an_old_code_a_clear_text_redirect_and_another_resource_are_refused(squad, http, monkeypatch):
    monkeypatch.setattr(tokens, "CONSENT_MINUTES", 0)
    _, code = new_token(squad.alice, "mcp", oauth=True)
    client_id = (await register(http)).json()["client_id"]
    assert (await http.post(await consent_page(http, client_id), data={"code": code})).status_code == 403
    assert "invalid_target" in await consent_page(http, client_id, resource="https://other.example/mcp")
    for address in ("http://app.example/back", "javascript:alert(1)"):
        assert (await register(http, redirect_uris=[address])).status_code == 400
