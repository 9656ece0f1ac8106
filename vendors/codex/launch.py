"""Launching Codex."""

import json
from collections.abc import Mapping, Sequence
from typing import ClassVar

from squadbus.vendors.launch import Launch, Posture, Terms, numbered_choice
from squadbus.vendors.wiring import SERVER


class CodexLaunch(Launch):
    name = "codex"
    headless_flags = "exec --json --skip-git-repo-check"
    posture_flags: ClassVar[Mapping[Posture, str]] = {
        "ask": "--sandbox read-only -c approval_policy=on-request",
        "deny": "--sandbox read-only -c approval_policy=never",
        "allow": "--dangerously-bypass-approvals-and-sandbox",
    }
    helper_commands = frozenset({"app-server", "exec-server", "mcp-server", "remote-control", "queue", "sandbox"})
    dialog = numbered_choice("\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}")
    failure = r"reconnecting\.\.\. \d+/\d+|retrying in \d+.*attempt"

    def own_flags(self, terms: Terms) -> list[str]:
        flags = ["--no-daemon"] if terms.in_terminal else []  # Otherwise a shared process does the work.
        if server := terms.server:
            settings: dict[str, object] = {"command": server.command, "args": server.args, "required": True}
            settings |= {"default_tools_approval_mode": "approve", "startup_timeout_sec": 60}
            settings |= {f"env.{name}": value for name, value in server.env.items()}
            for key, value in settings.items():  # These values are written in TOML as they are in JSON.
                flags += ["-c", f"mcp_servers.{SERVER}.{key}={json.dumps(value, ensure_ascii=False)}"]
        return flags

    def is_shared_daemon(self, argv: Sequence[str]) -> bool:
        """An `app-server` that listens on no socket belongs to the one program that started it."""
        return "app-server" in argv[1:3] and ("--listen" in argv or "daemon" in argv[2:4])


LAUNCH = CodexLaunch()
