"""Cursor's hooks, from its documentation alone: its CLI needs a login, so no test has run it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from squadbus.vendors.catalog import Folder
from squadbus.vendors.hooks import HookEvent, Hooks, Kind, Reply
from squadbus.vendors.wiring import HOOK_SECONDS, SERVER, Commands, Entry

_MCP = "MCP:"


class Cursor(Hooks):
    name, folder = "cursor", Folder("", ".cursor")
    events: ClassVar[Mapping[str, Kind]] = {
        "sessionStart": "start",
        "beforeSubmitPrompt": "prompt",
        "preToolUse": "before_tool",
        "postToolUse": "after_tool",
        "postToolUseFailure": "after_tool",
        "preCompact": "compact",
        "stop": "stop",
        "sessionEnd": "end",
    }
    trust_steps = (f"If Cursor asks whether to approve the MCP server {SERVER}, say yes.",)
    tool_prefix = _MCP  # It is not documented to name the server, so any MCP tool may be one of ours.
    path_arguments: ClassVar[Mapping[str, str]] = dict.fromkeys(("Write", "Edit", "Delete"), "file_path")
    shell_tools = frozenset({"Shell"})
    delegation_tools = frozenset({"Task"})
    names_subagents = False
    shell_variable = "CURSOR_AGENT"
    headless_words = frozenset({"-p", "--print"})
    server_words = frozenset({"acp"})

    def entries(self, commands: Commands) -> list[Entry]:
        hooks, hook = str(self.folder() / "hooks.json"), {"command": commands.line(), "timeout": HOOK_SECONDS}
        return [
            Entry(str(self.folder() / "mcp.json"), "member", ("mcpServers", SERVER), commands.server_settings),
            Entry(hooks, "setting", ("version",), 1),
            *(Entry(hooks, "item", ("hooks", event), hook) for event in self.events),
        ]

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        fields = {
            "session_id": payload.get("conversation_id", ""),
            "cwd": payload.get("cwd") or next(iter(payload.get("workspace_roots", ())), ""),
            "tool_name": payload.get("tool_name", "").replace(f"{_MCP}{SERVER}:", _MCP),
        }
        event = super().read({**payload, **fields})
        if event and event.kind == "stop" and payload.get("status", "completed") != "completed":
            return msgspec.structs.replace(event, kind="halt")
        return event

    def write(self, event: HookEvent, reply: Reply) -> dict[str, Any]:
        if reply.deny:
            return {"permission": "deny", "agent_message": reply.deny, "user_message": reply.deny}
        if reply.keep_going:
            return {"followup_message": reply.keep_going}
        return {"additional_context": reply.context} if reply.context and event.kind != "prompt" else {}


HOOKS = Cursor()
