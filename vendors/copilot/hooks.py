"""GitHub Copilot CLI's hooks. Events under Claude Code's names get Claude Code's input, all but two."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from squadbus.vendors.copilot import FOLDER
from squadbus.vendors.hooks import COMMON_EVENTS, HookEvent, Hooks, behavior, patched_files
from squadbus.vendors.records import AgentRecord
from squadbus.vendors.wiring import ASK_SECONDS, HOOK_SECONDS, SERVER, Commands, Entry

_TAIL_BYTES = 256 * 1024
_FIELDS = {"sessionId": "session_id", "toolName": "tool_name", "toolInput": "tool_input"}


class Copilot(Hooks):
    name, folder = "copilot", FOLDER
    events = COMMON_EVENTS | {
        "Notification": "permission",
        "PostToolUseFailure": "after_tool",
        "PreCompact": "compact",
    }
    trust_steps = ("If Copilot asks whether you trust this folder, say yes.",)
    tool_prefix = f"{SERVER}-"
    path_arguments: ClassVar[Mapping[str, str]] = dict.fromkeys(("Write", "Edit", "create", "edit"), "path")
    shell_tools = frozenset({"Bash", "bash"})
    delegation_tools = frozenset({"Agent"})
    reports_interruptions = False
    dialog = "hidden"
    asks_for_own_tools = True
    session_variable = "COPILOT_AGENT_SESSION_ID"
    headless_words = frozenset({"-p", "--prompt"})
    server_words = frozenset({"--acp", "--server", "--headless"})

    def entries(self, commands: Commands) -> list[Entry]:
        def hook(line: str, seconds: int) -> list[dict[str, Any]]:
            return [{"type": "command", "bash": line, "timeoutSec": seconds}]

        hooks = dict.fromkeys(self.events, hook(commands.line(), HOOK_SECONDS))
        # This one also fires when no dialog follows, so only a notification shows that the agent waits.
        hooks["PermissionRequest"] = hook(commands.line("ask"), ASK_SECONDS)
        server = {"type": "local", **commands.server_settings, "tools": ["*"]}
        return [
            Entry(str(self.folder() / "mcp-config.json"), "member", ("mcpServers", SERVER), server),
            Entry(str(self.folder() / "hooks/squadbus.json"), "file", (), json.dumps({"version": 1, "hooks": hooks})),
        ]

    def off_switches(self, folder: Path, project: Path) -> list[Entry]:
        files = [folder / "settings.json", folder / "config.json"]
        for place in (".github/copilot", ".claude"):
            files += [project / place / "settings.json", project / place / "settings.local.json"]
        return [Entry(str(file), "member", ("disableAllHooks",), True) for file in files]

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        if payload.get("notification_type", "permission_prompt") != "permission_prompt":
            return None
        fields = {_FIELDS.get(key, key): value for key, value in payload.items()}
        fields["session_id"] = fields.get("parent_agent_id") or fields.get("session_id", "")
        if fields.get("hookName") == "permissionRequest":
            fields["hook_event_name"] = "PermissionRequest"
            fields["tool_name"] = fields.get("tool_name", "").replace(f"{SERVER}/", self.tool_prefix, 1)
        return super().read(fields)

    def edits_of(self, tool: str, arguments: Any) -> tuple[str, ...]:
        return super().edits_of(tool, arguments) or patched_files(arguments)

    def context(self, event_name: str, text: str) -> dict[str, Any]:
        return {"additionalContext": text}

    def may_prompt(self, command: Sequence[str]) -> bool:
        return {"--allow-all", "--allow-all-tools", "--yolo"}.isdisjoint(command)

    def decision(self, allowed: bool, reason: str) -> dict[str, Any]:
        return behavior(allowed, reason)

    def last_words(self, record: AgentRecord) -> str:
        """Its stop event does not hold them, and can come before its transcript does."""
        transcript = Path(record.transcript or "")
        with suppress(OSError, ValueError, KeyError), transcript.open("rb") as file:
            file.seek(max(0, transcript.stat().st_size - _TAIL_BYTES))
            messages = [line for line in file if b'"type":"assistant.message"' in line]
            return str(json.loads(messages[-1])["data"]["content"]) if messages else ""
        return ""


HOOKS = Copilot()
