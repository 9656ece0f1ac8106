"""Codex. A denial never ends its turn, because asking for that voids the denial."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from squadbus.vendors.catalog import folder_from
from squadbus.vendors.hooks import Hooks, Kind, patched_files
from squadbus.vendors.wiring import HOOK_SECONDS, SERVER, Commands, Entry


class Codex(Hooks):
    name = "codex"
    events: ClassVar[Mapping[str, Kind]] = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before_tool",
        "PermissionRequest": "permission",
        "PostToolUse": "after_tool",
        "PostCompact": "compact",
        "Stop": "stop",
        "Interrupt": "halt",
        "SessionEnd": "end",
    }
    trust_steps = (
        'Start `codex` once and, at "Hooks need review", choose "Trust all and continue". '
        "Until then Codex skips the hooks without a word, so a pause cannot stop it.",
    )
    wakes_by = "command"
    headless_words = frozenset({"exec", "e", "review"})
    server_words = frozenset({"app-server", "mcp-server"})

    @property
    def folder(self) -> Path:
        return folder_from("CODEX_HOME", Path.home() / ".codex")

    def entries(self, commands: Commands) -> list[Entry]:
        server = {**commands.server_settings, "default_tools_approval_mode": "approve", "startup_timeout_sec": 60}
        timeouts = dict.fromkeys(self.events, HOOK_SECONDS) | {"Interrupt": 3, "SessionEnd": 3}  # the most allowed
        return [
            # Codex gives a server one second, and then starts the turn without its tools.
            Entry(str(self.folder / "config.toml"), "default", ("mcp_optional_startup_grace_ms",), 60_000),
            Entry(str(self.folder / "config.toml"), "table", ("mcp_servers", SERVER), server),
            *commands.hook_entries(self.folder / "hooks.json", timeouts),
        ]

    def edits_of(self, tool: str, arguments: Any) -> tuple[str, ...]:
        command = arguments.get("command") if isinstance(arguments, dict) else None
        # A patch comes as a tool of its own, or as a shell command that Codex intercepts.
        is_patch = tool == "apply_patch" or (tool == "Bash" and "apply_patch" in str(command))
        return patched_files(command) if is_patch else ()


HOOKS = Codex()
