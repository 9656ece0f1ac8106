"""Launching Claude Code."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import ClassVar

from squadbus.vendors.launch import Launch, Posture, Terms, numbered_choice
from squadbus.vendors.wiring import SERVER

_MARKER = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"


class ClaudeLaunch(Launch):
    name = "claude"
    headless_flags = "--print --output-format stream-json --verbose"
    posture_flags: ClassVar[Mapping[Posture, str]] = {
        "ask": "--permission-mode manual",
        "deny": "--permission-mode dontAsk",
        "allow": "--permission-mode bypassPermissions",
    }
    helper_commands = frozenset({"remote-control"})
    holds_cap = True
    dialog = numbered_choice(_MARKER) + rf"|^ *{_MARKER} (No, exit|Yes, I (trust|accept))"
    failure = r"retrying in \d+.*attempt|\[API Error:"

    def own_flags(self, terms: Terms) -> list[str]:
        flags = [f"--max-budget-usd={terms.cap_usd}"] if terms.cap_usd else []
        if terms.server:
            servers = {"mcpServers": {SERVER: terms.server._asdict() | {"alwaysLoad": True}}}
            flags += [f"--mcp-config={json.dumps(servers)}", f"--allowedTools=mcp__{SERVER}"]
        return [*flags, "--session-id", terms.session]

    def is_program(self, program: PurePath) -> bool:
        is_native = program.parent.parts[-2:] == ("claude", "versions")
        return is_native or "/@anthropic-ai/claude-code/cli" in str(program) or super().is_program(program)


LAUNCH = ClaudeLaunch()
