"""Signals that reach one agent's process tree and nothing else."""

import os
import signal
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil

from squadbus.base.errors import Refused
from squadbus.base.process import ProcessId, end_all, is_alive, send_signal

LAUNCH_VARIABLE = "SQUADBUS_LAUNCH"
GRACE_SECONDS = 5


def is_codex_daemon(argv: list[str]) -> bool:
    return "app-server" in argv[1:3]


def is_shared(argv: list[str]) -> bool:
    """Services that one agent happens to start, and others then rely on."""
    return is_codex_daemon(argv) or any(word.startswith("squadbus.adapters.daemon") for word in argv[1:4])


def environment(process: psutil.Process) -> dict[str, str]:
    try:
        return process.environ()
    except psutil.Error:
        return {}


def tree(roots: Iterable[psutil.Process], launch: str) -> set[psutil.Process]:
    """The roots' descendants, and those that left the tree as daemons but still carry the launch's mark."""
    children, pending = defaultdict(list), [root for root in roots if is_alive(root)]
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
            if environment(process).get(LAUNCH_VARIABLE) == launch:
                pending.append(process)
    members: set[psutil.Process] = set()
    while pending:
        process = pending.pop()
        with suppress(psutil.Error):
            if process not in members and process.pid != os.getpid() and not is_shared(process.cmdline()):
                members.add(process)
                pending += children[process.pid]
    return set(filter(is_alive, members))


def end_tree(root: ProcessId, launch: str) -> None:
    """Ask the tree to end, then make it."""
    members = set(filter(None, [root.find()]))

    def living() -> set[psutil.Process]:
        nonlocal members
        members = tree(members, launch)  # From the last members, since a child may outlive its parent.
        return members

    if left := end_all(living, GRACE_SECONDS):
        raise Refused("still_running", f"These processes will not end: {sorted(each.pid for each in left)}.")


def signal_tree(root: ProcessId, launch: str, number: signal.Signals) -> None:
    """Suspend or continue the agent, sparing the tmux server and the shell above it."""
    if process := root.find():
        send_signal(tree([process], launch) - set(process.parents()), number)
