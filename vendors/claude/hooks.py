"""Claude Code's hooks."""

import json
import shlex
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from squadbus.vendors.claude import FOLDER
from squadbus.vendors.hooks import COMMON_EVENTS, HookEvent, Hooks
from squadbus.vendors.records import AgentRecord
from squadbus.vendors.wiring import ASK_SECONDS, HOOK_SECONDS, SERVER, WAKE_STATUS, Commands, Entry, hook_entry

WAITER_SECONDS = 21 * 24 * 3600  # just under the longest timer that JavaScript has
_MANAGED_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")


class Claude(Hooks):
    name, folder = "claude", FOLDER
    events = COMMON_EVENTS | {
        "PostToolUseFailure": "after_tool",
        "SubagentStop": "stop",
        "StopFailure": "halt",
        "Interrupt": "halt",
    }
    trust_steps = ("If Claude Code asks whether you trust this folder, say yes: until then it runs no hooks.",)
    path_arguments: ClassVar[Mapping[str, str]] = {
        "Edit": "file_path",
        "MultiEdit": "file_path",
        "Write": "file_path",
        "NotebookEdit": "notebook_path",
    }
    delegation_tools = frozenset({"Agent", "Task"})
    wakes_by = "waiter"
    denial_ends_turn = True
    dialog = "usable"
    dialog_only_tools = frozenset({"AskUserQuestion", "ExitPlanMode"})
    session_variable = "CLAUDE_CODE_SESSION_ID"
    call_in_transcript = rb'"type":"tool_use","id":"[^"]*","name":"(Bash|Edit|Write|NotebookEdit|mcp__)'
    headless_words = frozenset({"-p", "--print", "--output-format"})

    def entries(self, commands: Commands) -> list[Entry]:
        settings = self.folder() / "settings.json"
        state = FOLDER._replace(default="")() / ".claude.json"
        # A background hook that exits with status 2 starts a turn.
        wait = f"{shlex.join(commands.hook)} wake; [ $? != {WAKE_STATUS} ] || exit 2"
        waiter = {"command": wait, "timeout": WAITER_SECONDS, "asyncRewake": True}
        waiter |= {"rewakeSummary": "Mail from the squad", "rewakeMessage": "Mail from the squad:"}
        server = {"type": "stdio", **commands.server_settings, "alwaysLoad": True}
        return [
            Entry(str(state), "member", ("mcpServers", SERVER), server),
            Entry(str(settings), "item", ("permissions", "allow"), f"mcp__{SERVER}"),
            *commands.hook_entries(settings, dict.fromkeys(self.events, HOOK_SECONDS)),
            hook_entry(settings, "PermissionRequest", {"command": commands.line("ask"), "timeout": ASK_SECONDS}),
            *(hook_entry(settings, event, waiter) for event in ("SessionStart", "UserPromptSubmit", "Stop")),
        ]

    def off_switches(self, folder: Path, project: Path) -> list[Entry]:
        managed = [Path(place, "managed-settings.json") for place in _MANAGED_FOLDERS]
        files = [folder / "settings.json", project / ".claude/settings.json", project / ".claude/settings.local.json"]
        return [
            *(Entry(str(file), "member", ("disableAllHooks",), True) for file in (*files, *managed)),
            *(Entry(str(file), "member", ("allowManagedHooksOnly",), True) for file in managed),
        ]

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        return None if "cursor_version" in payload else super().read(payload)  # Cursor can run Claude Code's hooks.

    def continuation(self, text: str) -> dict[str, Any]:
        return self.context("Stop", text)  # It would show a "block" as a hook's failure.

    def dialog_state(self, record: AgentRecord) -> tuple[bool, float] | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            session = json.loads((record.vendor_folder / "sessions" / f"{record.hosting.host.pid}.json").read_bytes())
            return session["status"] == "waiting", session["statusUpdatedAt"] / 1000
        return None

    def is_headless(self, words: Set[str], environment: Mapping[str, str]) -> bool:
        # With its output piped it is headless too, whatever its command line says.
        return super().is_headless(words, environment) or environment.get("CLAUDE_CODE_ENTRYPOINT") != "cli"


HOOKS = Claude()
