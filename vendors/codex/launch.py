"""Launching Codex."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from squadbus.vendors.launch import Launch, Posture, Terms


class CodexLaunch(Launch):
    name = "codex"
    headless_flags = "exec --json --skip-git-repo-check"
    posture_flags: ClassVar[Mapping[Posture, str]] = {
        "ask": "--sandbox read-only -c approval_policy=on-request",
        "deny": "--sandbox read-only -c approval_policy=never",
        "allow": "--dangerously-bypass-approvals-and-sandbox",
    }
    helper_commands = frozenset({"app-server", "exec-server", "mcp-server", "remote-control", "queue", "sandbox"})
    session_variables = ("CODEX_SESSION_ID", "CODEX_THREAD_ID")

    def own_flags(self, terms: Terms) -> list[str]:
        return ["--no-daemon"] if terms.in_terminal else []  # Otherwise a shared process does the work.

    def is_shared_daemon(self, argv: Sequence[str]) -> bool:
        """An `app-server` that listens on no socket belongs to the one program that started it."""
        return "app-server" in argv[1:3] and ("--listen" in argv or "daemon" in argv[2:4])


LAUNCH = CodexLaunch()
