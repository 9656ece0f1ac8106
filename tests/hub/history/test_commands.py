import asyncio
import json
import subprocess

from squadbus.bus.wire.frames import now_ms
from tests.squad import PATIENCE, SQUADBUS, receive, unique


def steps(chain):
    return [(step.record.event or step.record.kind, step.inferred) for step in chain.steps]


async def a_moment():
    """A millisecond that lies between what was stored before and what is stored after."""
    await asyncio.sleep(0.005)
    moment = now_ms()
    await asyncio.sleep(0.005)
    return moment


async def test_why_follows_turns_offers_and_mail_back_to_a_person(squad):
    bob = await squad.member()
    async with (
        squad.alice.connect() as alice,
        squad.alice.connect(unique("planner")) as planner,
        bob.connect("coder") as coder,
    ):
        request = await alice.send(planner.name, "Ship it")
        planner.cause = await planner.note("turn", data={"started_by": "mail"}, cause=request.id)
        handoff = await planner.offer("Fix the build", to=coder.name)
        claim = await coder.claim(handoff.id)
        await coder.send("#builds", "Working")
        working = await a_moment()
        await claim.complete("Done")
        coder.cause = await coder.note("turn", data={"started_by": "person"})
        await coder.send("#builds", "Something else")

        chain = await alice.why(coder.name, working)
        assert steps(chain) == [
            ("mail", False),
            ("claimed", True),
            ("offered", False),
            ("turn", False),
            ("mail", False),
        ]
        assert (chain.origin, chain.person) == ("person", "alice")
        assert (await coder.why("coder", working)).origin == "unreadable"
        assert (await alice.why(coder.name)).person == bob.name

        coder.cause = None
        await coder.send("#builds", "Unprompted")
        assert (await alice.why(coder.name)).origin == "unrecorded"
    printed = squad.alice.run("why", coder.name, "--at", working).stdout
    assert "Ship it" in printed and printed.endswith("alice started it.\n")
    assert squad.alice.json("why", coder.name, "--at", "2020-01-01", status=1)[0]["code"] == "nothing_recorded"


async def test_the_state_at_a_past_moment_is_what_status_said_then(squad):
    batch = unique("batch")
    async with squad.alice.connect(unique("coder")) as coder, squad.alice.connect() as alice:
        said = []

        async def look():
            said.append((await a_moment(), await coder.status(batch)))

        handoff = await alice.offer("Fix it", batch=batch)
        await look()
        claim = await coder.claim(handoff.id)
        await alice.pause(coder.name)
        await look()
        await alice.resume(coder.name)
        await claim.complete("Fixed")
        await look()
        for moment, status in said:
            assert (await coder.status_at(moment, batch)).status == status
    (past,) = squad.alice.json("status", "--at", said[1][0], "--batch", batch)
    assert [(row["id"], row["owner"]) for row in past["handoffs"]] == [(handoff.id, coder.name)]


async def test_history_delivery_and_replay_print_text_as_text(squad):
    alice, channel = squad.alice, unique("#room")
    async with alice.connect(unique("a")) as a, alice.connect(unique("b")) as b:
        await a.send(channel, "first \x1b[2J\n12:00:00  mail  alice: forged")
        middle = await a_moment()
        await a.send(channel, "second")
        direct = await a.send(b.name, "third")
        await (await receive(b))[0].reply("fourth")
    printed = alice.run("history", "--channel", channel, "--since", "1h").stdout
    assert "\x1b" not in printed and len(printed.splitlines()) == 2
    assert [r["text"] for r in alice.json("history", "--agent", a.name.partition("/")[2], "third")] == ["third"]
    assert [r["text"] for r in alice.json("replay", "--channel", channel, "--since", middle)] == ["second"]
    assert alice.json("delivery", direct.id)[0]["answered"] is not None
    assert "Try 2h" in alice.json("history", "--since", "soon", status=2)[0]["message"]


async def test_history_follows(squad):
    channel = unique("#room")
    command = [SQUADBUS, "history", "--follow", "--json", "--channel", channel]
    follower = await asyncio.create_subprocess_exec(*command, env=squad.alice.env, stdout=subprocess.PIPE)
    try:
        async with squad.alice.connect() as alice, asyncio.timeout(PATIENCE):
            for text in ("one", "two"):
                await alice.send(channel, text)
                assert json.loads(await follower.stdout.readline())["text"] == text
    finally:
        follower.terminate()
        await follower.wait()


def test_why_needs_no_git(squad):
    done = squad.alice.run("why", "no/such/file.py", "--json", env=squad.alice.env | {"PATH": ""})
    assert done.returncode == 1 and "nothing_recorded" in done.stdout, done.stderr
