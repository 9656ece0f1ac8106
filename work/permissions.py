"""What a worker may do without asking its person."""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from squadbus.vendors.catalog import VENDORS
from squadbus.work.acp.calls import Request

# An agent that could write these could give itself more permissions, or have git run a command for it.
_SETTINGS = {
    *(f".{vendor}" for vendor in VENDORS),
    *(".git", ".squadbus", ".mcp.json", ".kimi-code", ".kilocode", ".clinerules"),
    *(f"{vendor}.{suffix}" for vendor in ("opencode", "kilo") for suffix in ("json", "jsonc")),
}
_SETTINGS_PAIRS = {(".github", "hooks"), (".github", "copilot"), (".github", "extensions"), (".github", "mcp.json")}
_PATTERN_ARGUMENTS = ("pattern", "glob", "include")
_DISCARDED_OUTPUT = re.compile(r"(?<=\s)(2>&1|[12]?> ?/dev/null)(?=\s|$)")
# Only what reads the same to every shell: plain words, quotes with nothing to expand, and the joins between commands.
_TOKEN = re.compile(r"""[ \t]*(?:(&&|\|\||[;|])|((?:[\w@%+=:,./-]|'[^']*'|"[^"$`\\!]*")+))""")


class Rules(NamedTuple):
    folder: Path
    squad_tools: Collection[str] = ()
    commands: Collection[str] = ()  # each also with further arguments
    exact_commands: Collection[str] = ()  # `make test` must not open the way to `make test deploy`
    may_edit: bool = True

    def allows(self, request: Request) -> bool:
        if request.squad_tool is not None:
            return request.squad_tool in self.squad_tools
        if not all(map(self._is_inside, request.paths)):
            return False
        match request.kind:
            case "think":
                return True
            case "read":
                return bool(request.paths)
            case "search":
                return all(self._is_inside(str(request.arguments.get(name, ""))) for name in _PATTERN_ARGUMENTS)
            case "edit" | "delete" | "move":
                return self.may_edit and bool(request.paths) and not any(map(self._is_setting, request.paths))
            case "execute":
                has_variables = bool(request.arguments.get("env"))
                return bool(request.commands) and not has_variables and all(map(self._is_listed, request.commands))
        return False

    def _is_listed(self, line: str) -> bool:
        plain = _DISCARDED_OUTPUT.sub("", line)
        if {line.strip(), plain.strip()} & {*self.commands, *self.exact_commands}:
            return True
        return all(map(self._is_listed_command, _split(plain)))

    def _is_listed_command(self, words: list[str]) -> bool:
        if words[:1] == ["cd"]:
            return len(words) == 2 and self._resolved(words[1]) == self.folder.resolve()
        for start in _single_commands(self.commands):
            if words[: len(start)] == start:
                paths = [path for word in words[len(start) :] for path in _possible_paths(word)]
                if all(self._is_inside(path) and not self._is_setting(path) for path in paths):
                    return True
        return words in _single_commands(self.exact_commands)

    def _resolved(self, path: str) -> Path:
        return Path(os.path.realpath(self.folder / path))

    def _is_inside(self, path: str) -> bool:
        is_plain = "\0" not in path and not path.startswith(("~", "file:"))
        return is_plain and self._resolved(path).is_relative_to(self.folder.resolve())

    def _is_setting(self, path: str) -> bool:
        parts = [part.casefold() for part in self._resolved(path).relative_to(self.folder.resolve()).parts]
        return not _SETTINGS.isdisjoint(parts) or tuple(parts[:2]) in _SETTINGS_PAIRS


def _single_commands(lines: Collection[str]) -> list[list[str]]:
    return [commands[0] for commands in map(list, map(_split, lines)) if len(commands) == 1 and commands[0]]


def _possible_paths(argument: str) -> list[str]:
    """The argument itself, what follows each `=` in it, and what follows a short option's letters."""
    values = [argument[match.end() :] for match in re.finditer("=", argument)]
    if letters := re.match(r"-(\w+)", argument):
        values += [argument[start:] for start in range(2, letters.end() + 1)]
    return [argument, *values]


def _split(line: str) -> Iterator[list[str]]:
    """The words of each command in a line. Whatever is not understood becomes a command of no words."""
    line, position, words = line.strip(), 0, list[str]()
    while match := _TOKEN.match(line, position):
        position = match.end()
        if match[1]:
            yield words
            words = []
        else:
            words += shlex.split(match[2])
    yield words
    if position < len(line):
        yield []
