"""Notifications, from a real hub through Apprise to a server on loopback."""

import json
import re
import socket
from urllib.parse import unquote_plus

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from squadbus.base.daemons import notifier, start_notifier
from squadbus.base.files import write_json
from squadbus.identity.home import Home
from squadbus.views.addresses import PageSettings, settings_path
from squadbus.views.notify import delivery
from squadbus.views.notify.message import as_plain_text
from squadbus.web.settings import background
from tests.notify.service import Service
from tests.squad import eventually

HOSTILE = "<!channel> @everyone <@U123> [pay](https://evil.example) <b>now</b> ```x\n/start evil.example"


@pytest.fixture
async def bob(squad):
    member = await squad.member()
    write_json(settings_path(Home(member.home)), PageSettings(1, "https://bob.example", "127.0.0.1:1"))
    yield member
    notifier(member.home).stop()


@pytest.fixture
def services():
    made = Service(), Service()
    yield made
    for service in made:
        service.shutdown()
        service.server_close()


async def test_each_item_is_sent_once_with_a_link_and_without_its_text_also_across_restarts(bob, services):
    discreet, frank = services
    async with bob.connect("coder") as coder:
        burst = [await coder.request_approval(f"rm -rf build{n}", kind="permission") for n in range(3)]
        bob.json("notify", "add", discreet.url)
        await eventually(lambda: discreet.received)
        [first] = discreet.received
        assert "3 things need you" in first and f"{coder.name} asks for permission" in first
        assert all(f"https://bob.example/approvals/{approval.id}" in first for approval in burst)

        await eventually(lambda: list(bob.home.glob("notify/told-*")))
        bob.json("notify", "add", frank.url, "--with-text")
        await eventually(lambda: frank.mentions("rm -rf build2") and len(list(bob.home.glob("notify/told-*"))) == 2)
        notifier(bob.home).find().kill()
        await eventually(lambda: notifier(bob.home).find() is None)
        await coder.alert("run_finished", "20 of 20 merged", about="release")
        start_notifier(bob.home)
        await eventually(lambda: frank.mentions("20 of 20") and discreet.mentions("has finished a run"))
    assert [len(service.received) for service in services] == [2, 2]
    assert not discreet.mentions("rm -rf") and not discreet.mentions("20 of 20")


async def test_a_service_that_is_down_is_tried_again_and_holds_no_other_up(bob, services):
    down, up = services
    down.is_down = True
    for service in services:
        bob.json("notify", "add", service.url)
    async with bob.connect("coder") as coder:
        await coder.send(bob.name, "Which database?")
        await eventually(lambda: up.received and "503" in bob.json("notify", "list")[0]["state"])
    assert "s3cret" not in bob.run("notify", "list").stdout
    assert bob.json("notify", "test", status=1)[-1]["code"] == "not_delivered"
    down.is_down = False
    await eventually(lambda: down.mentions("has a question"))
    assert len(up.mentions("has a question")) == len(up.mentions("a test")) == 1

    bob.json("notify", "remove", down.url)
    assert len(bob.json("notify", "list")) == 1
    bob.json("notify", "remove", "--all")
    assert bob.json("notify", "list") == [] and notifier(bob.home).find() is None


def test_a_url_that_apprise_does_not_know_is_refused_without_being_printed(squad):
    done = squad.alice.run("notify", "add", "slak://s3cret")
    assert done.returncode == 1 and "bad_url" in done.stderr and "s3cret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "url",
    [
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
        f"discord://{'1' * 24}/{'t' * 64}",
        "tgram://123456789:abcdefg_hijklmnop/100",
        "ntfys://topic",
    ],
    ids=lambda url: url.partition(":")[0],
)
def test_a_peers_words_reach_a_service_as_text(url, monkeypatch):
    bodies = []

    def record(_adapter, request, **_):
        bodies.append(request.body if isinstance(request.body, str) else (request.body or b"").decode())
        response = requests.Response()
        response.status_code, response._content = 200, b"ok" if "slack" in url else b'{"ok": true, "result": []}'
        return response

    monkeypatch.delattr(socket, "getaddrinfo")  # so that nothing can leave this process
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", record)
    assert delivery.send(url, "acme: a question", as_plain_text(HOSTILE))
    sent = json.dumps(json.loads(bodies[-1]), ensure_ascii=False) if bodies[-1][0] == "{" else unquote_plus(bodies[-1])
    assert "pay" in sent
    assert not re.search(r"<!channel|@everyone|<@U|\]\(|://evil|evil\.example|<b>now|```", sent)


@given(st.text(st.sampled_from("<>[]`@:/.a\n\x1b\u202e")))
def test_no_words_hold_markup_a_mention_a_link_or_a_second_line(words):
    assert not re.search(r"[<>\[\]`\n\x1b\u202e]|@[^\u200b]|://|\.aa", as_plain_text(words))


async def test_the_notifier_brings_back_a_detached_page_that_a_restart_ended(bob, services):
    bob.json("web", "--detach", "--reset", "--listen", "127.0.0.1:0")
    page = background(Home(bob.home))
    try:
        page.stop()
        bob.json("notify", "add", services[0].url)
        await eventually(page.find)
    finally:
        notifier(bob.home).stop()
        bob.json("web", "stop")
