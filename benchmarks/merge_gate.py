"""The merge gate's commands, on a plain git remote: `python -m benchmarks.merge_gate [SCALE]`.

At scale 1 the timed change has 5 commits, beside 3 other open changes and 50 open handoffs.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from benchmarks.storage import timed
from squadbus.changes.git import GitRemote
from squadbus.changes.landing import Repository
from squadbus.changes.reviews import ChangeControl
from tests.changes.world import Remote
from tests.squad import Squad

POLICY = """
version = 1
repository = "acme/widgets"
independence = "agent"
roles = ["reviewer"]
checks = ["tests"]
commands.tests = "true"
"""


async def fill(squad: Squad, remote: Remote, scale: int) -> None:
    repository = Repository(GitRemote(str(remote.bare), squad.path / "mirrors"))
    async with squad.alice.connect("coder") as coder, squad.alice.connect("reviewer"):
        await asyncio.gather(*(coder.offer(f"Task {number}") for number in range(50 * scale)))
        for number in range(3 * scale):
            remote.commit(f"other{number}", {f"other{number}": "text"})
            await ChangeControl(coder, repository).propose(f"other{number}")
    for number in range(5 * scale):
        remote.commit("fix", {f"file{number}": "text"}, onto="fix" if number else "integration")


def main(path: Path, scale: int) -> None:
    remote = Remote(path, POLICY)
    with Squad(path) as squad:
        asyncio.run(fill(squad, remote, scale))
        for command in (
            "propose fix --as coder",
            "attest HEAD --verdict approve --as reviewer",
            "check fix",
            "open",
            "merge fix",
            "list",
        ):
            with timed(f"change {command.split()[0]}"):
                squad.alice.run("change", *command.split(), cwd=remote.work).check_returncode()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1)
