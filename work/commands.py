"""Runs the setup and the check. They run a worker's code, so they act as that worker and never as the person."""

import asyncio
from pathlib import Path

from squadbus.changes.processes import environment, run_command
from squadbus.supervisor.driven import DrivenLaunch
from squadbus.work.acp.turns import Log
from squadbus.work.context import Context


class Commands:
    def __init__(self, context: Context, name: str, log: Log) -> None:
        self.output = ""  # of the last one
        self._context, self._name, self._log = context, name, log
        self._launch: DrivenLaunch | None = None

    async def run(self, command: str | None, folder: Path) -> str | None:
        """Its output if it failed."""
        if not command:
            return None
        self._launch = self._launch or DrivenLaunch.begin(self._context.store.home, self._name, folder)
        seconds = self._context.settings.command_minutes * 60
        outcome = await run_command(command, folder, seconds, self._launch.environment(environment()))
        self.output = f"$ {command}\n{outcome.output}".strip()
        self._log("output", self.output)
        return None if outcome.passed else outcome.output

    async def clean_copy(self, commit: str) -> Path:
        folder = self._context.store.merging
        await self._context.repository.clean_copy(folder, commit)
        return folder

    async def check_commit(self, commit: str) -> str | None:
        """Nothing that a worker left outside its commit can make this pass."""
        settings, folder = self._context.settings, await self.clean_copy(commit)
        return await self.run(settings.setup, folder) or await self.run(settings.check, folder)

    async def close(self) -> None:
        """Ends whatever they left running."""
        launch, self._launch = self._launch, None
        if launch is not None:
            await asyncio.to_thread(launch.end)
