"""Qwen Code's hooks. Its gate comes after the permission prompt."""

import json
import socket
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import psutil

from squadbus.base.process import command_of, environment_of
from squadbus.vendors.hooks import COMMON_EVENTS, HookEvent, Hooks
from squadbus.vendors.qwen import FOLDER
from squadbus.vendors.records import AgentRecord
from squadbus.vendors.wiring import ASK_SECONDS, HOOK_SECONDS, SERVER, Commands, Entry, hook_entry

_SOCKET_VARIABLE, _TOKEN_VARIABLE = "QWEN_CODE_MESSAGING_SOCKET", "QWEN_CODE_MESSAGING_TOKEN"
_PUSH_SECONDS = 10


class Qwen(Hooks):
    name, folder = "qwen", FOLDER
    events = COMMON_EVENTS | {
        "PostToolUseFailure": "after_tool",
        "PostCompact": "compact",
        "SubagentStop": "stop",
        "StopFailure": "halt",
    }
    path_arguments: ClassVar[Mapping[str, str]] = {
        "edit": "file_path",
        "write_file": "file_path",
        "notebook_edit": "notebook_path",
    }
    shell_tools = frozenset({"run_shell_command"})
    delegation_tools = frozenset({"agent"})
    wakes_by = "push"
    reports_interruptions = False
    dialog = "hidden"
    dialog_only_tools = frozenset({"ask_user_question", "exit_plan_mode"})
    session_variable = "QWEN_CODE_SESSION_ID"
    headless_words = frozenset({"-p", "--prompt", "-o", "--output-format"})
    server_words = frozenset({"--acp", "serve"})

    def entries(self, commands: Commands) -> list[Entry]:
        settings = self.folder() / "settings.json"
        server = {**commands.server_settings, "trust": True, "alwaysLoadTools": True}
        ask = {"command": commands.line("ask"), "timeout": ASK_SECONDS * 1000}  # From 1000 up, it is milliseconds.
        return [
            Entry(str(settings), "member", ("mcpServers", SERVER), server),
            *commands.hook_entries(settings, dict.fromkeys(self.events, HOOK_SECONDS)),
            hook_entry(settings, "PermissionRequest", ask),
        ]

    def off_switches(self, folder: Path, project: Path) -> list[Entry]:
        files = folder / "settings.json", project / ".qwen/settings.json"
        return [Entry(str(file), "member", ("disableAllHooks",), True) for file in files]

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        event = super().read(payload)
        # It also reports an empty prompt after each tool's result.
        return None if event and event.kind == "prompt" and not event.prompt else event

    def push(self, record: AgentRecord, text: str) -> None:
        """Through the session's inbox, whose address and token it gives to the MCP server that it starts."""
        host = psutil.Process(record.hosting.host.pid)
        servers = (child for child in host.children() if record.wiring[0] in command_of(child))
        variables = next((found for found in map(environment_of, servers) if _TOKEN_VARIABLE in found), None)
        if variables is None:
            raise ConnectionError("The session has no inbox")
        message = {"msgId": uuid.uuid4().hex, "type": "user", "toSessionId": record.session, "fromName": SERVER}
        frames: list[dict[str, Any]] = [
            {"type": "auth", "token": variables[_TOKEN_VARIABLE]},
            {**message, "message": {"role": "user", "content": text}},
        ]
        with socket.socket(socket.AF_UNIX) as inbox:
            inbox.settimeout(_PUSH_SECONDS)
            inbox.connect(variables[_SOCKET_VARIABLE])
            inbox.sendall("".join(json.dumps({"msgV": 1, **frame}) + "\n" for frame in frames).encode())
            inbox.shutdown(socket.SHUT_WR)
            inbox.recv(1)


HOOKS = Qwen()
