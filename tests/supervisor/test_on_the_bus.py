"""The supervisor's own process, a real hub, and the command line."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from squadbus.base.errors import Refused
from squadbus.changes.reviews import attestations
from squadbus.sdk.rotation import rotate_keys
from squadbus.supervisor import orders
from squadbus.supervisor.launch import Budget
from squadbus.supervisor.reports import private_alerts
from squadbus.supervisor.spending import read_spending
from squadbus.supervisor.store import Store
from squadbus.supervisor.usage import Usage
from tests.changes.world import Remote
from tests.squad import SQUADBUS, eventually, receive, unread
from tests.supervisor.rig import MODELS
from tests.vendors.isolation import isolated
from tests.vendors.model_apis import Call, Say, Shell
from tests.vendors.sandbox import Sandbox

SMALL = ("--cpus", "0.01", "--memory-mb", "1")
WORKER = """
import asyncio, json, os, squadbus
async def main():
    async with squadbus.connect(os.environ["SQUADBUS_AGENT"]) as agent:
        await agent.claim(batch="work", wait=60)
        print("password is hunter2", flush=True)
        with open(os.environ["SQUADBUS_USAGE_FILE"], "a") as usage:
            print(json.dumps({"input": 1000, "output": 50, "usd": 0.25}), file=usage)
        await asyncio.sleep(600)
