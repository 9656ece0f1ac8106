"""Cline."""

import json
from collections.abc import Sequence
from pathlib import Path

from squadbus.vendors.acp import TOOL_SERVER, Extras, Profile


def _add_tools(command: Sequence[str], folder: Path) -> Extras:
    settings = folder / "cline_mcp_settings.json"
    settings.write_text(json.dumps({"mcpServers": {TOOL_SERVER: {"command": command[0], "args": command[1:]}}}))
    return Extras(environment={"CLINE_MCP_SETTINGS_PATH": str(settings)})


ACP = Profile(
    ("cline", "--acp"),
    install="npm install -g cline",
    login="cline auth",
    environment={"CLINE_SESSION_BACKEND_MODE": "local"},  # Otherwise one daemon would run all workers' commands.
    kinds={"apply_patch": "edit", "editor": "edit", "read_files": "read", "search_codebase": "search"},
    add_tools=_add_tools,
)
