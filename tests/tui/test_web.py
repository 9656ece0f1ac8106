"""`watch --web`, as its owner's browser sees it and as everyone else does."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest

import squadbus
from tests.squad import SQUADBUS, Member, eventually, receive, unique
from tests.tui.terminal import Terminal


@contextmanager
def served(member):
    with subprocess.Popen([SQUADBUS, "watch", "--web", "--json"], env=member.env, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"], psutil.Process(server.pid)
        finally:
            server.terminate()
    assert server.returncode == 0


async def first_screen(session, url):
    drawn = b""
    async with session.ws_connect(f"{url}ws?width=100&height=30") as tab:
        while b"Needs you" not in drawn:
            drawn += await tab.receive_bytes(timeout=60)
    return drawn


async def test_only_its_owner_gets_in(squad):
    with served(squad.alice) as (url, server):
        parts = urlsplit(url)
        assert {one.laddr.ip for one in server.net_connections() if one.status == "LISTEN"} == {"127.0.0.1"}
        async with aiohttp.ClientSession() as session:
            for address, headers in (
                (f"http://{parts.netloc}/", {}),
                (f"http://{parts.netloc}/{'x' * 43}/ws", {}),
                (url, {"Host": f"rebound.example:{parts.port}"}),
                (f"{url}ws", {"Origin": "http://other.example"}),
                (f"{url}ws", {"Origin": "http://127.0.0.1:1"}),
            ):
                async with session.get(address, headers=headers) as response:
                    assert response.status == 403
            assert not server.children()
            async with session.get(url) as response:
                assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
                assert not response.cookies
            assert b"acme" in await first_screen(session, url)
        await eventually(lambda: not server.children())


@pytest.mark.heavy
async def test_a_passphrase_is_asked_for_once_on_the_terminal(squad, tmp_path):
    async with squad.alice.connect(presence=False) as alice:
        invitation = await alice.invite(unique("careful"))
    await squadbus.join(invitation.code, home=tmp_path, passphrase="open sesame")
    with Terminal([SQUADBUS, "watch", "--web"], Member(invitation.member, tmp_path).env, (200, 24)) as terminal:
        terminal.expect("Passphrase")
        terminal.type("open sesame\n")
        url = terminal.expect(r"(http://\S+/)\s")[1]
        async with aiohttp.ClientSession() as session:
            assert invitation.member.encode() in await first_screen(session, url)
        terminal.process.terminate()
        assert terminal.wait() == 0


def test_without_a_terminal_it_says_what_to_use(squad):
    done = squad.alice.run("watch")
    assert done.returncode == 1 and "watch --web" in done.stderr


@pytest.mark.heavy
async def test_steering_from_chromium(squad):
    from playwright.async_api import async_playwright

    drawn, requests = bytearray(), []

    def listen(socket):
        socket.on("framereceived", lambda frame: isinstance(frame, bytes) and drawn.extend(frame))

    async def press(key, until):
        drawn.clear()
        await page.keyboard.press(key)
        await eventually(lambda: until.encode() in drawn)

    with served(squad.alice) as (url, _):
        async with squad.alice.connect(unique("reader")) as reader, async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = await browser.new_page()
            page.on("websocket", listen)
            page.on("request", lambda request: requests.append(request.url))
            await page.goto(url)
            await eventually(lambda: b"Needs you" in drawn)
            await press("5", until="Ledger")
            await press("m", until="a #channel")
            await page.keyboard.type(reader.name)
            await page.keyboard.press("Tab")
            await page.keyboard.type("Hello from a browser")
            await page.keyboard.press("Enter")
            [message] = await receive(reader)
            assert (message.sender, message.text) == ("alice", "Hello from a browser")
            await press("Escape", until="Needs you")
            await page.keyboard.press("q")
            await page.get_by_text("This view has closed").wait_for()
            await browser.close()
    assert all(request.startswith(url) for request in requests)
