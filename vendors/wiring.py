"""What a vendor's settings must hold for it to run squadbus's hook program and MCP server."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

SERVER = "squadbus"
HOOK_SECONDS = 30
WAKE_STATUS = 75  # how the hook program's waiter exits when there is reason to start a turn


class Entry(msgspec.Struct, frozen=True):
    """A `member` of an object, an `item` of an array, a TOML `table`, or a whole `file`.

    A `default` is a top-level TOML key, which gives way to a value that the person has set.
    """

    file: str
    kind: Literal["member", "item", "table", "default", "file"]
    path: tuple[str, ...]
    value: Any


class Commands(NamedTuple):
    """How this installation's two programs are started."""

    hook: list[str]
    server: list[str]

    @property
    def server_settings(self) -> dict[str, Any]:
        return {"command": self.server[0], "args": self.server[1:]}

    @property
    def hook_line(self) -> str:
        # Some exit statuses deny the tool, so a squadbus that has been uninstalled would stop all work.
        return f"{shlex.join(self.hook)} 2>/dev/null || true"

    def hook_entries(self, file: Path, timeouts: Mapping[str, int]) -> list[Entry]:
        return [
            hook_entry(file, event, {"command": self.hook_line, "timeout": timeout})
            for event, timeout in timeouts.items()
        ]


def hook_entry(file: Path, event: str, settings: dict[str, Any]) -> Entry:
    return Entry(str(file), "item", ("hooks", event), {"hooks": [{"type": "command", **settings}]})
