"""A home's background programs. Each holds a lock while it runs, so starting one twice does no harm."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from squadbus.base.errors import Refused
from squadbus.base.files import private_folder, read_json, try_lock, write_json
from squadbus.base.process import ProcessId, end_all

_GRACE_SECONDS = 5


class Daemon(NamedTuple):
    module: str  # run as `python -m MODULE HOME`
    home: Path
    folder: Path  # of its lock, its record and its log

    @property
    def log(self) -> Path:
        return self.folder / "log"

    def find(self) -> psutil.Process | None:
        with suppress(OSError, Refused):
            return read_json(self.folder / "process.json", ProcessId).find()
        return None

    def start(self) -> None:
        """Does not wait for it. The shell between exits at once, so that the program is nobody's child."""
        if self.find() is None:
            private_folder(self.folder)
            command = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", self.module, str(self.home)]
            with self.log.open("ab") as log:
                subprocess.run(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=os.sep,
                    start_new_session=True,
                    check=True,
                )

    def take_over(self) -> bool:
        """For the program itself. False if another copy is running."""
        if try_lock(self.folder / "lock") is None:
            return False
        write_json(self.folder / "process.json", ProcessId.of(psutil.Process()))
        return True

    def stop(self) -> None:
        end_all(lambda: list(filter(None, [self.find()])), _GRACE_SECONDS)


def notifier(home: Path) -> Daemon:
    return Daemon("squadbus.views.notify", home, home / "notify")


def start_notifier(home: Path) -> None:
    """Whatever starts a squad's work calls this, so that notifications carry on after the machine has restarted."""
    if (notifier(home).folder / "targets.json").exists():
        notifier(home).start()
