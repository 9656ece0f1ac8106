"""Which vendor process a request came from. The kernel names the caller, as its own idea of its pid may be wrong."""

from pathlib import PurePath
from typing import NamedTuple

import psutil

from squadbus.base.process import ProcessId, command_of, environment_of
from squadbus.vendors.catalog import VENDORS
from squadbus.vendors.wiring import WORKER_VARIABLE

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "ksh", "tcsh"})


class Peer(NamedTuple):
    """A hook program or an MCP server, and the vendor's process that started it."""

    process: psutil.Process
    host: psutil.Process

    @classmethod
    def of(cls, pid: int) -> "Peer | None":
        """None for a caller that is outside this process's PID namespace."""
        if pid == 0:
            return None
        process = psutil.Process(pid)
        host = process.parent()
        while host and host.name() in _SHELLS:
            host = host.parent()
        if host is None:
            raise psutil.NoSuchProcess(pid)
        return cls(process, host)

    @property
    def started(self) -> float:
        """On the clock of `ProcessId.since_boot`."""
        return ProcessId.of(self.process).since_boot

    def is_foreign_to(self, vendor: str) -> bool:
        """Some CLIs also run another vendor's hooks, and a worker is on the bus without any."""
        words = [word for word in command_of(self.host) if not word.startswith("-")] or [""]
        is_script = PurePath(words[0]).name in ("node", "bun")
        program = PurePath(words[:2][-1] if is_script else words[0]).name.lstrip(".")
        is_other = any(other.program == program for name, other in VENDORS.items() if name != vendor)
        return is_other or bool(environment_of(self.host).get(WORKER_VARIABLE))
