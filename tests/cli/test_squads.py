"""One account in several squads."""

import json
import os
import subprocess

from tests.adapters.stand_in import Device, StandIn
from tests.squad import SQUADBUS, unique


async def test_each_repository_remembers_its_squad_with_no_variable(squad, tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUADBUS_HOME", "XDG_DATA"))}
    env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", f"{os.environ['HOME']}/.cache")}
    work, hobby, worktree = tmp_path / "work", tmp_path / "höbby project", tmp_path / "worktree"
    for repository in (work, hobby):
        subprocess.run(["git", "init", "-q", repository], check=True)
    git = ["git", "-C", hobby, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    subprocess.run([*git, "worktree", "add", "-q", worktree], check=True)
    (worktree / "src").mkdir()

    def run(cwd, *arguments):
        done = subprocess.run([SQUADBUS, *arguments, "--json"], cwd=cwd, env=env, capture_output=True, text=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def in_use(cwd):
        return next(row["name"] for row in run(cwd, "squad") if row["in_use"])

    bob = unique("bob")
    async with squad.alice.connect(presence=False) as alice:
        code, again = [(await alice.invite(name)).code for name in (bob, unique("bob"))]
    assert run(work, "join", code)[0]["squad"] == "acme"
    try:
        [started] = run(hobby, "up", "-d", "--squad", "Hobby", "--member", "me", "--listen", "127.0.0.1:0")
        assert [in_use(each) for each in (work, worktree / "src", tmp_path)] == ["acme", "hobby", "acme"]
        assert "me" in [row["name"] for row in run(worktree, "who")]
    finally:
        stopped = run(hobby, "down")
    assert stopped == [{"stopped": True}]
    assert run(hobby, "join", again)[0]["code"] == "already_joined"

    assert run(tmp_path, "squad", "use", "hobby")[0]["code"] == "no_repository"
    assert "acme, hobby" in run(work, "squad", "use", "nope")[0]["message"]
    run(tmp_path, "squad", "use", "hobby", "--default")
    assert (in_use(tmp_path), in_use(work)) == ("hobby", "acme")
    run(work, "squad", "remove", "hobby")
    assert in_use(hobby) == "acme"
    assert run(work, "squad", "add", str(tmp_path))[0]["code"] == "no_squad"
    assert run(work, "squad", "add", str(squad.alice.home))[0]["name"] == "acme-2"
    run(work, "squad", "add", started["home"])
    run(work, "squad", "use", "acme-2")
    rows = {row["name"]: (row["member"], row["in_use"]) for row in run(work, "squad", "list")}
    assert rows == {"acme": (bob, False), "acme-2": ("alice", True), "hobby": ("me", False)}


async def test_a_connected_agent_is_not_the_person_in_another_home(squad):
    device = Device(await squad.member())
    try:
        # Nothing in its environment names its own home.
        async with StandIn(device, env={"SQUADBUS_HOME": str(squad.alice.home)}) as agent:
            for command in (["inbox"], ["resume"], ["squad", "use", "acme"]):
                _, output, _ = await agent.run("env", "-u", "HOME", SQUADBUS, *command, "--json")
                assert json.loads(output)["code"] == "inside_agent"
    finally:
        device.close()
