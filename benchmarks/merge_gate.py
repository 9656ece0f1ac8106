"""The merge gate's commands and its MCP tool: `python -m benchmarks.merge_gate [SCALE]`.

At scale 1 the timed change has 5 commits, beside 3 other open changes and 50 open handoffs. It runs on a git remote on
this disk, and then on a stand-in for GitHub. That one is slow in its own ways, so what counts there is the traffic.
"""

import asyncio
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from mcp import Client, StdioServerParameters

from benchmarks.storage import timed
from squadbus.changes.forge import Forge
from squadbus.changes.git import GitRemote
from squadbus.changes.github import GitHub
from squadbus.changes.landing import Repository
from squadbus.changes.reviews import ChangeControl
from tests.changes import github_stand_in
from tests.changes.world import Remote
from tests.squad import SQUADBUS, Squad

POLICY = """
version = 1
repository = "acme/widgets"
independence = "agent"
roles = ["reviewer"]
checks = ["tests"]
commands.tests = "true"
"""
COMMANDS = (
    "propose fix --as coder",
    "attest HEAD --verdict approve --as reviewer",
    "check fix",
    "open",
    "merge fix",
)


async def fill(squad: Squad, remote: Remote, forge: Forge, scale: int) -> None:
    async with squad.alice.connect("coder") as coder, squad.alice.connect("reviewer"):
        await asyncio.gather(*(coder.offer(f"Task {number}") for number in range(50 * scale)))
        for number in range(3 * scale):
            remote.commit(f"other{number}", {f"other{number}": "text"})
            await ChangeControl(coder, Repository(forge)).propose(f"other{number}")
    for number in range(5 * scale):
        remote.commit("fix", {f"file{number}": "text"}, onto="fix" if number else "integration")


async def attest_over_mcp(squad: Squad, remote: Remote) -> None:
    arguments = ["change", "mcp", "--as", "reviewer"]
    server = StdioServerParameters(command=SQUADBUS, args=arguments, env=squad.alice.env, cwd=remote.work)
    review = {"commit": remote.tip("other0"), "verdict": "approve", "summary": "It is right"}
    async with Client(server) as client:
        with timed("the MCP tool attest"):
            result = await client.call_tool("attest", review)
    assert not result.is_error, result


def on_git(path: Path, scale: int) -> None:
    remote = Remote(path, POLICY)
    with Squad(path) as squad:
        asyncio.run(fill(squad, remote, GitRemote(str(remote.bare), Path(squad.alice.home, "mirrors")), scale))
        for command in (*COMMANDS, "list"):
            with timed(f"change {command.split()[0]}"):
                squad.alice.run("change", *command.split(), cwd=remote.work).check_returncode()
        asyncio.run(attest_over_mcp(squad, remote))


def on_github(path: Path, scale: int) -> None:
    remote, token = Remote(path, POLICY), github_stand_in.TOKEN
    github_stand_in.PAGE = 100
    with Squad(path) as squad, closing(github_stand_in.StandIn(remote.bare)) as github:
        asyncio.run(fill(squad, remote, GitHub("acme/widgets", token, github.url), scale))
        env = squad.alice.env | {"GITHUB_TOKEN": token, "GITHUB_API_URL": github.url}
        for command in COMMANDS:
            github.traffic.clear()
            with timed(f"change {command.split()[0]}, on GitHub"):
                arguments = *command.split(), "--github", "acme/widgets"
                squad.alice.run("change", *arguments, cwd=remote.work, env=env).check_returncode()
            print(f"  {github.traffic['requests']} requests on {github.traffic['connections']} connections")


if __name__ == "__main__":
    for measure in (on_git, on_github):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1)
