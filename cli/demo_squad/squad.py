"""A hub in a temporary folder, its members' homes, and the agents' processes."""

import asyncio
import os
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path

from squadbus.base.programs import python_command, read_start
from squadbus.base.resource import Resource
from squadbus.cli.demo_squad import agents, hub_process
from squadbus.hub.run.binaries import NATS, REDIS, find_or_fetch
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent, connect
from squadbus.sdk.joining import join

PATIENCE_SECONDS = 60


class DemoSquad(Resource):
    folder: Path
    operator: Agent

    def __init__(self, pace: float) -> None:
        super().__init__()
        self.pace = pace  # 1 is a speed to watch at; less is quicker
        self.processes: dict[str, Process] = {}

    async def admit(self, member: str) -> None:
        await join((await self.operator.invite(member)).code, home=self.folder / member)

    async def start_agent(self, address: str) -> None:
        command = python_command(agents.__name__, address, str(self.folder / member_of(address)), str(self.pace))
        with self.log_of(address).open("wb") as log:
            self.processes[address] = await asyncio.create_subprocess_exec(
                *command,
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=log,
                cwd=self.folder,
                pass_fds=[self._lifeline],
                start_new_session=True,
            )

    def log_of(self, address: str) -> Path:
        return self.folder / f"{address.replace('/', '-')}.log"

    async def _open(self) -> None:
        for server in (NATS, REDIS):
            find_or_fetch(server)  # here, where a person can see that a download is under way
        far_end, self._lifeline = os.pipe()
        try:
            self._hub = await asyncio.create_subprocess_exec(
                *python_command(hub_process.__name__), stdin=far_end, stdout=PIPE, start_new_session=True
            )
        finally:
            os.close(far_end)
        self._cleanup.push_async_callback(self._end_processes)
        assert self._hub.stdout is not None
        line = await self._hub.stdout.readline()
        self.folder = Path(read_start(line, "The demo's hub did not start, for the reason above."))
        operator = connect(home=self.folder / hub_process.OPERATOR, presence=False, patience=PATIENCE_SECONDS)
        self.operator = await self._cleanup.enter_async_context(operator)

    async def _end_processes(self) -> None:
        for process in self.processes.values():
            with suppress(ProcessLookupError):
                process.kill()
        os.close(self._lifeline)
        for process in (*self.processes.values(), self._hub):
            await process.wait()
