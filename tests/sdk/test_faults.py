"""The SDK and the mail commands as processes, and in awkward surroundings: a fork, a closed output, a reused name."""

import subprocess
import sys

import pytest

from squadbus import Message, Refused
from tests.squad import SQUADBUS, eventually, receive, unique, unread

FORKING = """
import multiprocessing, sys, squadbus
lead, worker, batch = sys.argv[1:]

def work():
    try:
        parent.status()
    except squadbus.Refused as refusal:
        with squadbus.blocking.connect(worker, patience=60) as own:
            own.claim(batch=batch).complete(refusal.code)

with squadbus.blocking.connect(lead, patience=60) as parent:
    offered = parent.offer("Job", batch=batch)
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    print(offered.outcome(60).result)
    child.join()
    print(parent.status().me)
"""


def test_a_forked_child_connects_anew_and_leaves_its_parent_working(squad):
    names = unique("lead"), unique("worker"), unique("batch")
    printed = subprocess.check_output([sys.executable, "-c", FORKING, *names], env=squad.alice.env, timeout=120)
    assert printed.decode().split() == ["forked", f"alice/{names[0]}"]


async def test_mail_stays_unread_unless_it_could_be_printed(planner, bob):
    await planner.send(bob.name, "done ✅")
    for redirection in (">&-", ">/dev/full") if sys.platform == "linux" else (">&-",):
        done = subprocess.run(["sh", "-c", f'"$0" inbox {redirection}', SQUADBUS], env=bob.env, capture_output=True)
        assert done.returncode != 0
    assert r"done \u2705" in bob.run("inbox", env=bob.env | {"PYTHONIOENCODING": "latin-1"}).stdout
    assert bob.json("inbox") == []


async def test_a_reply_never_goes_to_a_later_member_of_the_same_name(squad, planner, bob):
    async with bob.connect("coder") as coder:
        await coder.send(planner.name, "What is the password?")
        await coder.offer("Work", to=planner.name)
    async with squad.alice.connect() as operator:
        await eventually(lambda: operator.history(kind="notice", to=planner.name))
        mailbox = await planner.mailbox()
        await mailbox.catch_up()
        messages = [Message(planner, letter) for letter in mailbox.unread]
        await operator.revoke(bob.name)
    namesake = await squad.member(bob.name)
    async with namesake.connect("coder") as coder:
        await planner.session.directory.refresh()
        assert len(messages) == 2
        for message in messages:
            with pytest.raises(Refused, match="has left the squad"):
                await message.reply("Swordfish")
        await coder.send(planner.name, "Hello")
        await next(one for one in await unread(planner) if one.text == "Hello").reply("Welcome")
        assert [message.text for message in await unread(coder)] == ["Welcome"]


async def test_an_offer_of_work_that_is_over_is_not_shown(planner, bob):
    async with bob.connect("coder") as coder:
        done, open = [await planner.offer(title, to=coder.name) for title in ("Done", "Open")]
        await (await coder.claim(done.id)).complete()
        assert (await receive(coder))[0].notice.about == open.id


def test_channels_are_joined_listed_and_left_from_the_command_line(squad):
    me, channel = ("--as", unique("reader")), f"#{unique('news')}"
    assert squad.alice.json("channel", "join", channel, *me) == [{"channel": channel}]
    assert squad.alice.json("channel", "list", *me) == [{"channel": channel}]
    squad.alice.json("channel", "leave", channel, *me)
    assert squad.alice.json("channel", "list", *me) == []


async def test_a_revoked_member_is_told_so_every_time(squad, bob):
    async with squad.alice.connect() as operator:
        await operator.revoke(bob.name)
    for _ in range(30):
        with pytest.raises(Refused, match="login_refused"):
            async with bob.connect():
                pass
