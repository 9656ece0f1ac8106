"""Signals that reach one agent's process tree and nothing else."""

import signal
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from squadbus.base.errors import Refused
from squadbus.base.process import ProcessId, command_of, end_all, environment_of, send_signal
from squadbus.base.process_tree import suspend_all, tree
from squadbus.identity.home import HOME_VARIABLE, LAUNCH_VARIABLE
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE
from squadbus.vendors.launch import daemon_vendor

GRACE_SECONDS = 5


def marks(home: Path, launch: str, name: str) -> dict[str, str]:
    """The variables by which a launch's processes are known, also once they have left its tree."""
    return {LAUNCH_VARIABLE: launch, "SQUADBUS_AGENT": name, HOME_VARIABLE: str(home)}


def inheritable(environment: Mapping[str, str]) -> dict[str, str]:
    """Without the passphrase of the person's key, and without the person's own terminal."""
    return {
        name: value for name, value in environment.items() if name not in (PASSPHRASE_VARIABLE, "TMUX", "TMUX_PANE")
    }


def is_shared_service(argv: list[str]) -> bool:
    """Services that one agent happens to start, and others then rely on."""
    return bool(daemon_vendor(argv)) or any(word.startswith("squadbus.adapters.daemon") for word in argv[1:4])


def launch_tree(roots: Iterable[psutil.Process | None], launch: str, since: float = 0) -> set[psutil.Process]:
    """The roots' descendants, and those that left the tree as daemons but still carry the launch's mark."""
    return tree(
        filter(None, roots),
        adopt=lambda process: environment_of(process).get(LAUNCH_VARIABLE) == launch,
        spare=lambda process: is_shared_service(command_of(process)),
        since=since,
    )


def end_tree(root: ProcessId | None, launch: str, since: float = 0) -> None:
    """Ask the tree to end, then make it."""
    members = launch_tree([root.find() if root else None], launch, since)

    def living() -> set[psutil.Process]:
        nonlocal members
        if members:  # From the last members, since a child may outlive its parent.
            members = launch_tree(members, launch, since)
        return members

    if left := end_all(living, GRACE_SECONDS):
        raise Refused("still_running", f"These processes will not end: {sorted(each.pid for each in left)}.")


def suspend_tree(root: ProcessId | None, launch: str) -> None:
    """The tmux server and the shell above the agent are spared."""
    process = root.find() if root else None
    above = set(process.parents()) if process else set()
    suspend_all(lambda: launch_tree([process], launch) - above)


def continue_tree(root: ProcessId | None, launch: str, held: Iterable[ProcessId] = ()) -> None:
    """Those that a pause has `held` stay suspended."""
    members = launch_tree([root.find() if root else None], launch)
    send_signal(members - {each.find() for each in held}, signal.SIGCONT)
