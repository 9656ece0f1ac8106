"""Which requests are let in. No squad is needed for that."""

import asyncio
import ssl
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from squadbus import Refused
from squadbus.adapters.gateway import sessions as sessions_module
from squadbus.adapters.gateway import tokens as tokens_module
from squadbus.adapters.gateway.auth import CALLER, MAX_REQUEST_BYTES, Authenticator
from squadbus.adapters.gateway.listener import Listener
from squadbus.adapters.gateway.sessions import Sessions
from squadbus.adapters.gateway.tokens import Tokens
from tests.adapters.gateway.running import bearer
from tests.squad import PATIENCE, eventually


@pytest.fixture
async def gateway(tmp_path):
    tokens, listener, waiting = Tokens(tmp_path), Listener("127.0.0.1:0"), []

    @asynccontextmanager
    async def open_caller(token):
        if token.name == "unlucky":
            raise Refused("no_squad", f"{tmp_path} belongs to no squad")
        yield token.name

    async def app(scope, receive, send):
        if await Request(scope, receive).body() == b"wait":
            waiting.append(scope)
            await asyncio.Future()
        await PlainTextResponse(scope.get(CALLER, "nobody"))(scope, receive, send)

    async with (
        aclosing(Sessions(tokens, open_caller)) as sessions,
        listener.serving(Authenticator(app, sessions, "mcp", {"/card"})),
        httpx.AsyncClient(base_url=listener.url, trust_env=False, verify=False, timeout=PATIENCE) as http,
    ):
        yield SimpleNamespace(http=http, tokens=tokens, token=tokens.issue("ann", "mcp"), waiting=waiting)


async def test_only_a_good_token_gets_in(gateway, monkeypatch):
    assert (await gateway.http.get("/", headers={"authorization": f"bearer  {gateway.token}"})).text == "ann"
    assert (await gateway.http.get("/card")).text == "nobody"
    brief = gateway.tokens.issue("bea", "mcp", days=1)
    assert (await gateway.http.get("/", headers=bearer(brief))).text == "bea"
    later = tokens_module.now_ms() + 2 * 86_400_000
    monkeypatch.setattr(tokens_module, "now_ms", lambda: later)

    others = [
        brief,
        gateway.tokens.issue("cy", "a2a"),
        gateway.token.replace("ann", "bea", 1),
        f"sqbt.ann.{'A' * 43}",
        "x",
    ]
    for headers in ({}, {"Authorization": f"Basic {gateway.token}"}, *map(bearer, others)):
        refused = await gateway.http.post("/card", headers=headers)
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    from_a_page = bearer(gateway.token) | {"Origin": "https://page.invalid"}
    assert (await gateway.http.get("/", headers=from_a_page)).status_code == 403


async def test_limits_and_revocation(gateway, monkeypatch):
    headers = bearer(gateway.token)
    assert (await gateway.http.post("/", content=bytes(MAX_REQUEST_BYTES + 1), headers=headers)).status_code == 413
    monkeypatch.setattr(sessions_module, "MAX_REQUESTS_PER_TOKEN", 1)
    waiting = asyncio.create_task(gateway.http.post("/", content=b"wait", headers=headers))
    await eventually(lambda: gateway.waiting)
    assert (await gateway.http.get("/", headers=headers)).status_code == 429
    assert (await gateway.http.get("/", headers=bearer(gateway.tokens.issue("bea", "mcp")))).text == "bea"
    gateway.tokens.revoke("Ann")
    assert (await waiting).status_code == 401


async def test_the_operators_trouble_is_not_told_to_callers(gateway, tmp_path):
    answer = await gateway.http.get("/", headers=bearer(gateway.tokens.issue("unlucky", "mcp")))
    assert (answer.status_code, str(tmp_path) in answer.text) == (503, False)


def test_only_a_digest_is_kept_and_only_its_owner_may_read_it(tmp_path):
    secret = Tokens(tmp_path).issue("ann", "a2a")
    [file] = tmp_path.rglob("*.json")
    assert (secret.rpartition(".")[2] in file.read_text(), file.stat().st_mode & 0o077) == (False, 0)
    with pytest.raises(Refused, match="token_exists"):
        Tokens(tmp_path).issue("ANN", "mcp")


async def test_tls(tmp_path):
    with pytest.raises(Refused, match="tls_required"):
        Listener("0.0.0.0:0")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    certificate.write_text("not a certificate")
    with pytest.raises(Refused, match="bad_certificate"):
        Listener("127.0.0.1:0", certificate)

    making = await asyncio.create_subprocess_exec(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=gateway"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
    )
    assert await making.wait() == 0
    listener, trust = Listener("127.0.0.1:0", certificate, key), ssl.create_default_context(cafile=certificate)
    async with listener.serving(PlainTextResponse("sealed")), httpx.AsyncClient(verify=trust, trust_env=False) as http:
        assert (listener.url[:8], (await http.get(listener.url)).text) == ("https://", "sealed")
