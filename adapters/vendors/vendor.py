"""What the switchboard needs of any vendor, and the hook dialect that the vendors largely share."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec

from squadbus.adapters import hook
from squadbus.adapters.wiring.entries import Entry

SERVER = "squadbus"
HOOK_SECONDS = 30

Kind = Literal[
    "start", "prompt", "before_tool", "permission", "approved", "after_tool", "stop", "halt", "compact", "end"
]


class HookEvent(msgspec.Struct, frozen=True):
    """A hook's input in no vendor's words. A turn that ends with `halt` cannot be continued."""

    kind: Kind
    name: str = ""  # the vendor's own name for the event
    session: str = ""
    transcript: str | None = None
    cwd: str = ""
    prompt: str = ""
    tool: str = ""
    own_tool: str | None = None  # the bare name, if the tool is one of ours
    call_id: str = ""
    edits: tuple[str, ...] = ()  # the files that an edit tool is about to change
    mode_asks: bool | None = None  # whether the permission mode asks a person, if the event tells
    from_subagent: bool = False
    resumed: bool = False
    failed: bool = False


class Reply(msgspec.Struct):
    """A hook's answer in no vendor's words. None of it is ever a peer's text."""

    deny: str | None = None
    end_turn: bool = False
    context: str | None = None
    keep_going: str | None = None
    notice: str | None = None  # for the person


class Vendor:
    name: ClassVar[str]
    title: ClassVar[str]
    events: ClassVar[Mapping[str, Kind]]
    tool_prefix: ClassVar[str] = f"mcp__{SERVER}__"
    path_arguments: ClassVar[Mapping[str, str]] = {}  # edit tool -> the argument that names its file
    trust_steps: ClassVar[Sequence[str]] = ()
    wakes_by: ClassVar[Literal["waiter", "command"] | None] = None
    denial_ends_turn: ClassVar[bool] = False  # whether it can, with no further hook to say so
    reports_compaction: ClassVar[bool] = True
    prompts_to_continue: ClassVar[bool] = False  # whether a turn that is kept going fires the prompt hook again
    asking_modes: ClassVar[frozenset[str]] = frozenset()  # the permission modes that ask before a shell command
    headless_words: ClassVar[frozenset[str]] = frozenset()  # on the command line of a run with no person
    server_words: ClassVar[frozenset[str]] = frozenset()  # on that of a process with many sessions at once

    @property
    def folder(self) -> Path:
        """Where the person's own settings are."""
        raise NotImplementedError

    @property
    def connections_file(self) -> Path:
        return self.folder / "squadbus.json"

    def entries(self) -> list[Entry]:
        raise NotImplementedError

    def starts_asking(self, command: Sequence[str]) -> bool:
        """Whether a process with this command line is known to ask before it acts, until a hook says otherwise."""
        return False

    def mode_asks(self, payload: Mapping[str, Any]) -> bool | None:
        """A mode that is not known to ask is taken not to."""
        mode = payload.get("permission_mode")
        return None if mode is None else mode in self.asking_modes

    def is_headless(self, words: Set[str], environment: Mapping[str, str]) -> bool:
        return bool(words & self.headless_words)

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        kind = self.events.get(payload.get("hook_event_name", ""))
        if kind is None:
            return None
        tool = payload.get("tool_name", "")
        return HookEvent(
            kind,
            name=payload["hook_event_name"],
            session=self.session_of(payload),
            transcript=payload.get("transcript_path"),
            cwd=payload.get("cwd", ""),
            prompt=payload.get("prompt", ""),
            tool=tool,
            own_tool=tool.removeprefix(self.tool_prefix) if tool.startswith(self.tool_prefix) else None,
            call_id=payload.get("tool_use_id") or tool,
            edits=self.edits_of(tool, payload.get("tool_input")),
            mode_asks=self.mode_asks(payload),
            from_subagent=bool(payload.get("agent_id")),
            resumed=payload.get("source") == "resume",
            failed=payload["hook_event_name"] == "PostToolUseFailure",
        )

    def session_of(self, payload: Mapping[str, Any]) -> str:
        return str(payload.get("session_id", ""))

    def edits_of(self, tool: str, arguments: Any) -> tuple[str, ...]:
        is_edit = tool in self.path_arguments and isinstance(arguments, dict)
        path = arguments.get(self.path_arguments[tool]) if is_edit else None
        return (path,) if isinstance(path, str) else ()

    def write(self, event_name: str, reply: Reply) -> dict[str, Any]:
        answer: dict[str, Any] = {"systemMessage": reply.notice} if reply.notice else {}
        if reply.deny:
            return answer | self.denial(reply.deny, reply.end_turn)
        if reply.keep_going:
            return answer | {"decision": "block", "reason": reply.keep_going}
        if reply.context:
            return answer | {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": reply.context}}
        return answer

    def denial(self, reason: str, end_turn: bool) -> dict[str, Any]:
        decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": decision}

    def hook_command(self) -> list[str]:
        return [sys.executable, "-I", "-S", hook.__file__, str(self.connections_file)]

    def server_command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "squadbus.adapters.relay", str(self.connections_file)]

    def server_settings(self) -> dict[str, Any]:
        command, *arguments = self.server_command()
        return {"command": command, "args": arguments}

    def hook_entries(self, file: Path, timeouts: Mapping[str, int]) -> list[Entry]:
        # Some exit statuses deny the tool, so a squadbus that has been uninstalled would stop all work.
        command = f"{shlex.join(self.hook_command())} 2>/dev/null || true"
        return [
            hook_entry(file, event, {"command": command, "timeout": timeout}) for event, timeout in timeouts.items()
        ]


def hook_entry(file: Path, event: str, settings: dict[str, Any]) -> Entry:
    return Entry(str(file), "item", ("hooks", event), {"hooks": [{"type": "command", **settings}]})


def folder_from(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).absolute()


def option_value(command: Sequence[str], option: str) -> str | None:
    """The value of `--option VALUE` or `--option=VALUE` on a command line."""
    for word, following in zip(command, [*command[1:], None], strict=False):
        if word == option:
            return following
        if word.startswith(f"{option}="):
            return word.partition("=")[2]
    return None


def patched_files(patch: Any) -> tuple[str, ...]:
    """The files named in the `apply_patch` format of Codex and opencode."""
    markers = ("*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ")
    lines = (line.strip() for line in patch.splitlines()) if isinstance(patch, str) else ()
    return tuple(line.partition(": ")[2] for line in lines if line.startswith(markers))
