"""`squadbus web`, and who may use what it serves."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import httpx
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus.hub.setup.tls import ServerKey
from squadbus.identity.keyfiles import load_key, save_key
from squadbus.identity.keys import SecretKey
from squadbus.web import logins
from squadbus.web.html import h
from tests.squad import PATIENCE, SQUADBUS, unique
from tests.web.browser import served

ANY_PORT = "--listen", "127.0.0.1:0"


def client(url, **options):
    return httpx.AsyncClient(base_url=url, timeout=PATIENCE, trust_env=False, **options)


async def pair(browser, link):
    answer = await browser.post("/api/login", json={"code": link.partition("#pair=")[2], "device": "A test"})
    if answer.is_success:
        browser.headers["Authorization"] = f"Bearer {answer.json()['token']}"
    return answer.status_code


async def page(browser, path="/"):
    return await browser.get("/api/page", params={"path": path})


async def test_a_link_works_once_and_its_login_outlasts_a_restart_until_it_is_revoked(squad):
    bob = await squad.member()
    assert bob.json("web", "pair", status=1)[0]["code"] == "not_serving"
    [started] = bob.json("web", "--detach", *ANY_PORT)
    try:
        async with client(started["url"]) as first, client(started["url"]) as second:
            assert (await page(first)).status_code == 401
            assert (await pair(first, started["link"]), await pair(second, started["link"])) == (200, 400)
            assert bob.json("web", "--detach", status=1)[0]["code"] == "already_serving"
            assert bob.json("web", "stop") == [{"stopped": True}]
            assert bob.json("web", "--detach")[0]["url"] == started["url"]
            assert await pair(second, bob.json("web", "pair", "--days", "1")[0]["link"]) == 200
            listed = bob.json("web", "logins")
            assert [(one["expires"] - one["created"]) // 86_400_000 for one in listed] == [30, 1]
            version = (await page(first)).json()["version"]
            stored = "".join(path.name + path.read_text() for path in (bob.home / "web").rglob("*.json"))
            assert first.headers["Authorization"][7:] not in stored
            assert bob.json("web", "revoke", listed[0]["id"]) == [{"revoked": 1}]
            assert (await first.get("/api/change", params={"version": version})).status_code == 401
            assert (await page(second)).status_code == 200
            assert bob.json("web", "revoke", "--all") == [{"revoked": 1}]
            assert (await page(second)).status_code == 401
    finally:
        bob.json("web", "stop")


async def test_under_nohup_it_outlives_its_terminal(squad):
    command = "nohup", SQUADBUS, "web", *ANY_PORT, "--json"
    server = await asyncio.create_subprocess_exec(*command, env=(await squad.member()).env, stdout=subprocess.PIPE)
    try:
        started = json.loads(await server.stdout.readline())
        server.send_signal(signal.SIGHUP)
        async with client(started["url"]) as browser:
            assert await pair(browser, started["link"]) == 200
            assert "Needs you" in (await page(browser)).json()["html"]
    finally:
        server.terminate()
        assert await server.wait() == 0


def test_codes_and_logins_expire_and_need_the_persons_key(tmp_path, monkeypatch):
    known, key, now = logins.Logins(tmp_path), SecretKey(), logins.now_ms()
    token, late = known.exchange(key, known.new_code(key), "A test"), known.new_code(key)
    with pytest.raises(logins.Refused):
        known.exchange(key, known.new_code(SecretKey()), "Made without the key")
    monkeypatch.setattr(logins, "now_ms", lambda: now + 11 * 60_000)
    with pytest.raises(logins.Refused):
        known.exchange(key, late, "Too late")
    assert known.find(key, token)
    monkeypatch.setattr(logins, "now_ms", lambda: now + 31 * 86_400_000)
    assert known.find(key, token) is None


async def test_without_a_login_or_from_another_site_nothing_is_read_or_done(squad):
    bob = await squad.member()
    async with served(bob, "watch", "--web") as started, client(started["url"].partition("/#")[0]) as browser:
        batch = unique("none")
        offer = {"path": "/", "action": "offer", "request_id": "r", "values": ["Job", "", "", batch]}
        shell = await browser.get("/approvals/ok-1")
        assert "acme" not in shell.text and "default-src 'none'" in shell.headers["Content-Security-Policy"]
        for name in ("page", "form", "file", "change"):
            assert (await browser.get(f"/api/{name}")).status_code == 401
        assert (await browser.post("/api/act", json=offer)).status_code == 401
        assert await pair(browser, started["url"]) == 200 and not browser.cookies
        for headers in ({"Origin": "https://example.org"}, {"Origin": "null"}, {"Host": "example.org"}):
            assert (await browser.post("/api/act", json=offer, headers=headers)).status_code == 403
        for body in (b"[", b'"\xff"', b" " * 3_000_000, json.dumps(offer | {"values": []}).encode()):
            assert (await browser.post("/api/act", content=body)).status_code == 400
        on_disk = offer | {"action": "batch file", "values": ["jobs.csv", batch]}
        assert (await browser.post("/api/act", json=on_disk)).json()["code"] == "not_possible"
        for path in ("/nothing", "/handoffs/", "/mail/" + "x" * 500, "/agents/%00", "/board?rows=-1", "/search?q=%22*"):
            assert (await page(browser, path)).status_code == 200
        async with bob.connect(presence=False) as person:
            assert [one async for one in person.handoffs(batch=batch)] == []
    assert bob.json("web", "logins") == []


@pytest.mark.heavy
async def test_a_token_is_no_use_to_another_account(squad):
    ask = (
        "import http.client, os, sys, encodings.idna; os.setuid(int(sys.argv[1]))\n"
        "call = http.client.HTTPConnection(sys.argv[2])\n"
        "call.request('GET', '/api/page', headers={'Authorization': sys.argv[3]}); print(call.getresponse().status)"
    )
    async with served(await squad.member()) as started, client(started["url"]) as browser:
        await pair(browser, started["link"])
        given = started["url"].removeprefix("http://"), browser.headers["Authorization"]
        as_root = [] if os.getuid() == 0 else ["sudo"]
        for user, status in ((os.getuid(), "200"), (65534, "403")):
            command = [*as_root, sys.executable, "-c", ask, str(user), *given]
            assert subprocess.check_output(command, text=True).strip() == status


@pytest.mark.heavy
async def test_beyond_loopback_it_needs_tls_and_behind_a_proxy_its_url(squad, tmp_path):
    bob = await squad.member()
    assert bob.json("web", "--listen", "0.0.0.0:0", status=1)[0]["code"] == "tls_required"
    for url in ("http://example.org", "https://example.org/squad", "https://x:y"):
        assert bob.json("web", "--url", url, status=1)[0]["code"] == "bad_url"
    async with served(bob, "web", *ANY_PORT, "--url", "https://Squad.example.org:443/") as started:
        assert started["link"].startswith("https://squad.example.org/#pair=")
        listen = json.loads((bob.home / "web" / "settings.json").read_text())["listen"]
        forwarded = {"Host": "squad.example.org", "Origin": "https://squad.example.org"}
        async with client(f"http://{listen}", headers=forwarded) as proxy:
            assert await pair(proxy, started["link"]) == 200
    ServerKey(SecretKey()).write(["127.0.0.1"], tmp_path)
    tls = "--tls-cert", str(tmp_path / "tls.crt"), "--tls-key", str(tmp_path / "tls.key")
    async with served(bob, "web", "--reset", *ANY_PORT, *tls) as started:
        trusted = httpx.create_ssl_context()
        trusted.load_verify_locations(tmp_path / "ca.crt")
        async with client(started["url"], verify=trusted) as browser:
            assert started["url"].startswith("https://127.0.0.1:") and await pair(browser, started["link"]) == 200


@pytest.mark.heavy
async def test_a_passphrase_is_asked_for_once_and_is_not_left_in_the_servers_environment(squad):
    bob = await squad.member()
    save_key(path := bob.home / "keys" / "person.key", load_key(path), "open sesame")
    assert bob.json("web", "--detach", *ANY_PORT, status=1)[0]["code"] == "passphrase_needed"
    done = bob.run("web", "--detach", "--json", *ANY_PORT, env=bob.env | {"SQUADBUS_PASSPHRASE": "open sesame"})
    try:
        started = json.loads(done.stdout)
        async with client(started["url"]) as browser:
            await pair(browser, started["link"])
            assert (await page(browser)).json()["squad"] == "acme"
        server = psutil.Process(json.loads((bob.home / "web" / "process.json").read_text())["pid"])
        assert "open sesame" not in str((server.environ(), server.cmdline()))
    finally:
        bob.json("web", "stop")


async def test_an_answer_is_bound_to_what_was_shown_and_a_repeat_does_nothing_more(squad):
    bob, batch = await squad.member(), unique("once")
    async with served(bob) as started, client(started["url"]) as browser, bob.connect("coder") as coder:
        await pair(browser, started["link"])
        offer = {"path": "/", "action": "offer", "request_id": "r", "values": ["Job", "", coder.name, batch]}
        answers = await asyncio.gather(*(browser.post("/api/act", json=offer) for _ in range(3)))
        [offered] = [one async for one in coder.handoffs(batch=batch)]
        assert {answer.json()["message"] for answer in answers} == {f"Offered {offered.id}."}
        cancel = {"path": f"/handoffs/{offered.id}", "action": "cancel", "request_id": "s", "values": [""]}
        claim = await coder.claim(offered.id)
        stale = await browser.post("/api/act", json=cancel | {"basis": str(offered.changed_at)})
        assert stale.json()["code"] == "changed"
        await claim.complete()


@pytest.mark.heavy
async def test_a_hidden_tab_waits_quietly_while_its_count_is_unknown(own_squad):
    await asyncio.to_thread(own_squad.down)
    async with served(own_squad.alice) as started, client(started["url"]) as browser:
        await pair(browser, started["link"])
        assert (await browser.get("/api/change", params={"count": "0"})).json()["count"] is None
        with pytest.raises(httpx.ReadTimeout):
            await browser.get("/api/change", params={"count": "null"}, timeout=1.5)


@given(st.text(), st.text())
def test_any_text_stays_text(text, value):
    drawn = h("p", text, title=value)
    assert (drawn.count("<"), drawn.count(">"), drawn.count('"')) == (2, 2, 2)
