"""The command line, as a new user meets it."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from squadbus.cli.main import COMMANDS, squadbus
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import processes
from tests.squad import SQUADBUS, Member, eventually, unique

FOUND = ("--squad", "acme", "--member", "alice", "--listen", "127.0.0.1:0")


@pytest.fixture
def alice(tmp_path):
    member = Member("alice", tmp_path / "a home with spaces" / ("deep" * 30))
    yield member
    processes.stop_all(HubFolder(member.home / "hub"))


def hub_processes(member):
    return processes.living(HubFolder(member.home / "hub"))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_two_members_exchange_mail_and_work_while_an_operator_pauses_them(alice, tmp_path):
    alice.json("up", "--detach", *FOUND)
    bob, code = Member("bob", tmp_path / "bob"), alice.json("invite", "Bob")[0]["code"]
    assert bob.json("join", code) == [{"member": "bob", "squad": "acme"}]
    assert Member("eve", tmp_path / "eve").json("join", code, status=1)[0]["code"] == "invite_used"

    assert bob.json("inbox", "--as", "coder") == []
    (sent,) = alice.json("send", "coder", "The build is red", "--as", "planner")
    (message,) = bob.json("inbox", "--as", "Coder")
    assert (message["id"], message["sender"], message["text"]) == (sent["id"], "alice/planner", "The build is red")
    assert bob.json("inbox", "--as", "coder") == []
    assert {"alice/planner", "bob/coder"} <= {one["name"] for one in alice.json("who")}

    offer = ("handoff", "offer", "Fix it", "--batch", "release", "--request-id", "one", "--as", "planner")
    assert alice.json(*offer) == alice.json(*offer) == [{"id": "acme-1", "state": "offered"}]
    assert bob.json("pause", status=1)[0]["code"] == "not_operator"
    alice.json("pause", "--batch", "release", "--reason", "Freeze")
    claim = ("handoff", "claim", "--batch", "release", "--as", "coder")
    assert bob.json(*claim, status=1)[0]["code"] == "paused"
    alice.json("resume", "--batch", "release")
    fence = bob.json(*claim)[0]["fence"]
    complete = ("handoff", "complete", "acme-1", "--result", "Pinned", "--as", "coder", "--fence")
    assert bob.json(*complete, fence - 1, status=1)[0]["code"] == "stale_fence"
    bob.json(*complete, fence)
    (shown,) = alice.json("handoff", "show", "acme-1")
    assert (shown["state"], shown["owner"], shown["result"]) == ("done", None, "Pinned")
    assert "Handoffs: 1 done" in alice.run("status", "--full").stdout
    assert {finding["verdict"] for finding in alice.json("doctor") + bob.json("doctor")} == {"ok"}

    running = hub_processes(alice).values()
    assert alice.json("up", "--detach", status=1)[0]["code"] == "hub_running"
    assert alice.json("down") == [{"stopped": True}]
    assert running and all(map(has_ended, running))
    assert bob.json("send", "alice", "Anyone?", status=3)[0]["code"] == "hub_unreachable"
    assert "squadbus up" in alice.json("doctor", status=1)[-1]["text"]
    alice.json("up", "--detach")
    assert [found["state"] for found in bob.json("handoff", "list")] == ["done"]


async def test_up_restarts_what_dies_and_ctrl_c_leaves_nothing(alice):
    command = [SQUADBUS, "up", "--json", *FOUND]
    with subprocess.Popen(command, env=alice.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as up:
        try:
            assert not json.loads(up.stdout.readline())["address"].endswith(":4222")
            first = hub_processes(alice)["nats-server"]
            first.kill()
            await eventually(lambda: hub_processes(alice).get("nats-server") not in (None, first))
            children = psutil.Process(up.pid).children(recursive=True)
        finally:
            up.send_signal(signal.SIGINT)
    assert up.returncode == 0
    assert len(children) >= 4 and all(map(has_ended, children))


async def test_what_a_killed_runner_left_is_cleared_by_the_next_up(alice):
    alice.json("up", "--detach", *FOUND)
    before = hub_processes(alice)
    before["runner"].kill()
    await eventually(lambda: has_ended(before["runner"]))
    alice.json("up", "--detach")
    assert all(map(has_ended, before.values()))


def test_up_names_a_port_that_is_taken(alice):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (refusal,) = alice.json("up", "--detach", "--listen", f"127.0.0.1:{taken.getsockname()[1]}", status=1)
    assert refusal["code"] == "port_taken"


def test_a_first_up_on_a_terminal_locks_the_persons_key_but_not_the_agents(alice):
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(SQUADBUS, [SQUADBUS, "up", "--detach", *FOUND], alice.env)
    for prompt in (b"(empty for none): ", b"again: ", b"is up"):
        seen = b""
        while prompt not in seen:
            seen += os.read(terminal, 1000)
        os.write(terminal, b"open sesame\n" * prompt.endswith(b": "))
    assert os.waitpid(pid, 0)[1] == 0
    os.close(terminal)
    assert alice.json("pause", status=1)[0]["code"] == "passphrase_needed"
    assert alice.json("status", "--as", "coder")[0]["me"] == "alice/coder"
    assert alice.run("pause", env=alice.env | {"SQUADBUS_PASSPHRASE": "open sesame"}).returncode == 0


def test_a_peers_text_stays_text(squad):
    name, hostile = unique("reader"), "\x1b[2J\x9b31m\u202e[red]\n12:00:00  alice  forged-1"
    squad.alice.json("status", "--as", name)
    id = squad.alice.json("handoff", "offer", hostile, "--text", hostile, "--to", name, "--priority", 1000)[0]["id"]
    assert squad.alice.run("send", name, "-", input=hostile).returncode == 0
    for command in (["inbox"], ["status"], ["handoff", "list"], ["handoff", "show", id], ["history", "--agent", name]):
        printed = squad.alice.run(*command, "--as", name).stdout
        assert "[red]" in printed and not set(printed) & set("\x1b\x9b\u202e")
        assert "\n12:00:00" not in printed
    printed = squad.alice.run("handoff", "show", id, "--json").stdout
    assert printed.isascii() and json.loads(printed)["text"] == hostile


@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [
        (["who"], 1, "no_squad"),
        (["join", "nonsense"], 1, "bad_invite"),
        (["up", "--listen", "nonsense"], 1, "bad_address"),
        (["send", "bob"], 2, "usage"),
        (["send", "bob", "hi", "--data", "{"], 2, "usage"),
        (["handoff", "complete", "acme-1"], 2, "usage"),
        (["policy", "set", "bob", "--spend", "nan"], 2, "usage"),
    ],
)
def test_mistakes_have_a_code_and_an_exit_status(alice, arguments, status, code):
    assert alice.json(*arguments, status=status)[0]["code"] == code


def leaves(command, path=()):
    if not hasattr(command, "list_commands"):
        return [(path, command)]
    return [
        leaf for name in command.list_commands(None) for leaf in leaves(command.get_command(None, name), (*path, name))
    ]


def test_every_command_has_help_and_takes_json_and_as():
    assert len(leaves(squadbus)) > sum(map(len, COMMANDS.values()))
    for path, command in leaves(squadbus):
        options = {option for parameter in command.params for option in parameter.opts}
        assert command.help and {"--json", "--as"} <= options, path


def test_importing_the_package_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import squadbus; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("squadbus", "nats", "msgspec", "asyncio"))] == ["squadbus"]
