"""Which terminal shows a thread of Codex's shared daemon. The daemon does not tell, and outlives the terminal."""

import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from squadbus.base.process import ProcessId, command_of
from squadbus.base.process_tree import own_processes
from squadbus.vendors.hooks import HookEvent
from squadbus.vendors.records import Hosting

HEADLESS_WORDS = frozenset({"exec", "e", "review"})
SERVER_WORDS = frozenset({"app-server", "mcp-server"})
_LAUNCH_SECONDS = 10  # a terminal opens its first thread as it starts


def hosting_in_daemon(daemon: ProcessId, event: HookEvent, taken: Collection[int]) -> Hosting:
    """Lists all the terminals that it may be in."""
    commands = _terminals_in(Path(event.cwd))
    terminals = sorted(commands, key=lambda terminal: terminal.started)
    free = [terminal for terminal in terminals if terminal.pid not in taken]
    if event.source == "resume":
        terminals = [terminal for terminal in free if "resume" in commands[terminal]] or terminals
    elif opened := _opening_time(event.session):
        terminals = [terminal for terminal in terminals if terminal.started < opened + 1] or terminals
        if event.source != "clear":
            terminals = [terminal for terminal in free if abs(opened - terminal.started) < _LAUNCH_SECONDS] or terminals
    if not terminals:
        return Hosting("detached", daemon, daemon)
    free = [terminal for terminal in terminals if terminal in free]
    if free or len(terminals) == 1:
        return Hosting("terminal", daemon, (free or terminals)[-1], tuple(terminals))
    return Hosting("server", daemon, terminals[-1], tuple(terminals))


def _terminals_in(folder: Path) -> dict[ProcessId, list[str]]:
    found = {}
    for process in own_processes():
        with suppress(psutil.Error):
            if process.name() != "codex":
                continue
            command = command_of(process)
            chosen = _option_value(command, "--cd") or _option_value(command, "-C") or "."
            is_terminal = not set(command) & (SERVER_WORDS | HEADLESS_WORDS | {"queue", "--no-daemon"})
            if is_terminal and Path(process.cwd(), chosen).resolve() == folder.resolve():
                found[ProcessId.of(process)] = command
    return found


def _option_value(command: Sequence[str], option: str) -> str | None:
    for word, following in zip(command, [*command[1:], None], strict=False):
        if word == option:
            return following
        if word.startswith(f"{option}="):
            return word.partition("=")[2]
    return None


def _opening_time(thread: str) -> float | None:
    """A thread's id is a version 7 UUID, which begins with the time in milliseconds."""
    try:
        parsed = uuid.UUID(thread)
    except ValueError:
        return None
    return (parsed.int >> 80) / 1000 if parsed.version == 7 else None
