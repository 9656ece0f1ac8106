"""The contract of a vendor's `hooks` part, and the hook dialect that the vendors largely share."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec

from squadbus.vendors.catalog import VENDORS, Parts
from squadbus.vendors.wiring import SERVER, Commands, Entry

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


class Hooks:
    name: ClassVar[str]
    events: ClassVar[Mapping[str, Kind]]
    tool_prefix: ClassVar[str] = f"mcp__{SERVER}__"
    path_arguments: ClassVar[Mapping[str, str]] = {}  # edit tool -> the argument that names its file
    trust_steps: ClassVar[Sequence[str]] = ()
    wakes_by: ClassVar[Literal["waiter", "command"] | None] = None
    denial_ends_turn: ClassVar[bool] = False  # whether it can, with no further hook to say so
    reports_compaction: ClassVar[bool] = True
    prompts_to_continue: ClassVar[bool] = False  # whether a turn that is kept going fires the prompt hook again
    headless_words: ClassVar[frozenset[str]] = frozenset()  # on the command line of a run with no person
    server_words: ClassVar[frozenset[str]] = frozenset()  # on that of a process with many sessions at once

    @property
    def title(self) -> str:
        return VENDORS[self.name].title

    @property
    def folder(self) -> Path:
        """Where the person's own settings are."""
        raise NotImplementedError

    @property
    def connections_file(self) -> Path:
        return self.folder / "squadbus.json"

    def entries(self, commands: Commands) -> list[Entry]:
        raise NotImplementedError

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


HOOKS = Parts[Hooks]("hooks")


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
