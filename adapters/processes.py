"""Which vendor process a hook came from, and whether a person is still there."""

import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from squadbus.base.process import ProcessId
from squadbus.vendors.hooks import HookEvent, Hooks, option_value
from squadbus.vendors.records import HostProcess

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "ksh", "tcsh"})
_CODEX_LAUNCH_SECONDS = 10  # a Codex terminal opens its first thread as it starts


def host_of(pid: int) -> psutil.Process:
    """The vendor process that started this hook or MCP server."""
    process = psutil.Process(pid).parent()
    while process and process.name() in _SHELLS:
        process = process.parent()
    if process is None:
        raise psutil.NoSuchProcess(pid)
    return process


def housing_of(
    vendor: Hooks, host: psutil.Process, event: HookEvent, taken: Collection[int], environment: Mapping[str, str]
) -> HostProcess:
    """`taken` are the processes that own other agents, and `environment` is the hook's."""
    words, host_id = set(host.cmdline()[1:]), ProcessId.of(host)
    if vendor.name == "codex" and {"app-server", "--listen"} <= words:
        return _housing_in_codex_daemon(vendor, host_id, event, taken)
    if words & vendor.server_words:
        return HostProcess("server", host_id, host_id)
    return HostProcess("headless" if vendor.is_headless(words, environment) else "terminal", host_id, host_id)


def _housing_in_codex_daemon(vendor: Hooks, daemon: ProcessId, event: HookEvent, taken: Collection[int]) -> HostProcess:
    """The daemon does not tell which terminal a thread is for, and keeps the thread when the terminal has gone."""
    terminals = _codex_terminals(vendor, Path(event.cwd))
    if not event.resumed and (opened := _opening_time(event.session)):
        terminals = [terminal for terminal in terminals if terminal.started < opened + 1] or terminals
        just_started = [terminal for terminal in terminals if abs(opened - terminal.started) < _CODEX_LAUNCH_SECONDS]
        terminals = [terminal for terminal in just_started if terminal.pid not in taken] or terminals
    if not terminals:
        return HostProcess("detached", daemon, daemon)
    free = [terminal for terminal in terminals if terminal.pid not in taken]
    if free or len(terminals) == 1:
        return HostProcess("terminal", daemon, (free or terminals)[-1], tuple(terminals))
    return HostProcess("server", daemon, terminals[-1], tuple(terminals))


def _codex_terminals(vendor: Hooks, folder: Path) -> list[ProcessId]:
    """Those at work in this folder, oldest first."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.name() != "codex":
                continue
            command = process.cmdline()
            chosen = option_value(command, "--cd") or option_value(command, "-C") or "."
            is_terminal = not set(command) & (vendor.server_words | vendor.headless_words | {"queue"})
            if is_terminal and Path(process.cwd(), chosen).resolve() == folder.resolve():
                found.append(ProcessId.of(process))
    return sorted(found, key=lambda terminal: terminal.started)


def _opening_time(thread: str) -> float | None:
    """A thread's id is a version 7 UUID, which begins with the time in milliseconds."""
    try:
        parsed = uuid.UUID(thread)
    except ValueError:
        return None
    return (parsed.int >> 80) / 1000 if parsed.version == 7 else None
