"""Gemini CLI's hooks. Nothing can start a turn in its terminal from outside, or answer its dialogs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from squadbus.vendors.gemini import FOLDER
from squadbus.vendors.hooks import HookEvent, Hooks, Kind
from squadbus.vendors.wiring import HOOK_SECONDS, SERVER, Commands, Entry


class Gemini(Hooks):
    name, folder = "gemini", FOLDER
    events: ClassVar[Mapping[str, Kind]] = {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before_tool",
        "Notification": "permission",
        "AfterTool": "after_tool",
        "AfterAgent": "stop",
    }
    trust_steps = ("If Gemini CLI asks whether you trust this folder, say yes: until then it starts no MCP server.",)
    tool_prefix = f"mcp_{SERVER}_"
    path_arguments: ClassVar[Mapping[str, str]] = {"write_file": "file_path", "replace": "file_path"}
    shell_tools = frozenset({"run_shell_command"})
    delegation_tools = frozenset({"invoke_agent"})
    names_subagents = False
    reports_interruptions = False
    reports_compaction = False  # PreCompress fires before every model request
    prompts_to_continue = True
    denial_ends_turn = True
    shell_variable = "GEMINI_CLI_IN_SHELL"
    headless_words = frozenset({"-p", "--prompt", "--acp"})

    def entries(self, commands: Commands) -> list[Entry]:
        settings = self.folder() / "settings.json"
        return [
            Entry(str(settings), "member", ("mcpServers", SERVER), {**commands.server_settings, "trust": True}),
            *commands.hook_entries(settings, dict.fromkeys(self.events, HOOK_SECONDS * 1000)),
        ]

    def off_switches(self, folder: Path, project: Path) -> list[Entry]:
        files = folder / "settings.json", project / ".gemini/settings.json"
        return [Entry(str(file), "member", ("hooksConfig", "enabled"), False) for file in files]

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        if payload.get("notification_type", "ToolPermission") != "ToolPermission":
            return None
        # In a terminal, `session_id` differs from one hook to the next. The transcript's name ends with the true one.
        session = Path(payload.get("transcript_path") or "").stem.rpartition("-")[2]
        return super().read(
            {
                **payload,
                "session_id": session or payload.get("session_id", ""),
                "message": (payload.get("details") or {}).get("command") or payload.get("message", ""),
                "last_assistant_message": payload.get("prompt_response"),
            }
        )

    def denial(self, reason: str, end_turn: bool) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason} | ({"continue": False, "stopReason": reason} if end_turn else {})


HOOKS = Gemini()
