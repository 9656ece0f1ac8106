"""The contract of a vendor's `hooks` part, and the hook dialect that the vendors largely share."""

import json
from collections.abc import Collection, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec
import psutil

from squadbus.base.process import ProcessId, command_of
from squadbus.vendors.catalog import VENDORS, Folder, Parts
from squadbus.vendors.records import AgentRecord, Hosting
from squadbus.vendors.wiring import SERVER, Commands, Entry

Kind = Literal[
    "start", "prompt", "before_tool", "permission", "approved", "after_tool", "stop", "halt", "compact", "end"
]

# Claude Code's names for the events, which several vendors have taken over.
COMMON_EVENTS: dict[str, Kind] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before_tool",
    "PermissionRequest": "permission",
    "PostToolUse": "after_tool",
    "Stop": "stop",
}


class HookEvent(msgspec.Struct, frozen=True):
    """A hook's input in no vendor's words. A turn that ends with `halt` cannot be continued."""

    kind: Kind
    name: str = ""  # the vendor's own name for the event
    session: str = ""  # the agent's own, also when a subagent caused the event
    subagent: str | None = None
    transcript: str | None = None
    cwd: str = ""
    source: str = ""  # why a session starts, such as "resume" or "clear"
    prompt: str = ""
    tool: str = ""
    own_tool: str | None = None  # the bare name, if the tool is one of ours
    call_id: str = ""
    arguments: Any = None
    edits: tuple[str, ...] = ()  # the files that an edit tool is about to change
    asks_to: str = ""  # what a permission prompt is for, as a person would read it
    last_words: str = ""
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
    folder: ClassVar[Folder]  # of the person's own settings
    events: ClassVar[Mapping[str, Kind]]
    trust_steps: ClassVar[Sequence[str]] = ()

    tool_prefix: ClassVar[str] = f"mcp__{SERVER}__"
    path_arguments: ClassVar[Mapping[str, str]] = {}  # edit tool -> the argument that names its file
    shell_tools: ClassVar[Set[str]] = frozenset({"Bash"})
    delegation_tools: ClassVar[Set[str]] = frozenset()  # which only wait for a subagent, whose calls pass the gate
    names_subagents: ClassVar[bool] = True  # whether an event says that a subagent caused it

    wakes_by: ClassVar[Literal["waiter", "push"] | None] = None
    denial_ends_turn: ClassVar[bool] = False  # whether it can, with no further hook to say so
    reports_interruptions: ClassVar[bool] = True  # if not, a prompt in mid-turn shows that the turn had ended
    reports_compaction: ClassVar[bool] = True
    prompts_to_continue: ClassVar[bool] = False  # whether a turn that is kept going fires the prompt hook again

    # What its permission dialog is while a hook waits for an answer from afar. None if no hook can answer.
    dialog: ClassVar[Literal["usable", "hidden"] | None] = None
    dialog_only_tools: ClassVar[Set[str]] = frozenset()  # whose prompt wants more than yes or no
    asks_for_own_tools: ClassVar[bool] = False  # whether it has no setting that lets our tools run unasked

    session_variable: ClassVar[str | None] = None  # tells a shell command the id of its session
    shell_variable: ClassVar[str | None] = None  # marks a shell command, where none names the session
    types_into_shells: ClassVar[bool] = False  # whether the model can give a running command input, with no hook
    call_in_transcript: ClassVar[bytes | None] = None  # a pattern for a call that must have passed the gate

    headless_words: ClassVar[Set[str]] = frozenset()  # on the command line of a run with no person
    server_words: ClassVar[Set[str]] = frozenset()  # on that of a process with many sessions at once

    @property
    def title(self) -> str:
        return VENDORS[self.name].title

    @property
    def connections_file(self) -> Path:
        return self.folder() / "squadbus.json"

    def entries(self, commands: Commands) -> list[Entry]:
        raise NotImplementedError

    def off_switches(self, folder: Path, project: Path) -> list[Entry]:
        """Settings of which any one turns hooks off. `folder` is the agent's own `self.folder`."""
        return []

    def read(self, payload: Mapping[str, Any]) -> HookEvent | None:
        name = payload.get("hook_event_name", "")
        if name not in self.events:
            return None
        tool, arguments = payload.get("tool_name", ""), payload.get("tool_input")
        return HookEvent(
            self.events[name],
            name=name,
            session=str(payload.get("session_id", "")),
            subagent=payload.get("agent_id") or None,
            transcript=payload.get("transcript_path"),
            cwd=payload.get("cwd", ""),
            source=payload.get("source", ""),
            prompt=payload.get("prompt", ""),
            tool=tool,
            own_tool=tool.removeprefix(self.tool_prefix) if tool.startswith(self.tool_prefix) else None,
            call_id=payload.get("tool_use_id") or tool,
            arguments=arguments,
            edits=self.edits_of(tool, arguments),
            asks_to=self._asks_to(payload) if self.events[name] == "permission" else "",
            last_words=payload.get("last_assistant_message") or "",
            failed=name.endswith("Failure"),
        )

    def edits_of(self, tool: str, arguments: Any) -> tuple[str, ...]:
        is_edit = tool in self.path_arguments and isinstance(arguments, dict)
        path = arguments.get(self.path_arguments[tool]) if is_edit else None
        return (path,) if isinstance(path, str) else ()

    def write(self, event: HookEvent, reply: Reply) -> dict[str, Any]:
        answer: dict[str, Any] = {"systemMessage": reply.notice} if reply.notice else {}
        if reply.deny:
            return answer | self.denial(reply.deny, reply.end_turn)
        if reply.keep_going:
            return answer | self.continuation(reply.keep_going)
        if reply.context:
            return answer | self.context(event.name, reply.context)
        return answer

    def denial(self, reason: str, end_turn: bool) -> dict[str, Any]:
        decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
        ending = {"continue": False, "stopReason": reason} if end_turn and self.denial_ends_turn else {}
        return {"hookSpecificOutput": decision, **ending}

    def continuation(self, text: str) -> dict[str, Any]:
        return {"decision": "block", "reason": text}

    def context(self, event_name: str, text: str) -> dict[str, Any]:
        return {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": text}}

    def decision(self, allowed: bool, reason: str) -> dict[str, Any]:
        """The answer to a permission prompt."""
        return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": behavior(allowed, reason)}}

    def may_prompt(self, command: Sequence[str]) -> bool:
        """False if a permission hook of a process with this command line stands for no prompt. It allows nothing."""
        return True

    def dialog_state(self, record: AgentRecord) -> tuple[bool, float] | None:
        """Whether a dialog is on its screen, and since when that is so, if the vendor tells other than by hooks."""
        return None

    def last_words(self, record: AgentRecord) -> str:
        """What an agent that has ended said last."""
        return record.last_words

    def is_headless(self, words: Set[str], environment: Mapping[str, str]) -> bool:
        return bool(words & self.headless_words)

    def hosting(
        self, host: psutil.Process, event: HookEvent, taken: Collection[int], environment: Mapping[str, str]
    ) -> Hosting:
        """`taken` are the processes that own other agents, and `environment` is the hook's."""
        words, host_id = set(command_of(host)[1:]), ProcessId.of(host)
        if words & self.server_words:
            return Hosting("server", host_id, host_id)
        return Hosting("headless" if self.is_headless(words, environment) else "terminal", host_id, host_id)

    def push(self, record: AgentRecord, text: str) -> None:
        """Starts a turn with this text, where `wakes_by` is "push". It may block."""
        raise NotImplementedError

    def _asks_to(self, payload: Mapping[str, Any]) -> str:
        tool, arguments = payload.get("tool_name", ""), payload.get("tool_input")
        if tool in self.shell_tools and isinstance(arguments, dict) and isinstance(arguments.get("command"), str):
            return str(arguments["command"])
        return f"{tool} {json.dumps(arguments, ensure_ascii=False)}" if tool else payload.get("message", "")


HOOKS = Parts[Hooks]("hooks")


def behavior(allowed: bool, reason: str) -> dict[str, Any]:
    return {"behavior": "allow"} if allowed else {"behavior": "deny", "message": reason}


def patched_files(patch: Any) -> tuple[str, ...]:
    """The files named in the `apply_patch` format, which several vendors use."""
    markers = ("*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ")
    lines = (line.strip() for line in patch.splitlines()) if isinstance(patch, str) else ()
    return tuple(line.partition(": ")[2] for line in lines if line.startswith(markers))
