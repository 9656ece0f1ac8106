"""Claude Code."""

import shlex
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, ClassVar

from squadbus.adapters.hook import WAKE_STATUS
from squadbus.adapters.vendors.vendor import HOOK_SECONDS, SERVER, Kind, Vendor, folder_from, hook_entry, option_value
from squadbus.adapters.wiring.entries import Entry

WAITER_SECONDS = 21 * 24 * 3600  # just under the longest timer that JavaScript has


class Claude(Vendor):
    name = "claude"
    title = "Claude Code"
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
    asking_modes = frozenset({"default", "manual", "acceptEdits"})
    headless_words = frozenset({"-p", "--print", "--output-format"})

    @property
    def folder(self) -> Path:
        return folder_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude")

    def entries(self) -> list[Entry]:
        settings = self.folder / "settings.json"
        state = folder_from("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
        # A background hook that exits with status 2 starts a turn.
        wait = f"{shlex.join(self.hook_command())} wake; [ $? != {WAKE_STATUS} ] || exit 2"
        waiter = {"command": wait, "timeout": WAITER_SECONDS, "asyncRewake": True}
        server = {"type": "stdio", **self.server_settings(), "alwaysLoad": True}
        return [
            Entry(str(state), "member", ("mcpServers", SERVER), server),
            Entry(str(settings), "item", ("permissions", "allow"), f"mcp__{SERVER}"),
            *self.hook_entries(settings, dict.fromkeys(self.events, HOOK_SECONDS)),
            *(hook_entry(settings, event, waiter) for event in ("SessionStart", "UserPromptSubmit", "Stop")),
        ]

    def starts_asking(self, command: Sequence[str]) -> bool:
        mode = option_value(command, "--permission-mode")
        return mode in self.asking_modes and "--dangerously-skip-permissions" not in command

    def mode_asks(self, payload: Mapping[str, Any]) -> bool | None:
        # Planning is a stay within another mode, and does not say which.
        return None if payload.get("permission_mode") == "plan" else super().mode_asks(payload)

    def is_headless(self, words: Set[str], environment: Mapping[str, str]) -> bool:
        # With its output piped it is headless too, whatever its command line says.
        return super().is_headless(words, environment) or environment.get("CLAUDE_CODE_ENTRYPOINT") != "cli"

    def denial(self, reason: str, end_turn: bool) -> dict[str, Any]:
        return super().denial(reason, end_turn) | ({"continue": False, "stopReason": reason} if end_turn else {})
