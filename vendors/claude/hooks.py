"""Claude Code."""

import shlex
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, ClassVar

from squadbus.vendors.catalog import folder_from
from squadbus.vendors.hooks import Hooks, Kind
from squadbus.vendors.wiring import HOOK_SECONDS, SERVER, WAKE_STATUS, Commands, Entry, hook_entry

WAITER_SECONDS = 21 * 24 * 3600  # just under the longest timer that JavaScript has


class Claude(Hooks):
    name = "claude"
    events: ClassVar[Mapping[str, Kind]] = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before_tool",
        "PermissionRequest": "permission",
        "PostToolUse": "after_tool",
        "PostToolUseFailure": "after_tool",
        "Stop": "stop",
        "StopFailure": "halt",
        "Interrupt": "halt",
    }
    path_arguments: ClassVar[Mapping[str, str]] = {
        "Edit": "file_path",
        "MultiEdit": "file_path",
        "Write": "file_path",
        "NotebookEdit": "notebook_path",
    }
    trust_steps = ("If Claude Code asks whether you trust this folder, say yes: until then it runs no hooks.",)
    wakes_by = "waiter"
    denial_ends_turn = True
    headless_words = frozenset({"-p", "--print", "--output-format"})

    @property
    def folder(self) -> Path:
        return folder_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude")

    def entries(self, commands: Commands) -> list[Entry]:
        settings = self.folder / "settings.json"
        state = folder_from("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
        # A background hook that exits with status 2 starts a turn.
        wait = f"{shlex.join(commands.hook)} wake; [ $? != {WAKE_STATUS} ] || exit 2"
        waiter = {"command": wait, "timeout": WAITER_SECONDS, "asyncRewake": True}
        server = {"type": "stdio", **commands.server_settings, "alwaysLoad": True}
        return [
            Entry(str(state), "member", ("mcpServers", SERVER), server),
            Entry(str(settings), "item", ("permissions", "allow"), f"mcp__{SERVER}"),
            *commands.hook_entries(settings, dict.fromkeys(self.events, HOOK_SECONDS)),
            *(hook_entry(settings, event, waiter) for event in ("SessionStart", "UserPromptSubmit", "Stop")),
        ]

    def is_headless(self, words: Set[str], environment: Mapping[str, str]) -> bool:
        # With its output piped it is headless too, whatever its command line says.
        return super().is_headless(words, environment) or environment.get("CLAUDE_CODE_ENTRYPOINT") != "cli"

    def denial(self, reason: str, end_turn: bool) -> dict[str, Any]:
        return super().denial(reason, end_turn) | ({"continue": False, "stopReason": reason} if end_turn else {})


HOOKS = Claude()
