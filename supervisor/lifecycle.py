"""Starting and stopping agents. An agent is never the supervisor's child, so neither takes the other down."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from squadbus.adapters.wiring import connections
from squadbus.base.errors import Refused
from squadbus.base.files import locked, write_json, write_private
from squadbus.base.process import ProcessId
from squadbus.identity.home import Home
from squadbus.identity.keys import random_token
from squadbus.supervisor.capacity import RunningLaunch, check_room
from squadbus.supervisor.launch import Budget, Spec, WatchedProcess, public_record, settle
from squadbus.supervisor.process_table import Entry, ProcessTable
from squadbus.supervisor.processes import end_tree, inheritable, marks
from squadbus.supervisor.store import AgentStatus, Announcement, Folder, Store, read_number
from squadbus.supervisor.usage import dollars, overspent
from squadbus.vendors.catalog import VENDORS
from squadbus.vendors.launch import LAUNCH, Server, Terms
from squadbus.vendors.transcripts import TRANSCRIPTS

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
    folder, program = store.folder(launch), _locate(spec, environment)
    extra = marks(store.home, launch, spec.name)
    lacks = _lacks(store.home, spec)
    server = Server(sys.executable, ["-P", "-m", "squadbus", "mcp", "--as", spec.name], extra)
    terms = _terms(spec, session, environment, server if lacks == ("hooks",) else None)
    argv = LAUNCH[spec.vendor].command_line(terms) if spec.vendor and terms else list(spec.command)
    argv[0] = program
    with locked(store.path / "spawn.lock"):
        _admit(store, spec, successor)
        script = SCRIPT.format(cwd=shlex.quote(spec.cwd), folder=shlex.quote(str(folder.path)), argv=shlex.join(argv))
        write_private(folder.script, script.encode())
        process, shell = _start(folder, spec, inheritable(environment) | extra | _variables(spec, terms, folder))
        record = WatchedProcess(
            version=1,
            id=launch,
            name=spec.name,
            vendor=spec.vendor,
            cwd=str(Path(spec.cwd).resolve()),
            process=process,
            data_folder=str(TRANSCRIPTS[spec.vendor].folder(environment)) if spec.vendor else "",
            spec=spec,
            argv=tuple(argv),
            session=session,
            ordered_by=ordered_by,
            shell=shell,
            vendor_cap_usd=terms.cap_usd if terms else None,
            lacks=lacks,
        )
        before = [status for earlier, status in store.statuses() if earlier.name == spec.name]
        write_json(folder.record, record)
        clears = bool(before and before[-1].alerted)
        store.post(Announcement("launch", record.name, public_record(record), clears=clears))
    return record


def stop(store: Store, record: WatchedProcess) -> None:
    if record.process.find():
        store.folder(record.id).stopped.touch()
    end_tree(record.process, record.id)


def recycle(store: Store, record: WatchedProcess, ordered_by: str) -> WatchedProcess:
    if record.spec is None:
        raise Refused("not_launched", f"{record.name} was found, not launched, so there is nothing to launch it from.")
    _locate(record.spec, os.environ)  # Stop nothing that cannot start again.
    was_running = record.process.find() is not None
    stop(store, record)
    return spawn(store, record.spec, ordered_by, successor=was_running)


def set_budget(store: Store, record: WatchedProcess, budget: Budget, status: AgentStatus) -> None:
    """The supervisor continues an agent that it had suspended."""
    is_uncountable = (status.uncountable and not record.vendor_cap_usd) or status.nested_uncountable
    if is_uncountable and budget != Budget():
        raise Refused("bad_budget", "What it spends cannot be counted, so no budget can hold. Give `none`, or stop it.")
    if excess := overspent(status.usage.plus(status.nested), budget):
        raise Refused("bad_budget", f"It has already {excess}. A budget is a total: give more, or stop it.")
    if (cap := record.vendor_cap_usd) and (budget.usd or math.inf) > cap:
        reason = f"It keeps no transcript, so {record.vendor} itself was told to stop at {dollars(cap)}"
        raise Refused("bad_budget", f"{reason}. Stop it, and launch it with a larger --budget.")
    write_json(store.folder(record.id).budget, budget)


def tmux_command(launch: str) -> list[str]:
    """A server for each launch: the agent gets its launcher's environment, and no secret goes into arguments."""
    return ["tmux", "-u", "-f", os.devnull, "-L", f"squadbus-{launch}"]


def _terms(spec: Spec, session: str, environment: Mapping[str, str], server: Server | None) -> Terms | None:
    """None for a command that is no vendor's CLI."""
    if not (spec.vendor and spec.model and spec.permissions):
        return None
    # A vendor that reaches its own cap exits, so that cap is used only where the supervisor could count nothing.
    is_unrecorded = TRANSCRIPTS[spec.vendor].are_off(spec.command, environment)
    holds_cap = is_unrecorded and LAUNCH[spec.vendor].holds_cap and not spec.tmux
    cap = spec.budget.usd if holds_cap and spec.budget and not spec.budget.tokens else None
    return Terms(spec.model, spec.permissions, spec.tmux, session, spec.prompt, spec.command, cap, server)


def _lacks(home: Path, spec: Spec) -> tuple[str, ...]:
    """What a vendor's CLI would have if its folder were connected, and cannot be given without that."""
    if spec.vendor is None or not Home(home).has_joined:
        return ()
    if (other := connections.home_in(spec.vendor, spec.cwd)) is None:
        return ("hooks",) if LAUNCH[spec.vendor].takes_server else ("hooks", "tools")
    if other.resolve() != home.resolve():
        advice = f"Launch it from that squad, or move it with `squadbus connect {spec.vendor}` there."
        raise Refused("connected_elsewhere", f"In {spec.cwd}, {spec.vendor} joins the squad of {other}. {advice}")
    return ()


def _variables(spec: Spec, terms: Terms | None, folder: Folder) -> dict[str, str]:
    if spec.vendor and terms:
        return LAUNCH[spec.vendor].variables(terms)
    given = {"MODEL": spec.model, "PERMISSIONS": spec.permissions, "USAGE_FILE": str(folder.usage)}
    return {f"SQUADBUS_{name}": value for name, value in given.items() if value}


def _locate(spec: Spec, environment: Mapping[str, str]) -> str:
    program = VENDORS[spec.vendor].program if spec.vendor else spec.command[0]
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
    running = [
        RunningLaunch(record.spec, status.load, _memory_mb(process_table.family(record.process.pid)))
        for record, status in live
        if record.spec
    ]
    check_room(spec, running, psutil.cpu_count() or 1, psutil.virtual_memory().available / MEGABYTE)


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
