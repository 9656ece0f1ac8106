"""What a tool call would do. Each vendor spreads that over other fields, and over several messages."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from squadbus.vendors.acp import TOOL_SERVER, Profile

Json = dict[str, Any]

_SQUAD_TOOL = re.compile(rf"(?:mcp_{{1,2}})?{TOOL_SERVER}(?:__|[_.-])([a-z_]+)(?:: .*)?", re.S)
_PATH_KEY = re.compile(r"path|dir(ectory)?$|^(cwd|file(s|_?name)?|source|destination)$", re.I)
_PATCHED_FILE = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.M)


class Request(NamedTuple):
    kind: str  # the protocol's: read, edit, delete, move, search, execute, think, fetch or other
    title: str
    commands: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # for a command, the folder in which it runs
    squad_tool: str | None = None
    arguments: Json = {}

    def __str__(self) -> str:
        if self.squad_tool:
            return f"{TOOL_SERVER} {self.squad_tool}"
        if self.commands:
            return "run: " + "\n".join(self.commands)
        if self.paths and self.kind in ("read", "edit", "delete", "move"):
            return f"{self.kind}: {', '.join(self.paths)}"
        return f"{self.title} {json.dumps(self.arguments, ensure_ascii=False)}" if self.arguments else self.title


class ToolCall:
    """Gathers the messages about one call."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._meta: Json = {}
        self._arguments: Json = {}
        self._first_title = ""
        self._paths: list[str] = []

    def update(self, message: Json) -> None:
        if message.get("status") in ("completed", "failed") and self._fields:
            return  # This holds its result.
        self._fields |= {name: value for name, value in message.items() if value}
        self._meta |= table(message.get("_meta"))
        self._first_title = self._first_title or str(message.get("title") or "")
        parts = [table(part) for name in ("locations", "content") for part in message.get(name) or ()]
        self._paths += [part["path"] for part in parts if isinstance(part.get("path"), str)]
        if "sessionUpdate" in message and len(parts) == 1:
            with suppress(ValueError):  # Before it asks, Kimi gives the arguments only as text.
                self._arguments |= table(json.loads(str(table(parts[0].get("content")).get("text"))))
        self._arguments |= table(message.get("rawInput"))

    def request(self, profile: Profile) -> Request:
        kind, title = str(self._fields.get("kind", "other")), str(self._fields.get("title", "an unnamed tool"))
        if tool := self._squad_tool(kind):
            return Request("other", title, squad_tool=tool)
        if kind == "other":
            kind = profile.kinds.get(title.partition(":")[0], kind)
        named = list(_paths_in(self._arguments))
        if kind == "execute":
            commands = (title,) if profile.command_in_title else _commands_in(self._arguments)
            return Request(kind, title, commands, tuple(named), arguments=self._arguments)
        return Request(kind, title, paths=tuple(dict.fromkeys([*self._paths, *named])), arguments=self._arguments)

    def _squad_tool(self, kind: str) -> str | None:
        """Only fields that the model cannot write may say that a tool is ours."""
        meta, arguments = self._meta, self._arguments
        if meta.get("is_mcp_tool_call"):
            return str(arguments.get("tool")) if arguments.get("server") == TOOL_SERVER else None
        if mcp := table(table(meta.get("gemini-cli")).get("mcp")):
            return str(mcp.get("tool_name")) if mcp.get("server_name") == TOOL_SERVER else None
        name = table(meta.get("claudeCode")).get("toolName") or meta.get("toolName") or meta.get("tool_name")
        if name is None and kind == "other" and self._first_title not in arguments.values():
            name = self._first_title
        match = _SQUAD_TOOL.fullmatch(str(name))
        return match[1] if match else None


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _commands_in(arguments: Json) -> tuple[str, ...]:
    command, several = arguments.get("command"), arguments.get("commands")
    if isinstance(command, str):
        return (command,)
    if isinstance(command, list):
        return (shlex.join(map(str, command)),)
    return tuple(several) if isinstance(several, list) and all(isinstance(one, str) for one in several) else ()


def _paths_in(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _paths_in(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _paths_in(inner, key)
    elif isinstance(value, str) and value:
        if _PATH_KEY.search(key):
            yield value
        elif value.lstrip().startswith("*** Begin Patch") or key in ("input", "patchText"):
            yield from (path.strip() for path in _PATCHED_FILE.findall(value))
