"""What the MCP server turns into while its agent is idle: the same process, in a third of the memory.

It imports next to nothing, and turns back when a request comes. The server keeps no state that could be lost.
"""

# Importing pathlib would cost more memory than the rest.
# ruff: noqa: PTH110
import _thread
import os
import select
import sys
import time

from squadbus.adapters import hook

RESTART_SECONDS = 2

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def find_caller(connections_file: str, folder: str) -> "dict[str, Any] | None":
    return hook.caller(connections_file, folder) if os.path.exists(connections_file) else None


def keep_daemon_running(caller: "dict[str, Any]") -> None:
    """An idle agent runs no hook, so nothing else would bring back a daemon that was killed."""

    def hold() -> None:
        while os.path.exists(home := caller["place"]["home"]):
            try:
                hook.ask(home, {"kind": "hold", "caller": caller}, None)
            except OSError:
                time.sleep(RESTART_SECONDS)

    _thread.start_new_thread(hold, ())


def become(module: str, *arguments: str) -> None:
    os.execv(sys.executable, [sys.executable, "-P", "-m", f"squadbus.adapters.{module}", *arguments])


def main(connections_file: str, folder: str, is_connected: str) -> None:
    if is_connected and (caller := find_caller(connections_file, folder)):
        keep_daemon_running(caller)
    select.select([0], [], [])
    become("relay", connections_file, folder, is_connected)


if __name__ == "__main__":
    main(*sys.argv[1:])
