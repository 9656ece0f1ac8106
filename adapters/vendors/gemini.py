"""Gemini CLI. Nothing can start a turn in its terminal from outside."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from squadbus.adapters.vendors.vendor import HOOK_SECONDS, SERVER, HookEvent, Kind, Vendor, folder_from, option_value
from squadbus.adapters.wiring.entries import Entry


class Gemini(Vendor):
    name = "gemini"
    title = "Gemini CLI"
    events: ClassVar[Mapping[str, Kind]] = {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before_tool",
        "Notification": "permission",
        "AfterTool": "after_tool",
        "AfterAgent": "stop",
    }
    tool_prefix = f"mcp_{SERVER}_"
    path_arguments: ClassVar[Mapping[str, str]] = {"write_file": "file_path", "replace": "file_path"}
    trust_steps = ("If Gemini CLI asks whether you trust this folder, say yes: until then it starts no MCP server.",)
    reports_compaction = False  # PreCompress fires before every model request
    prompts_to_continue = True
    denial_ends_turn = True
    asking_modes = frozenset({"default", "auto_edit", "plan"})
    headless_words = frozenset({"-p", "--prompt", "--acp"})

    @property
    def folder(self) -> Path:
        return folder_from("GEMINI_CLI_HOME", Path.home()) / ".gemini"

    def entries(self) -> list[Entry]:
        settings = self.folder / "settings.json"
        return [
            Entry(str(settings), "member", ("mcpServers", SERVER), {**self.server_settings(), "trust": True}),
            *self.hook_entries(settings, dict.fromkeys(self.events, HOOK_SECONDS * 1000)),
        ]

    def starts_asking(self, command: Sequence[str]) -> bool:
        mode = option_value(command, "--approval-mode") or option_value(command, "--approvalMode") or "default"
        is_yolo = any(re.fullmatch(r"--yolo(=true)?|-[a-z]*y[a-z]*", word) for word in command)
        return mode in self.asking_modes and not is_yolo

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        is_other_notice = payload.get("notification_type", "ToolPermission") != "ToolPermission"
        return None if is_other_notice else super().read(payload)

    def session_of(self, payload: Mapping[str, Any]) -> str:
        # In a terminal, `session_id` differs from one hook to the next. The transcript's name ends with the true one.
        transcript = Path(payload.get("transcript_path") or "")
        return transcript.stem.rpartition("-")[2] or super().session_of(payload)

    def denial(self, reason: str, end_turn: bool) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason} | ({"continue": False, "stopReason": reason} if end_turn else {})
