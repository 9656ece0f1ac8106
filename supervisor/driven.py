"""Launches that another program starts and drives, such as the workers of `squadbus work`.

They need no running supervisor, and one that runs leaves them to their driver. Each call here blocks.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import psutil

from squadbus.base.files import read_json, write_json
from squadbus.base.process import ProcessId, started_at
from squadbus.identity.keys import random_token
from squadbus.supervisor import processes
from squadbus.supervisor.launch import digests

FOLDER = "supervisor/driven"


class DrivenLaunch(msgspec.Struct, kw_only=True):
    """On disk from before its process starts, so that no crash of the driver leaves a process that nobody knows."""

    version: Literal[1] = 1
    id: str
    home: str
    name: str  # The agent as which its processes act.
    cwd: str
    vendor: str | None = None
    model: str | None = None
    driver: ProcessId
    process: ProcessId | None = None

    @classmethod
    def begin(
        cls, home: Path, name: str, cwd: Path, *, vendor: str | None = None, model: str | None = None
    ) -> "DrivenLaunch":
        driver, launch_id = ProcessId.of(psutil.Process()), random_token()[:10]
        launch = cls(id=launch_id, home=str(home), name=name, cwd=str(cwd), vendor=vendor, model=model, driver=driver)
        write_json(launch._file, launch)
        return launch

    def environment(self, base: Mapping[str, str] = os.environ) -> dict[str, str]:
        """What to start its process with."""
        return processes.inheritable(base) | processes.marks(Path(self.home), self.id, self.name)

    def started(self, pid: int) -> None:
        try:
            self.process = ProcessId.of(psutil.Process(pid))
        except psutil.NoSuchProcess:
            return  # What it left behind is still found by its mark.
        write_json(self._file, self)

    def members(self) -> set[psutil.Process]:
        """Its living processes."""
        return processes.launch_tree([self.process.find() if self.process else None], self.id)

    def suspend(self) -> None:
        processes.suspend_tree(self.process, self.id)

    def resume(self) -> None:
        processes.continue_tree(self.process, self.id)

    def end(self) -> None:
        """Ends whatever is left of its processes, and then forgets the launch."""
        driver = self.driver.find()  # Nothing of the launch is older than its driver.
        processes.end_tree(self.process, self.id, since=started_at(driver) if driver else 0)
        self._file.unlink(missing_ok=True)

    def public_record(self, argv: Sequence[str], prompt: str | None = None) -> dict[str, Any]:
        """The data of a `launch` note, which attestations cite."""
        shown = {name: getattr(self, name) for name in ("version", "id", "name", "cwd", "vendor", "model", "process")}
        return dict(msgspec.to_builtins(shown), **digests(argv, prompt))

    @property
    def _file(self) -> Path:
        return Path(self.home, FOLDER, f"{self.id}.json")


def driven_launches(home: Path) -> list[DrivenLaunch]:
    launches = []
    for path in (home / FOLDER).glob("*.json"):
        try:
            launches.append(read_json(path, DrivenLaunch))
        except FileNotFoundError:
            continue  # It has just ended.
    return launches


def end_abandoned(home: Path) -> list[DrivenLaunch]:
    """Ends the launches whose driver has died, and returns them."""
    abandoned = [launch for launch in driven_launches(home) if not launch.driver.find()]
    for launch in abandoned:
        launch.end()
    return abandoned
