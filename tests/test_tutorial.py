"""The tutorial's commands, as printed, with a scripted agent for Claude and Chromium for the phone."""

import asyncio
import json
import os
import re
import shlex
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from playwright.async_api import expect

from squadbus.cli.demo_squad import scripted_agent
from squadbus.hub.run.binaries import NATS, REDIS, find_or_fetch
from tests.notify.service import Service
from tests.squad import SQUADBUS, eventually
from tests.test_docs import blocks
from tests.vendors.isolation import isolated
from tests.web.browser import PHONE, chromium

SCRIPT = {
    "Write greet.py": [[["write", "greet.py", "import sys\nprint('Hello,', sys.argv[1])\n"], ["say", "Written."]]],
    "Greet in a second language": [
        [["say", "Which language?"]],
        [["write", "hej.py", "print('Hej')\n"], ["say", "Added."]],
    ],
    "*": [[["write", "{title}.md", "Done\n"], ["say", "Written."]]],
}


async def https_proxy(folder, port):
    """In the place of the reader's tunnel. Gives its URL."""
    pem, context = folder / "proxy.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    key = "-newkey", "rsa:2048", "-nodes", "-keyout", pem
    subprocess.run(
        ["openssl", "req", "-x509", *key, "-out", pem, "-subj", "/CN=localhost"], check=True, capture_output=True
    )
    context.load_cert_chain(pem)

    async def copy(source, sink):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                sink.write(data)
        sink.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    await asyncio.start_server(relay, "127.0.0.1", 8443, ssl=context)
    return "https://localhost:8443"


@isolated
async def test_the_tutorial_goes_from_a_backlog_to_a_phone_and_a_second_person(tmp_path):
    (script := tmp_path / "script.json").write_text(json.dumps(SCRIPT))
    (claude := tmp_path / "claude-agent-acp").write_text(
        f"#!/bin/sh\nexec {shlex.join([sys.executable, scripted_agent.__file__, str(script)])}\n"
    )
    claude.chmod(0o755)
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "remote.git"], check=True)
    ntfy, page_url = Service(), await https_proxy(tmp_path, 7480)
    shared = {
        "PATH": f"{tmp_path}:{Path(SQUADBUS).parent}:{os.environ['PATH']}",
        "NOTIFY": ntfy.url,
        "PAGE": page_url,
        "HOST": "127.0.0.1",
        "REMOTE": str(tmp_path / "remote.git"),
    } | {server.variable: str(find_or_fetch(server)) for server in (NATS, REDIS)}
    for name in ("alice", "bob"):
        (tmp_path / name).mkdir()
        (tmp_path / name / ".gitconfig").write_text(f"[user]\nname = {name}\nemail = {name}@example.com\n")

    async def type_in(block, name="alice", **variables):
        home = tmp_path / name
        folder = home / "greeter" if (home / "greeter").exists() else home
        env = shared | {"HOME": str(home), "USER": name} | variables
        done = await asyncio.to_thread(
            subprocess.run,
            ["bash", "-ec", block],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(done.stdout, done.stderr)
        assert done.returncode == 0, block
        return done.stdout

    backlog, result, phone, question, waiting, invite, bobs, tracing, stop = blocks("docs/start/tutorial.md", "bash")
    await type_in(backlog)
    assert re.search(r"2 merged.*Hello, Ada", await type_in(result), re.DOTALL)

    pairing = re.search(r"http\S+#pair=\S+", await type_in(phone))[0]
    await type_in(question)
    [notification] = await eventually(lambda: ntfy.mentions("is blocked"))
    async with chromium() as browser:
        page = await (await browser.new_context(**PHONE, ignore_https_errors=True)).new_page()
        await page.goto(pairing)
        await expect(page.get_by_text("Which language?").first).to_be_visible(timeout=60_000)
        await page.goto(re.search(rf"{page_url}/handoffs/\S+", notification)[0])
        await page.get_by_role("button", name="Retry").first.tap()
        await page.get_by_role("dialog").get_by_role("textbox").first.fill("Danish")
        await page.get_by_role("dialog").get_by_role("button", name="Retry").tap()
        await expect(page.get_by_role("dialog")).to_be_hidden(timeout=60_000)
    await type_in(waiting)
    await type_in("git cat-file -e squadbus/greeter:hej.py")

    code = (await type_in(invite)).split()[-1]
    await type_in(bobs, "bob", CODE=code)
    assert re.search(r"bob/.*alice started it", await type_in(tracing), re.DOTALL)
    await type_in("git fetch origin && git cat-file -e 'origin/squadbus/greeter:Say goodbye too.md'")
    await type_in(stop)
