"""Launching Claude Code."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import ClassVar

from squadbus.vendors.launch import Launch, Posture, Terms


class ClaudeLaunch(Launch):
    name = "claude"
    headless_flags = "--print --output-format stream-json --verbose"
    posture_flags: ClassVar[Mapping[Posture, str]] = {
        "ask": "--permission-mode manual",
        "deny": "--permission-mode dontAsk",
        "allow": "--permission-mode bypassPermissions",
    }
    helper_commands = frozenset({"remote-control"})
    session_variables = ("CLAUDE_CODE_SESSION_ID",)

    def own_flags(self, terms: Terms) -> list[str]:
        return ["--session-id", terms.session]

    def is_program(self, program: PurePath) -> bool:
        is_native = program.parent.parts[-2:] == ("claude", "versions")
        return is_native or "/@anthropic-ai/claude-code/cli" in str(program) or super().is_program(program)


LAUNCH = ClaudeLaunch()