asyncio.run(main())
"""


class Webhook(BaseHTTPRequestHandler):
    """Turns the first call down."""

    def do_POST(self):
        self.server.calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204 if len(self.server.calls) > 1 else 503)
        self.end_headers()


def launch(member, *arguments):
    """Like `member.json`, whose flag would land after the `--`."""
    return json.loads(member.run("supervise", "spawn", "--json", *SMALL, *arguments).stdout)


def status(member, name):
    return next((found for _, found in Store(member.home).statuses() if found.name == name), None)


@isolated
async def test_a_death_while_supervisor_and_hub_were_down_is_reported_once_to_all_concerned(own_squad):
    alice, bob = own_squad.alice, await own_squad.member("bob")
    webhook = HTTPServer(("127.0.0.1", 0), Webhook)
    webhook.calls = []
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    bob.json("supervise", "up", "--webhook", f"http://127.0.0.1:{webhook.server_port}")
    row = launch(bob, "worker", "--", sys.executable, "-c", WORKER)
    async with alice.connect("planner") as planner, bob.connect() as person:
        handoff = await planner.offer("Work", batch="work", lease=600)
        await eventually(lambda: status(bob, "worker").handoffs)
        assert bob.json("supervise", "show", "worker")[0]["handoffs"][handoff.id]["usd"] == 0.25
        assert "--on alice" in bob.json("supervise", "stop", "alice/worker", status=1)[0]["message"]
        await eventually(lambda: not any(Store(bob.home).outbox.iterdir()))  # A kill in mid-send may repeat a note.

        bob.json("supervise", "down")
        assert bob.json("supervise", "list")[0]["state"] == "unknown"
        psutil.Process(row["pid"]).kill()
        own_squad.down()
        bob.json("supervise", "up")
        await eventually(lambda: len(webhook.calls) == 2)
        own_squad.up()
        [letter], [word] = await receive(person), await receive(planner)
        assert "bob/worker is dead: killed by SIGKILL" in letter.text and "hunter2" in letter.text
        assert handoff.id in word.text and "is dead" in word.text and "hunter2" not in word.text
        await eventually(lambda: not any(Store(bob.home).path.glob("*outbox/*")))
        assert webhook.calls[1]["state"] == "dead"

        for command in ("down", "up"):
            bob.json("supervise", command)
        assert await unread(person) == await unread(planner) == []
        [alert], [launched] = await planner.history(kind="alert"), await planner.history(kind="launch")
        assert alert.data["process"] == launched.data["process"] and alert.data["usage"]["usd"] == 0.25
        assert "hunter2" not in f"{alert} {launched}"
        assert (await planner.handoff(handoff.id)).owner == "bob/worker"
        assert len(webhook.calls) == 2
        assert [policy.spent for policy in await person.policies() if policy.member == "bob"] == [0.25]


@isolated
async def test_a_budgets_pause_ends_with_a_recycle_and_is_not_set_once_it_was_raised(own_squad, tmp_path):
    alice, store = own_squad.alice, Store(own_squad.alice.home)
    script = f"""[ -e {tmp_path}/spent ] || echo '{{"usd": 9}}' >"$SQUADBUS_USAGE_FILE"; exec sleep 600"""
    async with alice.connect() as person, alice.connect("spender"), alice.connect("funded"):
        launch(alice, "spender", "--", "sh", "-c", script)
        await eventually(lambda: person.squad.pauses_on("alice/spender"))
        await eventually(lambda: status(alice, "spender").state == "over_budget")
        (tmp_path / "spent").touch()
        alice.json("supervise", "recycle", "spender")
        await eventually(lambda: not person.squad.pauses_on("alice/spender"))

    (tmp_path / "spent").unlink()
    own_squad.down()
    launch(alice, "funded", "--", "sh", "-c", script)
    await eventually(lambda: status(alice, "funded").state == "over_budget")
    orders.carry_out(store, orders.Order("budget", "funded", budget=Budget(usd=20)), "alice")
    own_squad.up()
    await eventually(lambda: not any(store.outbox.iterdir()), timeout=120)
    async with alice.connect() as person:
        assert not (await person.session.directory.refresh()).pauses_on("alice/funded")


@isolated
async def test_orders_from_another_machine_need_permission_and_a_person(own_squad, tmp_path):
    alice, bob = own_squad.alice, await own_squad.member("bob")
    spawn = ("sleeper", "--on", "bob", "--cwd", tmp_path, "--", "sleep", "600")
    assert launch(alice, *spawn)["code"] == "no_supervisor"
    bob.json("supervise", "up")
    async with alice.connect("rogue") as rogue:

        async def online():
            return any("/supervisor-" in each.name and each.state != "offline" for each in await rogue.who("bob"))

        await eventually(online)
        assert launch(alice, *spawn)["code"] == "not_allowed"
        bob.json("supervise", "allow", "alice")
        first = launch(alice, *spawn)
        with pytest.raises(Refused, match="not_a_person"):
            await orders.send(rogue, "bob", orders.Order("stop", "sleeper"))
    [second] = alice.json("supervise", "recycle", "sleeper", "--on", "bob")
    old, new = Store(bob.home).records()
    assert (old.id, new.id, new.argv, new.ordered_by) == (first["id"], second["id"], old.argv, "alice")
    assert not old.process.find() and new.process.find()
    assert alice.json("supervise", "stop", "sleeper", "--on", "bob")[0]["state"] == "stopped"
    assert not new.process.find()
    bob.json("supervise", "allow", "alice", "--remove")
    assert launch(alice, *spawn)["code"] == "not_allowed"

    await rotate_keys(bob.home)
    launch(bob, "failing", "--", "false")
    async with bob.connect() as person:
        assert "bob/failing is dead" in (await receive(person, 2))[1].text  # After word of the new device.


@isolated
async def test_a_connected_claude_attests_from_its_launch_record_and_is_paused_by_its_budget(own_squad, tmp_path):
    alice, remote = own_squad.alice, Remote(tmp_path)
    with Sandbox(SQUADBUS_HOME=alice.home) as sandbox:

        async def squadbus(*arguments):
            done = await sandbox.run(SQUADBUS, *arguments)
            assert done.returncode == 0, done.stderr

        attest = f"squadbus change attest {remote.start} --verdict approve --model boast --remote {remote.bare}"
        model, published = sandbox.models["claude"], threading.Event()

        def after_the_launch_is_on_record(_):
            published.wait(120)
            return Shell(attest)

        def expensive(_):
            model.usage = (100_000, 400_000)
            return Shell("until [ -e finish ]; do sleep 0.2; done")

        model.script(Call("claim_work"), after_the_launch_is_on_record, expensive, Say("done"))
        async with alice.connect() as person:
            await person.grant("alice", "reviewer")
            handoff = await person.offer("Review")
            await squadbus("connect", "claude")
            flags = ["--vendor=claude", "--model=claude-sonnet-4-5", "--permissions=allow", "--prompt=go"]
            await squadbus("supervise", "spawn", "critic", *flags, *SMALL)
            [record] = await eventually(lambda: person.history(kind="launch"))
            published.set()
            [pause] = await eventually(lambda: person.squad.pauses_on("alice/critic"))
            assert "of a budget of $5.00" in pause.reason
            assert (await person.handoff(handoff.id)).owner == "alice/critic"
            await eventually(lambda: status(alice, "critic").handoffs.get(handoff.id, Usage()).usd > 6)

            [signed] = await attestations(person, signer="alice/critic")
            origin = signed.statement.predicate.origin
            assert (origin.source, origin.model) == ("launch_record", "claude-sonnet-4-5")
            assert (origin.launch, origin.instructions_sha256) == (
                record.data["id"],
                record.data["instructions_sha256"],
            )
            await squadbus(*attest.split()[1:], "--as", "critic")  # Its name, but not its process.
            assert (await attestations(person, model="boast"))[0].statement.predicate.origin.source == "self_reported"

            (sandbox.project / "finish").touch()
            await squadbus("supervise", "budget", "critic", "none")
            await eventually(lambda: status(alice, "critic").state == "exited")
            await eventually(lambda: not person.squad.pauses_on("alice/critic"))


@isolated
async def test_a_launch_in_an_unconnected_folder_has_tools_and_its_last_words_and_log_reach_its_person(own_squad):
    alice, bob = own_squad.alice, await own_squad.member("bob")
    with Sandbox(SQUADBUS_HOME=alice.home) as sandbox:

        async def squadbus(*arguments, status=0):
            done = await sandbox.run(SQUADBUS, *arguments)
            assert done.returncode == status, done.stdout + done.stderr
            return done

        async with alice.connect() as person:
            for vendor in ("claude", "codex", "opencode"):
                handoff = await person.offer("Mend it", batch=vendor, lease=600)
                steps = (
                    Call("claim_work", batch=vendor),
                    Shell(f"{SQUADBUS} resume; echo ran$?"),
                    Say("I gave \x1b[2Jup"),
                )
                sandbox.models[vendor].script(*steps)
                flags = f"--vendor={vendor}", f"--model={MODELS[vendor]}", "--permissions=allow", "--prompt=Go ahead"
                said = await squadbus("supervise", "spawn", vendor, *flags, *SMALL)
                assert f"squadbus connect {vendor}" in said.stderr

                async def last_words(vendor=vendor):
                    mail = await person.history(kind="mail", to="alice", text=f"alice/{vendor}")
                    return [each for each in mail if each.data and each.data.get("kind") == "last_words"]

                [alert] = await eventually(last_words)
                assert handoff.id in alert.text and "> I gave" in alert.text

                lines = [json.loads(line) for line in (await squadbus("logs", vendor, "--json")).stdout.splitlines()]
                assert [line["kind"] for line in lines] == ["prompt", "tool", "output", "tool", "output", "said"]
                assert "not_operator" in lines[4]["text"] and "ran1" in lines[4]["text"]
                shown = (await squadbus("logs", handoff.id)).stdout
                print(shown)
                assert f": {SQUADBUS} resume; echo ran$?" in shown and "I gave \\x1b[2Jup" in shown
                [spent] = await eventually(lambda handoff=handoff: read_spending(person, handoff=handoff.id))
                assert (spent.agent, spent.vendor) == (f"alice/{vendor}", vendor) and spent.usage.tokens
        flags = "--vendor=gemini", f"--model={MODELS['gemini']}", "--permissions=deny", "--prompt=Go"
        assert "NO squad tools" in (await squadbus("supervise", "spawn", "gemini", *flags, *SMALL)).stderr
        assert "5 earlier" in (await squadbus("logs", "claude", "-n", "1")).stderr
        assert "not_a_person" in (await squadbus("logs", "claude", "--as", "claude", status=1)).stderr
        assert bob.json("logs", "alice/claude", status=1)[0]["code"] == "not_yours"
        assert bob.json("logs", handoff.id, status=1)[0]["code"] == "no_log"
        assert not (sandbox.home / ".claude/squadbus.json").exists()


@isolated
async def test_what_is_merely_found_stays_on_the_device(own_squad):
    alice, bob, store = own_squad.alice, await own_squad.member("bob"), Store(own_squad.alice.home)
    with Sandbox(SQUADBUS_HOME=alice.home) as sandbox:
        (private := sandbox.root / "job-hunt").mkdir()
        alice.json("supervise", "up")
        alice.json("supervise", "allow", "bob")
        sandbox.models["claude"].script(Shell("sleep 600"))
        command = ["claude", "-p", "go", "--dangerously-skip-permissions"]
        terminal = sandbox.open_terminal(command, cwd=private)
        name = f"claude-{terminal.pid}"
        await eventually(lambda: (found := status(alice, name)) and found.usage.usd)
        psutil.Process(terminal.pid).kill()
        [alert] = await eventually(lambda: private_alerts(alice.home, "alice"))
        assert "is dead" in alert.text and "job-hunt" in alert.text
        assert "sleep 600" in alice.run("logs", name).stdout

        launch(alice, "failing", "--", "false")  # Once this is told, anything before it would have been.
        async with alice.connect() as person:
            await eventually(lambda: person.history(kind="alert"))
            await eventually(lambda: not any(store.outbox.iterdir()))
            assert not any(policy.spent for policy in await person.policies())
        everything = alice.run("history", "--json").stdout + bob.run("supervise", "list", "--on", "alice").stdout
        assert "failing" in everything and name not in everything and "job-hunt" not in everything
        assert bob.json("supervise", "show", name, "--on", "alice", status=1)[0]["code"] == "unknown_agent"


@isolated
async def test_a_terminal_is_joined_and_an_alert_is_cleared_when_its_trouble_ends(own_squad):
    alice = own_squad.alice
    launch(alice, "asker", "--tmux", "--", sys.executable, "-c", "input('Delete it? [y/N] ')")
    with Sandbox(SQUADBUS_HOME=alice.home) as sandbox:
        async with alice.connect() as person:
            await eventually(lambda: person.history(kind="mail"))
            assert "at a prompt" in alice.run("needs").stdout
            terminal = sandbox.open_terminal([SQUADBUS, "supervise", "attach", "asker"])
            await terminal.shows("Delete it?")
            terminal.press("y", "Enter")
            await eventually(lambda: not alice.json("needs"))
    assert alice.json("supervise", "attach", "asker", status=1)[0]["code"] == "not_running"
