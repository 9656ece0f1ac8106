"""Records what a release stores, for the upgrade tests. Every key in the result is made here and guards nothing.

Install the release in /tmp/squadbus-frozen/venv. Then, from a checkout, and with its servers on PATH:

    unshare -rnu sh -c 'ip link set lo up; hostname laptop
        /tmp/squadbus-frozen/venv/bin/python tests/upgrade/freeze.py'

It uses only what the release documents, so it imports nothing from the tests.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import msgspec

import squadbus

ROOT = Path("/tmp/squadbus-frozen")
DATA = ROOT / "data"
TARGET = Path(__file__).with_name(version("squadbus"))
CENTURY = 36_500


def run(member, *arguments, launching=()):
    command = [Path(sys.executable).with_name("squadbus"), *map(str, arguments), "--json", *launching]
    env = os.environ | {"SQUADBUS_HOME": str(DATA / member)}
    done = subprocess.run(command, env=env, cwd=DATA / "project", capture_output=True, text=True)
    assert done.returncode == 0, (arguments, done.stdout, done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def git(*arguments):
    author = "-c", "user.name=Alice", "-c", "user.email=alice@example.com"
    subprocess.run(["git", *author, *arguments], cwd=DATA / "project", check=True, capture_output=True)


def connect(member, agent=None, **options):
    return squadbus.connect(agent, home=DATA / member, **options)


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.1)


def found():
    """Returns the id of a device to revoke."""
    for folder in ("project", "user/.claude", "user/bin"):
        (DATA / folder).mkdir(parents=True)
    os.environ |= {"HOME": str(DATA / "user"), "PATH": f"{DATA / 'user/bin'}:{os.environ['PATH']}"}
    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "Start")
    run("alice", "up", "--detach", "--squad", "acme", "--member", "alice", "--listen", "127.0.0.1:4733")
    run("bea", "up", "--detach", "--squad", "beta", "--member", "bea", "--listen", "127.0.0.1:4743")
    run("bob-lost", "join", run("alice", "invite", "bob")[0]["code"])
    [lost] = run("bob-lost", "keys", "list")
    for name in ("bob", "carol"):
        run(name, "join", run("alice", "invite", name)[0]["code"])
    run("bea", "link", "accept", run("alice", "link", "invite", "beta")[0]["code"])
    return lost["id"]


async def mail(planner, coder):
    await coder.join_channel("#builds")
    asked = await planner.send("bob/coder", "The build is red")
    async for message in coder.inbox():
        if message.id == asked.id:
            await message.reply("Looking")
            break
    await planner.send("#builds", "Green again, med æøå 🎉", data={"run": 7})
    await planner.send("bob/coder", "The log", attachments=[await planner.attach(b"linker error\n" * 99, "build.log")])
    await planner.send("bob/coder", "My token is hunter2-hunter2")
    await planner.note("decision", "Pin the compiler", about="compiler", data={"version": 12})


async def work(alice, planner, coder, leaver):
    async def claimed(title, owner=coder, **terms):
        return await owner.claim((await planner.offer(title, f"{title}, please", batch="release", **terms)).id)

    done = await claimed("Done", evidence=["commit"], data={"run": 7})
    await done.add_step({"found": "the cause"})
    await done.complete("Pinned the compiler", evidence=["commit:HEAD"], folder=str(DATA / "project"))
    await (await claimed("Blocked")).block("No access")
    await (await claimed("Released")).release("Not mine")
    await (await claimed("Unproven", checker="alice")).complete("Have a look")
    for accept in (True, False):
        await (checked := await claimed("Checked", checker="alice")).complete("Have a look")
        await alice.check(checked.id, accept=accept, reason="I looked")
    await (moved := await claimed("Transferred")).transfer("alice/planner")
    await (await planner.claim(moved.id)).complete("Took over")
    await claimed("Orphaned", owner=leaver)
    await planner.cancel((await planner.offer("Cancelled")).id, "No longer needed")
    first = await planner.offer("Offered", batch="next", request_id="first", priority=5, deadline="2127-01-01")
    await planner.offer("Waiting", batch="next", after=[first.id])
    await planner.offer("Gated", batch="next", approval=True)
    await planner.offer("Dispatched", batch="sent", capability="python")
    await planner.dispatch("sent", "bob/coder")
    owned = await claimed("Claimed", lease=86_400)
    for verdict in (alice.approve, alice.deny, None):
        approval = await coder.request_approval(f"Deploy {verdict and verdict.__name__}", {"to": "staging"})
        if verdict:
            await verdict(approval.id)
    await coder.reserve("src/**", resources="database", folder=DATA / "project")
    await alice.set_policy("bob", claims=50, spend=100)
    await coder.report_spend(1.25)
    return {"id": owned.id, "fence": owned.fence}


async def live():
    async with (
        connect("alice") as alice,
        connect("alice", "planner") as planner,
        connect("bob", "coder", capabilities=["python"]) as coder,
        connect("bea", "tester") as tester,
    ):
        await mail(planner, coder)
        await alice.redact("hunter2-hunter2")
        async with connect("carol", "leaver") as leaver:
            owned = await work(alice, planner, coder, leaver)
        await alice.revoke("carol")
        await alice.grant("bob", "reviewer")
        await alice.pause(batch="sent", reason="Not yet")
        await alice.pause("alice/planner", reason="A moment")
        await alice.resume("alice/planner")
        await alice.share("beta", "alice/planner")
        run("bea", "link", "share", "acme", "bea/tester")

        async def is_shared():
            return planner.squad.links["beta"].theirs.shares and tester.squad.links["acme"].theirs.shares

        await until(is_shared)
        await tester.send("alice/planner@acme", "Hello from beta")
        await until(lambda: alice.history(text="beta", kind="mail"))
    run("bea", "down")
    run("alice", "send", "bea/tester@beta", "Waiting at the link", "--as", "planner")
    return owned


def devices(lost):
    run("alice", "keys", "revoke", lost)
    run("alice", "invite", "dave")
    run("alice", "retention", "--mail", f"{CENTURY}d")
    run("alice", "senders", "allow", "bob")
    run("alice", "senders", "block", "mallory")
    (DATA / "user/.claude/settings.json").write_text('{\n  "theme": "dark"\n}\n')
    for vendor in ("claude", "codex", "gemini", "opencode"):
        run("alice", "connect", vendor)
    run("alice", "change", "init", "acme/widgets", "--check", "tests")
    git("add", ".squadbus")
    git("commit", "-m", "Add the merge policy")
    git("clone", "--bare", ".", "../remote.git")
    git("remote", "add", "origin", "../remote.git")
    git("push", "origin", "HEAD:refs/heads/integration")
    run("bob", "change", "attest", "HEAD", "--verdict", "approve")
    run("alice", "supervise", "up", "--no-discover", "--webhook", "http://127.0.0.1:9/alerts")
    run("alice", "supervise", "allow", "bob")
    run("alice", "supervise", "spawn", "sleeper", "--cpus", "0.001", "--budget", "2", launching=("--", "sleep", "600"))
    run("alice", "supervise", "stop", "sleeper")
    launches = run("alice", "supervise", "list", "--all")
    run("alice", "supervise", "down")
    tokens = {
        kind: run("alice", "gateway", "token", "add", f"{kind}-caller", "--for", kind)[0] for kind in ("a2a", "mcp")
    }
    return {"tokens": tokens, "launches": launches}


async def contents():
    async with connect("alice", presence=False) as alice:
        return {
            "root": alice.home.profile.root,
            "records": [record async for record in alice.replay()],
            "handoffs": [await alice.handoff(handoff.id) async for handoff in alice.handoffs()],
            "policies": await alice.policies(),
            "members": list(alice.squad.members.values()),
            "pauses": alice.squad.pauses,
        }


def install_service():
    for program in ("systemctl", "loginctl"):
        (DATA / "user/bin" / program).symlink_to("/bin/true")
    # With no service manager to start the hub, `install` waits in vain, but the unit is written by then.
    command = [Path(sys.executable).with_name("squadbus"), "hub", "install"]
    with subprocess.Popen(command, env=os.environ | {"SQUADBUS_HOME": str(DATA / "alice")}) as installing:
        asyncio.run(until(lambda: asyncio.to_thread(lambda: list(DATA.glob("user/.config/systemd/user/*.service")))))
        installing.terminate()
    shutil.rmtree(DATA / "user/bin")


def packed(entry):
    is_junk = entry.name.endswith((".log", ".sample")) or "/.cache" in entry.name
    return None if is_junk else entry


shutil.rmtree(DATA, ignore_errors=True)
shutil.rmtree(TARGET, ignore_errors=True)
TARGET.mkdir()
try:
    lost = found()
    facts = {"owned": asyncio.run(live())} | devices(lost) | asyncio.run(contents())
    run("alice", "backup", TARGET / "acme.backup")
    run("alice", "export", TARGET / "acme.jsonl")
finally:
    for home in ("alice", "bea"):
        run(home, "down")
install_service()
(TARGET / "facts.json").write_bytes(msgspec.json.encode(facts) + b"\n")
for reserve in DATA.glob("*/hub/reserve"):
    reserve.write_bytes(bytes(reserve.stat().st_size))  # Zeros pack to nothing.
with tarfile.open(TARGET / "homes.tar.xz", "w:xz") as archive:
    archive.add(DATA, ".", filter=packed)
