"""opencode. It has plugins in place of hooks, so one plugin turns its events into runs of the hook program."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, get_args

import msgspec

from squadbus.vendors.catalog import folder_from
from squadbus.vendors.hooks import Hooks, Kind, Reply, patched_files
from squadbus.vendors.wiring import SERVER, Commands, Entry

SESSION_ARGUMENT = "squadbus_session"


class Opencode(Hooks):
    name = "opencode"
    events: ClassVar[Mapping[str, Kind]] = {kind: kind for kind in get_args(Kind)}
    tool_prefix = f"{SERVER}_"
    path_arguments: ClassVar[Mapping[str, str]] = {"edit": "filePath", "multiedit": "filePath", "write": "filePath"}
    wakes_by = "waiter"
    prompts_to_continue = True
    headless_words = frozenset({"run"})
    server_words = frozenset({"serve", "web", "acp"})

    @property
    def folder(self) -> Path:
        return folder_from("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"

    def entries(self, commands: Commands) -> list[Entry]:
        settings = {"hook": commands.hook, "server": commands.server, "sessionArgument": SESSION_ARGUMENT}
        plugin = Path(__file__).with_name("plugin.js").read_text().replace("__SETTINGS__", json.dumps(settings))
        return [Entry(str(self.folder / "plugins" / "squadbus.js"), "file", (), plugin)]

    def edits_of(self, tool: str, arguments: Any) -> tuple[str, ...]:
        if tool == "apply_patch" and isinstance(arguments, dict):
            return patched_files(arguments.get("patchText"))
        return super().edits_of(tool, arguments)

    def write(self, event_name: str, reply: Reply) -> dict[str, Any]:
        return {field: value for field, value in msgspec.structs.asdict(reply).items() if value}


HOOKS = Opencode()
