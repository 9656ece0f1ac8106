"""opencode has plugins in place of hooks, so one plugin turns its events into runs of the hook program."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, get_args

import msgspec

from squadbus.vendors.catalog import Folder
from squadbus.vendors.hooks import HookEvent, Hooks, Kind, Reply, behavior, patched_files
from squadbus.vendors.wiring import CALL_ARGUMENT, SERVER, SESSION_ARGUMENT, WORKER_VARIABLE, Commands, Entry


class Opencode(Hooks):
    name, folder = "opencode", Folder("XDG_CONFIG_HOME", ".config", "opencode")
    events: ClassVar[Mapping[str, Kind]] = {kind: kind for kind in get_args(Kind)}
    tool_prefix = f"{SERVER}_"
    path_arguments: ClassVar[Mapping[str, str]] = {"edit": "filePath", "multiedit": "filePath", "write": "filePath"}
    shell_tools = frozenset({"bash"})
    delegation_tools = frozenset({"task"})
    wakes_by = "waiter"
    prompts_to_continue = True
    dialog = "usable"
    session_variable = "OPENCODE_SESSION_ID"
    headless_words = frozenset({"run"})
    server_words = frozenset({"serve", "web", "acp"})

    def entries(self, commands: Commands) -> list[Entry]:
        settings = commands._asdict() | {
            "sessionArgument": SESSION_ARGUMENT,
            "callArgument": CALL_ARGUMENT,
            "sessionVariable": self.session_variable,
            "workerVariable": WORKER_VARIABLE,
        }
        plugin = Path(__file__).with_name("plugin.js").read_text()
        plugin = plugin.replace("__VENDOR__", self.name).replace("__SETTINGS__", json.dumps(settings))
        return [Entry(str(self.folder() / "plugins" / "squadbus.js"), "file", (), plugin)]

    def edits_of(self, tool: str, arguments: Any) -> tuple[str, ...]:
        if tool == "apply_patch" and isinstance(arguments, dict):
            return patched_files(arguments.get("patchText"))
        return super().edits_of(tool, arguments)

    def write(self, event: HookEvent, reply: Reply) -> dict[str, Any]:
        return {field: value for field, value in msgspec.structs.asdict(reply).items() if value}

    def decision(self, allowed: bool, reason: str) -> dict[str, Any]:
        return behavior(allowed, reason)


HOOKS = Opencode()
