"""Starting and stopping agents. An agent is never the supervisor's child, so neither takes the other down."""

import fcntl
import os
import shlex
import shutil
import subprocess
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

import msgspec
import psutil

from squadbus.identity.errors import Refused
from squadbus.identity.files import private_folder, write_json, write_private
from squadbus.identity.keys import random_token
from squadbus.presence.process import ProcessId
from squadbus.supervisor.launch import Budget, Record, Spec, public_record, settle
from squadbus.supervisor.processes import LAUNCH_VARIABLE, end_tree
from squadbus.supervisor.sessions import data_folder
from squadbus.supervisor.store import Event, Folder, Store, read_number
from squadbus.supervisor.vendors import command_line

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


def spawn(store: Store, wanted: Spec, ordered_by: str, environment: Mapping[str, str] = os.environ) -> Record:
    spec = settle(wanted)
    session, launch = str(uuid.uuid4()), random_token()[:10]
    argv, extra = command_line(spec, session)
    argv[0] = _locate(argv[0], spec, environment)
    folder = store.folder(launch)
    marks = {LAUNCH_VARIABLE: launch, "SQUADBUS_AGENT": spec.name, "SQUADBUS_USAGE_FILE": str(folder.usage)}
    inherited = {name: value for name, value in environment.items() if name not in ("TMUX", "TMUX_PANE")}
    with (store.path / "spawn.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _check_room(store, spec)
        script = SCRIPT.format(cwd=shlex.quote(spec.cwd), folder=shlex.quote(str(folder.path)), argv=shlex.join(argv))
        write_private(private_folder(folder.path) / folder.script.name, script.encode())
        process = _start(folder, spec, inherited | extra | marks | {"SQUADBUS_HOME": str(store.home)})
        where = str(Path(spec.cwd).resolve()), process, data_folder(spec.vendor, environment)
        record = Record(1, launch, spec.name, spec.vendor, *where, spec, tuple(argv), session, ordered_by)
        write_json(folder.record, record)
        store.post(Event("launch", record.name, public_record(record)))
    return record


def stop(store: Store, record: Record) -> int:
    """Returns how many processes were ended."""
    if record.process.find():
        store.folder(record.id).stopped.touch()
    return end_tree(record.process, record.id)


def recycle(store: Store, record: Record, ordered_by: str) -> Record:
    if record.spec is None:
        raise Refused("not_launched", f"{record.name} was found, not launched, so there is nothing to launch it from.")
    _locate(command_line(record.spec, "")[0][0], record.spec, os.environ)  # Stop nothing that cannot start again.
    stop(store, record)
    return spawn(store, record.spec, ordered_by)


def set_budget(store: Store, record: Record, budget: Budget) -> None:
    """The supervisor suspends or continues the agent to match."""
    try:
        write_json(store.folder(record.id).budget, msgspec.convert(msgspec.to_builtins(budget), Budget))
    except msgspec.ValidationError as error:
        raise Refused("bad_budget", f"The budget is not valid: {error}") from None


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


def _check_room(store: Store, spec: Spec) -> None:
    """Each live agent counts for what it declared or what it uses, whichever is more."""
    memory, cpus = psutil.virtual_memory().available / MEGABYTE, float(psutil.cpu_count() or 1)
    for record, status in store.statuses():
        if not record.process.find():
            continue
        if spec.name == status.name:
            raise Refused("name_taken", f"{spec.name} is already running. Stop or recycle it, or choose another name.")
        if record.spec:
            memory -= max(0, (record.spec.memory_mb or 0) - status.memory_mb)
            cpus -= max(record.spec.cpus, status.cpu_percent / 100)
    if (spec.memory_mb or 0) > memory:
        raise Refused("no_room", f"It needs {spec.memory_mb:.0f} MB of memory, and {max(memory, 0):.0f} MB are free.")
    if spec.cpus > cpus + 1e-9:
        raise Refused("no_room", f"It needs {spec.cpus:g} of the CPUs, and other agents leave {max(cpus, 0):.1f}.")


def _start(folder: Folder, spec: Spec, environment: Mapping[str, str]) -> ProcessId:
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
            return ProcessId.of(psutil.Process(pid))
        time.sleep(0.01)
    cause = folder.errors.read_text(errors="replace").strip()
    shutil.rmtree(folder.path)
    raise Refused("launch_failed", f"{spec.name} did not start. {cause}")
