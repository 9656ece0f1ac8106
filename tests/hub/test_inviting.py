"""`invite` and `join` offer to allow the other member as a sender."""

import os
import pty
import subprocess

from squadbus.adapters.senders import load_senders
from tests.squad import SQUADBUS, Member, unique


def at_a_terminal(member, answer, *arguments):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, answer)
        command = [SQUADBUS, *arguments]
        done = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, env=member.env, check=True)
        return done.stdout.decode()
    finally:
        os.close(ours)
        os.close(theirs)


def test_each_side_is_asked_and_only_a_yes_allows(squad, tmp_path):
    bob, eve = (Member(name := unique("bob"), tmp_path / name) for _ in range(2))
    code = at_a_terminal(squad.alice, b"y\n", "invite", bob.name).split()[0]
    at_a_terminal(bob, b"\n", "join", code)
    eve.json("join", squad.alice.json("invite", eve.name)[0]["code"], "--allow")
    allowed = load_senders(squad.alice.home).named("allowed")
    assert bob.name in allowed and eve.name not in allowed
    assert [load_senders(member.home).named("allowed") for member in (bob, eve)] == [[], ["alice"]]


def test_a_link_invite_needs_a_finite_number_of_hours(squad):
    assert squad.alice.json("link", "invite", "beta", "--hours", "nan", status=2)[0]["code"] == "usage"
