"""Starting and stopping agents. An agent is never the supervisor's child, so neither takes the other down."""

import fcntl
import os
import shlex
import shutil
import subprocess
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from squadbus.base.errors import Refused
from squadbus.base.files import private_folder, write_json, write_private
from squadbus.base.process import ProcessId
from squadbus.identity.keys import random_token
from squadbus.supervisor.capacity import RunningLaunch, check_room
from squadbus.supervisor.launch import Budget, Spec, WatchedProcess, command_line, public_record, settle
from squadbus.supervisor.process_table import Entry, ProcessTable
from squadbus.supervisor.processes import end_tree, marks
from squadbus.supervisor.sessions import data_folder
from squadbus.supervisor.store import Announcement, Folder, Store, read_number
from squadbus.supervisor.usage import Usage, overspent

MEGABYTE = 1024 * 1024
START_SECONDS = 20
# The outer shell outlives the agent to note its exit status. The inner one notes its own number, waits until
# that is on record, and becomes the agent: nothing runs that the supervisor could not find again.
SCRIPT = """\
trap : INT QUIT
cd {cwd} && sh -c 'echo $$ >"$0/pid"; tries=0
until [ -e "$0/record.json" ]; do [ $((tries += 1)) -lt 600 ] || exit 1; sleep 0.05; done
exec "$@"' {folder} {argv}
echo $? >{folder}/exit
"""


def spawn(
    store: Store, wanted: Spec, ordered_by: str, environment: Mapping[str, str] = os.environ, *, successor: bool = False
) -> WatchedProcess:
    """A `successor` takes the room of an agent that was stopped for it."""
    spec = settle(wanted)
    session, launch = str(uuid.uuid4()), random_token()[:10]
    argv, extra = command_line(spec, session)
    argv[0] = _locate(argv[0], spec, environment)
    folder = store.folder(launch)
    extra |= marks(store.home, launch, spec.name) | {"SQUADBUS_USAGE_FILE": str(folder.usage)}
    inherited = {name: value for name, value in environment.items() if name not in ("TMUX", "TMUX_PANE")}
    with (store.path / "spawn.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _admit(store, spec, successor)
        script = SCRIPT.format(cwd=shlex.quote(spec.cwd), folder=shlex.quote(str(folder.path)), argv=shlex.join(argv))
        write_private(private_folder(folder.path) / folder.script.name, script.encode())
        process, shell = _start(folder, spec, inherited | extra)
        where = str(Path(spec.cwd).resolve()), process, data_folder(spec.vendor, environment)
        record = WatchedProcess(
            1, launch, spec.name, spec.vendor, *where, spec, tuple(argv), session, ordered_by, shell
        )
        write_json(folder.record, record)
        store.post(Announcement("launch", record.name, public_record(record)))
    return record


def stop(store: Store, record: WatchedProcess) -> None:
    if record.process.find():
        store.folder(record.id).stopped.touch()
    end_tree(record.process, record.id)


def recycle(store: Store, record: WatchedProcess, ordered_by: str) -> WatchedProcess:
    if record.spec is None:
        raise Refused("not_launched", f"{record.name} was found, not launched, so there is nothing to launch it from.")
    _locate(command_line(record.spec, "")[0][0], record.spec, os.environ)  # Stop nothing that cannot start again.
    was_running = record.process.find() is not None
    stop(store, record)
    return spawn(store, record.spec, ordered_by, successor=was_running)


def set_budget(store: Store, record: WatchedProcess, budget: Budget, spent: Usage) -> None:
    """The supervisor continues an agent that it had suspended."""
    if excess := overspent(spent, budget):
        raise Refused("bad_budget", f"It has already {excess}. A budget is a total: give more, or stop it.")
    write_json(store.folder(record.id).budget, budget)


def tmux_command(launch: str) -> list[str]:
    """A server for each launch: the agent gets its launcher's environment, and no secret goes into arguments."""
    return ["tmux", "-u", "-f", os.devnull, "-L", f"squadbus-{launch}"]


def _locate(program: str, spec: Spec, environment: Mapping[str, str]) -> str:
    if not Path(spec.cwd).is_absolute() or not Path(spec.cwd).is_dir():
        raise Refused("bad_launch", f"{spec.cwd} is not the full path of a folder on this machine.")
    if spec.tmux and not shutil.which("tmux", path=environment.get("PATH")):
        raise Refused("not_installed", "tmux is not on PATH. Install it, or launch headless.")
    found = shutil.which(str(Path(spec.cwd, program)) if os.sep in program else program, path=environment.get("PATH"))
    if found is None:
        raise Refused("not_installed", f"{program} is not a program on this machine's PATH.")
    return str(Path(found).absolute())


def _admit(store: Store, spec: Spec, successor: bool) -> None:
    live = [(record, status) for record, status in store.statuses() if record.process.find()]
    if any(status.name == spec.name for _, status in live):
        raise Refused("name_taken", f"{spec.name} is already running. Stop or recycle it, or choose another name.")
    if successor:
        return
    # Memory is read now, with what is free. The last sample of an agent that is starting would count it twice.
    process_table = ProcessTable()
    process_table.refresh(time.time())
    tenants = [
        RunningLaunch(record.spec, status.load, _memory_mb(process_table.family(record.process.pid)))
        for record, status in live
        if record.spec
    ]
    check_room(spec, tenants, psutil.cpu_count() or 1, psutil.virtual_memory().available / MEGABYTE)


def _memory_mb(family: list[Entry]) -> float:
    total = 0
    for entry in family:
        with suppress(psutil.Error):
            total += entry.process.memory_info().rss
    return total / MEGABYTE


def _start(folder: Folder, spec: Spec, environment: Mapping[str, str]) -> tuple[ProcessId, ProcessId]:
    """Returns the agent's process, and the shell above it."""
    if spec.tmux:
        command = [*tmux_command(folder.path.name), "new-session", "-d", "-x", "160", "-y", "50", "sh", "run.sh"]
    else:  # A shell's `&` would make the agent deaf to Ctrl-C, but headless there is no keyboard.
        command = ["sh", "-c", "sh run.sh &"]
    with folder.output.open("ab") as output, folder.errors.open("ab") as errors:
        done = subprocess.run(
            command,
            cwd=folder.path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_SECONDS
    while not done.returncode and not folder.exit.exists() and time.monotonic() < deadline:
        if pid := read_number(folder.pid):
            process = psutil.Process(pid)
            return ProcessId.of(process), ProcessId.of(psutil.Process(process.ppid()))
        time.sleep(0.01)
    cause = folder.errors.read_text(errors="replace").strip()
    shutil.rmtree(folder.path)
    raise Refused("launch_failed", f"{spec.name} did not start. {cause}")
