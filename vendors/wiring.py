"""What a vendor's settings must hold for it to run squadbus's hook program and MCP server."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

SERVER = "squadbus"
HOOK_SECONDS = 30
ASK_SECONDS = 24 * 3600  # how long a permission prompt can be answered from afar
WAKE_STATUS = 75  # how the hook program's waiter exits when there is reason to start a turn
WORKER_VARIABLE = "SQUADBUS_WORKER"  # set for a CLI that `squadbus work` drives, and puts on the bus by itself
SESSION_ARGUMENT, CALL_ARGUMENT = "squadbus_session", "squadbus_call"  # how a plugin tells the server who is calling


class Entry(msgspec.Struct, frozen=True):
    """A `member` of an object, an `item` of an array, a TOML `table`, or a whole `file`.

    A top-level key that gives way to the person's own value is a `default` in TOML, and a `setting` in JSON.
    """

    file: str
    kind: Literal["member", "item", "table", "default", "setting", "file"]
    path: tuple[str, ...]
    value: Any


class Commands(NamedTuple):
    """How this installation's two programs are started."""

    hook: list[str]
    server: list[str]

    @property
    def server_settings(self) -> dict[str, Any]:
        return {"command": self.server[0], "args": self.server[1:]}

    def line(self, *arguments: str) -> str:
        # Some exit statuses deny the tool, so a squadbus that has been uninstalled would stop all work.
        return f"{shlex.join([*self.hook, *arguments])} 2>/dev/null || true"

    def hook_entries(self, file: Path, timeouts: Mapping[str, int]) -> list[Entry]:
        return [
            hook_entry(file, event, {"command": self.line(), "timeout": timeout}) for event, timeout in timeouts.items()
        ]


def hook_entry(file: Path, event: str, settings: dict[str, Any]) -> Entry:
    return Entry(str(file), "item", ("hooks", event), {"hooks": [{"type": "command", **settings}]})
