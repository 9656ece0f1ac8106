"""GitHub Copilot CLI."""

import json
from collections.abc import Sequence
from pathlib import Path

from squadbus.vendors.acp import TOOL_SERVER, Extras, Profile


def _add_tools(command: Sequence[str], _folder: Path) -> Extras:
    server = {"type": "local", "command": command[0], "args": command[1:], "tools": ["*"]}
    return Extras(["--additional-mcp-config", json.dumps({"mcpServers": {TOOL_SERVER: server}})])


ACP = Profile(
    ("copilot", "--acp"),
    install="npm install -g @github/copilot",
    login="copilot login",
    environment={"COPILOT_ALLOW_ALL": "false"},
    metering="cumulative",
    notice_words=r"Info: ",
    error_words=r"Error: ",
    add_tools=_add_tools,
)
