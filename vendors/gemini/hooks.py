"""Gemini CLI. Nothing can start a turn in its terminal from outside."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from squadbus.vendors.catalog import folder_from
from squadbus.vendors.hooks import HookEvent, Hooks, Kind
from squadbus.vendors.wiring import HOOK_SECONDS, SERVER, Commands, Entry


class Gemini(Hooks):
    name = "gemini"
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
    headless_words = frozenset({"-p", "--prompt", "--acp"})

    @property
    def folder(self) -> Path:
        return folder_from("GEMINI_CLI_HOME", Path.home()) / ".gemini"

    def entries(self, commands: Commands) -> list[Entry]:
        settings = self.folder / "settings.json"
        return [
            Entry(str(settings), "member", ("mcpServers", SERVER), {**commands.server_settings, "trust": True}),
            *commands.hook_entries(settings, dict.fromkeys(self.events, HOOK_SECONDS * 1000)),
        ]

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        is_other_notice = payload.get("notification_type", "ToolPermission") != "ToolPermission"
        return None if is_other_notice else super().read(payload)

    def session_of(self, payload: Mapping[str, Any]) -> str:
        # In a terminal, `session_id` differs from one hook to the next. The transcript's name ends with the true one.
        transcript = Path(payload.get("transcript_path") or "")
        return transcript.stem.rpartition("-")[2] or super().session_of(payload)

    def denial(self, reason: str, end_turn: bool) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason} | ({"continue": False, "stopReason": reason} if end_turn else {})


HOOKS = Gemini()
