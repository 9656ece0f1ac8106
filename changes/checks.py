"""Running a check on exactly one commit."""

import asyncio
import tempfile
from pathlib import Path

import msgspec

from squadbus.changes.processes import NO_HOOKS, Outcome, environment, run_command, run_git

CHECK_SECONDS = 3600
# A check runs the change's own code, which has no use for the credentials that the gate merges with.
_WITHHELD = ("SQUADBUS_", "GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


class CleanCheckout(msgspec.Struct, frozen=True):
    """Runs a command in a temporary clone of `repository`, which holds the commit's files and nothing else."""

    repository: Path
    command: str
    setup: str | None = None
    seconds: float = CHECK_SECONDS

    async def __call__(self, commit: str) -> str | None:
        """The output if it failed."""
        outcome = await self.run(commit)
        return None if outcome.passed else outcome.output

    async def run(self, commit: str) -> Outcome:
        variables = {name: value for name, value in environment().items() if not name.startswith(_WITHHELD)}
        temporary = tempfile.TemporaryDirectory(prefix="squadbus-check-", ignore_cleanup_errors=True)
        folder = Path(temporary.name)
        try:
            await run_git(
                self.repository, "clone", "--quiet", "--shared", "--no-checkout", "--template=", ".", str(folder)
            )
            await run_git(folder, "remote", "remove", "origin")
            await run_git(folder, "checkout", "--quiet", "--detach", commit, env=NO_HOOKS)
            if self.setup and not (outcome := await run_command(self.setup, folder, self.seconds, variables)).passed:
                return outcome
            return await run_command(self.command, folder, self.seconds, variables)
        finally:
            await asyncio.to_thread(temporary.cleanup)
