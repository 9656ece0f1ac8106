"""Whatever a release stored opens whole. Never change the frozen files to make these pass."""

import json
import shutil
import subprocess

import httpx
import pytest

from squadbus.adapters.senders import load_senders
from tests.adapters.gateway.running import bearer, command
from tests.squad import Member, eventually, receive, unread
from tests.upgrade.frozen import FACTS, RELEASE, Frozen, as_json, differences, running
from tests.vendors.isolation import isolated

FREE_PORT = "--listen", "127.0.0.1:0"
# Their deadlines have passed since, so the hub moves them on when it starts.
GATED, CLAIMED = "acme-12", FACTS["owned"]["id"]


@pytest.fixture
def frozen(tmp_path):
    return Frozen(tmp_path)


async def assert_nothing_is_lost(operator):
    async with operator.connect(presence=False) as alice:
        records = {record.id: as_json(record) async for record in alice.replay()}
        handoffs = {handoff.id: as_json(await alice.handoff(handoff.id)) async for handoff in alice.handoffs()}
        then = {
            "records": {record["id"]: record | {"position": None} for record in FACTS["records"]},
            "handoffs": {one["id"]: one for one in FACTS["handoffs"] if one["id"] not in (GATED, CLAIMED)},
            "policies": FACTS["policies"],
            "members": FACTS["members"],
        }
        now = {
            "records": {id: record | {"position": None} for id, record in records.items()},
            "handoffs": handoffs,
            "policies": as_json(await alice.policies()),
            "members": as_json(list(alice.squad.members.values())),
        }
        assert differences(then, now) == []
        assert [id for id in records if id in then["records"]] == list(then["records"])
        assert "batch:sent" in [pause.scope for pause in alice.squad.pauses]
        assert (await alice.offer("After the upgrade")).id not in handoffs
    assert operator.run("verify").returncode == 0


@pytest.mark.parametrize("indexes", ["kept", "deleted"])
async def test_a_hubs_home_opens_and_its_work_and_mail_carry_on(frozen, indexes):
    if indexes == "deleted":
        shutil.rmtree(frozen.alice.home / "hub" / "indexes")
    with running(frozen.alice, *FREE_PORT):
        await assert_nothing_is_lost(frozen.alice)
        frozen.bob.json("hub", "follow", frozen.alice.json("hub", "address")[0]["code"])
        async with frozen.bob.connect("coder") as coder, frozen.alice.connect("planner") as planner:
            mail = {message.text: message for message in await unread(coder) if not message.notice}
            assert sorted(text[:11] for text in mail) == ["Green again", "My token is", "The log"]
            assert not any("hunter2" in text for text in mail)
            log = await coder.save_attachment(mail["The log"].attachments[0], frozen.path)
            assert log.read_bytes() == b"linker error\n" * 99

            [claim] = await coder.claims()
            assert claim.id == CLAIMED and claim.fence >= FACTS["owned"]["fence"]
            await claim.complete("Finished after the upgrade")
            again = await planner.offer("Offered", batch="next", request_id="first", priority=5, deadline="2127-01-01")
            assert again.id == "acme-10"
            await (await coder.claim(batch="next")).complete()
            assert (await coder.claim(batch="next")).title == "Waiting"
            assert (await planner.retry("acme-8")).state == "offered"
        for shut_out in ("carol", "bob-lost"):
            device = Member(shut_out, frozen.path / shut_out)
            device.run("hub", "follow", frozen.alice.json("hub", "address")[0]["code"])
            assert device.run("send", "alice", "Let me in").returncode != 0
        assert frozen.alice.run("verify").returncode == 0


async def test_a_backup_restores(tmp_path):
    alice = Member("alice", tmp_path / "alice")
    alice.json("restore", RELEASE / "acme.backup")
    with running(alice, *FREE_PORT):
        await assert_nothing_is_lost(alice)
        async with alice.connect("planner") as planner:
            assert "Hello from beta" in [message.text for message in await unread(planner)]


def test_an_export_verifies_and_an_altered_one_does_not(tmp_path):
    nobody, altered = Member("nobody", tmp_path / "nobody"), tmp_path / "altered.jsonl"
    nobody.json("verify", RELEASE / "acme.jsonl", f"--root={FACTS['root']}")
    altered.write_text((RELEASE / "acme.jsonl").read_text().replace("Pinned the compiler", "Pinned the computer"))
    nobody.json("verify", altered, f"--root={FACTS['root']}", status=1)


async def test_tokens_senders_launches_and_attestations_still_hold(frozen):
    senders = load_senders(frozen.alice.home)
    assert [senders.obstacle(name, own_member="alice") for name in ("bob", "mallory")] == [None, "blocked"]
    [launch] = frozen.alice.json("supervise", "list", "--all")
    assert differences({key: FACTS["launches"][0][key] for key in ("id", "name", "budget")}, launch) == []
    with running(frozen.alice, *FREE_PORT):
        listed = frozen.alice.run("change", "list", "--commit", "HEAD", "--json", cwd=frozen.project)
        assert "approve" in listed.stdout and "bob" in listed.stdout, listed.stderr
        async with command(frozen.alice, "gateway", "serve", *FREE_PORT) as (_, served), httpx.AsyncClient() as http:
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "status", "arguments": {}}}
            headers = bearer(FACTS["tokens"]["mcp"]["token"]) | {"Accept": "application/json, text/event-stream"}
            answer = await http.post(served["url"], json=call, headers=headers, timeout=60)
        assert "alice/mcp-caller" in answer.text


def test_vendor_wiring_names_programs_that_run_and_comes_out_again(frozen):
    env = frozen.env(frozen.alice)
    relay = json.loads((frozen.user / ".claude.json").read_text())["mcpServers"]["squadbus"]
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([relay["command"], *relay["args"]], env=env, cwd=frozen.user, **pipes) as server:
        print(request, file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "squadbus"

    settings = frozen.user / ".claude" / "settings.json"
    hook = json.loads(settings.read_text())["hooks"]["Stop"][0]["hooks"][0]["command"].partition(" 2>")[0]
    event = json.dumps({"hook_event_name": "Stop", "session_id": "s", "cwd": str(frozen.user)})
    subprocess.run(hook, shell=True, input=event, text=True, env=env, cwd=frozen.user, check=True)

    for vendor in ("claude", "codex", "gemini", "opencode"):
        assert frozen.alice.run("disconnect", vendor, env=env, cwd=frozen.project).returncode == 0
    assert settings.read_text() == '{\n  "theme": "dark"\n}\n'
    left = [file for file in frozen.user.rglob("*") if file.is_file() and "squadbus.adapters" in file.read_text()]
    assert left == []


@isolated
async def test_a_link_comes_up_and_carries_the_mail_that_was_waiting(frozen):
    """In a network of its own, since the link names the ports that the hubs had."""
    with running(frozen.alice), running(frozen.bea):
        async with frozen.bea.connect("tester") as tester, frozen.alice.connect("planner") as planner:
            [waiting] = await receive(tester)
            assert waiting.text == "Waiting at the link"
            reply = await waiting.reply("Got it")
            await eventually(lambda: planner.history(id=reply.id))
