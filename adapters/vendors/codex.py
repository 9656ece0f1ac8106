"""Codex. A denial never ends its turn, because asking for that voids the denial."""

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from squadbus.adapters.vendors.vendor import HOOK_SECONDS, SERVER, Kind, Vendor, folder_from, patched_files
from squadbus.adapters.wiring.entries import Entry


class Codex(Vendor):
    name = "codex"
    title = "Codex"
    events: ClassVar[Mapping[str, Kind]] = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before_tool",
        "PermissionRequest": "permission",
        "PostToolUse": "after_tool",
        "PostCompact": "compact",
        "Stop": "stop",
        "Interrupt": "halt",
        "SessionEnd": "end",
    }
    trust_steps = (
        'Start `codex` once and, at "Hooks need review", choose "Trust all and continue". '
        "Until then Codex skips the hooks without a word, so a pause cannot stop it.",
    )
    wakes_by = "command"
    asking_modes = frozenset({"default"})
    headless_words = frozenset({"exec", "e", "review"})
    server_words = frozenset({"app-server", "mcp-server"})

    @property
    def folder(self) -> Path:
        return folder_from("CODEX_HOME", Path.home() / ".codex")

    def entries(self) -> list[Entry]:
        server = {**self.server_settings(), "default_tools_approval_mode": "approve", "startup_timeout_sec": 60}
        timeouts = dict.fromkeys(self.events, HOOK_SECONDS) | {"Interrupt": 3, "SessionEnd": 3}  # the most allowed
        return [
            # Codex gives a server one second, and then starts the turn without its tools.
            Entry(str(self.folder / "config.toml"), "default", ("mcp_optional_startup_grace_ms",), 60_000),
            Entry(str(self.folder / "config.toml"), "table", ("mcp_servers", SERVER), server),
            *self.hook_entries(self.folder / "hooks.json", timeouts),
        ]

    def mode_asks(self, payload: Mapping[str, Any]) -> bool | None:
        """Hooks also say `default` with no sandbox to ask about, and where a model answers the prompts."""
        turn = _latest_turn(payload.get("transcript_path") or "")
        if turn.approvals_reviewer != "user" or turn.sandbox_policy.type not in ("read-only", "workspace-write"):
            return False
        return super().mode_asks(payload)

    def edits_of(self, tool: str, arguments: Any) -> tuple[str, ...]:
        command = arguments.get("command") if isinstance(arguments, dict) else None
        # A patch comes as a tool of its own, or as a shell command that Codex intercepts.
        is_patch = tool == "apply_patch" or (tool == "Bash" and "apply_patch" in str(command))
        return patched_files(command) if is_patch else ()


class _Sandbox(msgspec.Struct, frozen=True):
    type: str


class _Turn(msgspec.Struct):
    approvals_reviewer: str = "user"
    sandbox_policy: _Sandbox = _Sandbox("read-only")


class _TurnLine(msgspec.Struct):
    payload: _Turn


def _latest_turn(transcript: str) -> _Turn:
    """The settings that the transcript gives last; Codex's defaults before it gives any. Searched from the end."""
    try:
        with Path(transcript).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            if (found := text.rfind(b'"type":"turn_context"')) < 0:
                return _Turn()
            line = text[text.rfind(b"\n", 0, found) + 1 : text.find(b"\n", found)]
    except (OSError, ValueError):  # It is not there yet, or empty.
        return _Turn()
    try:
        return msgspec.json.decode(line, type=_TurnLine).payload
    except msgspec.DecodeError:
        return _Turn(approvals_reviewer="unknown")
