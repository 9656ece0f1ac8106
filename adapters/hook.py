"""The program that a vendor CLI runs for each hook: `python -I -S hook.py CONNECTIONS_FILE [wake|ask]`.

It starts once per tool call, so it imports next to nothing and decides nothing. It hands the event to the
daemon as one line of JSON over a private socket, and prints the one line that comes back.
"""

# Importing pathlib would cost more than the rest of a hook, and json or socket a third of it.
# ruff: noqa: PTH100, PTH103, PTH109, PTH110, PTH112, PTH114, PTH118, PTH120, PTH123, PTH208
import _json
import _socket
import os
import sys
import time

FOLDER = "adapter"
SOCKET = "socket-2"
FIRST_SOCKET = "socket"  # where the daemon of version 0.1 listens; a later one links it to SOCKET
LOCK = "lock"
AGENTS = "agents"
EVERYWHERE = "*"
NAME_VARIABLE = "SQUADBUS_AGENT"
WORKER_VARIABLE = "SQUADBUS_WORKER"
WAKE_STATUS = 75
START_SECONDS = 15
ANSWER_SECONDS = 13  # with START_SECONDS, less than the vendor waits: a hook that times out lets the tool run
_KEPT_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "XDG_DATA_HOME")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Json:
    """The settings that `json` gives its own parser."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def decode(text: str) -> "Any":
    try:
        return _json.make_scanner(_Json)(text.lstrip(), 0)[0]  # type: ignore[arg-type]
    except (StopIteration, SystemError):  # the latter is Python 3.11 missing `json.JSONDecodeError`
        raise ValueError("This is not JSON") from None


def encode(value: object) -> bytes:
    """A vendor may cut a text in the middle of a character. The daemon would refuse that half, so it becomes `?`."""
    chunks = _json.make_encoder(None, str, _json.encode_basestring, None, ":", ",", False, False, True)
    return "".join(chunks(value, 0)).encode(errors="replace")


def repository_at(folder: str) -> str | None:
    """The git folder that all worktrees of a repository share, if `folder` is the top of one of them."""
    git = os.path.join(folder, ".git")
    try:
        if not os.path.isdir(git):
            git = os.path.join(folder, _read(git).removeprefix("gitdir:").strip())
            if os.path.exists(pointer := os.path.join(git, "commondir")):
                git = os.path.join(git, _read(pointer).strip())
    except OSError:
        return None
    return os.path.realpath(git)


def find_place(places: "dict[str, Any]", folder: str) -> str | None:
    """The nearest connected repository or plain folder at or above `folder`."""
    folder, below = os.path.realpath(folder), None
    while folder != below:
        for key in (repository_at(folder), folder):
            if key in places:
                return key
        folder, below = os.path.dirname(folder), folder
    return EVERYWHERE if EVERYWHERE in places else None


def caller(connections_file: str, folder: str) -> "dict[str, Any] | None":
    """Which wiring started this process; None outside every connected place. The socket tells who it is."""
    connections = decode(_read(connections_file))
    vendor = connections["vendor"]
    # Where a vendor sets this variable, it stays put when the agent changes folder. The event's `cwd` does not.
    key = find_place(connections["places"], os.environ.get(f"{vendor.upper()}_PROJECT_DIR", folder))
    if key is None or os.environ.get(WORKER_VARIABLE):
        return None
    place, wiring, name = connections["places"][key], (connections_file, key), os.environ.get(NAME_VARIABLE)
    return {"vendor": vendor, "folder": folder, "place": place, "wiring": wiring, "name": name}


def peer_pid(connection: _socket.socket) -> int:
    """The process at the other end, as the kernel knows it; 0 if it is outside this PID namespace."""
    option = (0, 2) if sys.platform == "darwin" else (_socket.SOL_SOCKET, _socket.SO_PEERCRED)  # LOCAL_PEERPID
    return int.from_bytes(connection.getsockopt(*option, 12)[:4], sys.byteorder)


def dial(home: str) -> _socket.socket:
    """Connect to the daemon, starting it if need be. Changes folder, as a socket's path must be short."""
    folder = os.path.join(home, FOLDER)
    if os.path.isdir(home):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    os.chdir(folder)
    deadline, launched = time.monotonic() + START_SECONDS, False
    while True:
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.connect(SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            if time.monotonic() > deadline:
                raise
            launched = _launch(home, launched)
            time.sleep(0.02)
        else:
            return connection


def _launch(home: str, launched: bool) -> bool:
    """Whoever gets the lock starts the daemon, and hands the lock to it."""
    import fcntl
    import subprocess

    with open(LOCK, "w") as lock, open("log", "a") as log:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _end_older_daemon()
            return launched
        if launched:
            raise ConnectionError(f"The squadbus daemon did not start: see {os.path.abspath('log')}")
        # Through a shell's background job, so that it belongs to no agent's process tree.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", "squadbus.adapters.daemon", home],
            env={name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    return True


def _end_older_daemon() -> None:
    """After an upgrade it would go on with its old rules. It leaves its agents' records for the next one."""
    import signal
    from contextlib import closing, suppress

    with closing(_socket.socket(_socket.AF_UNIX)) as connection, suppress(OSError):
        connection.connect(FIRST_SOCKET)
        if not os.path.islink(FIRST_SOCKET) and (pid := peer_pid(connection)):
            os.kill(pid, signal.SIGTERM)


def ask(home: str, request: "dict[str, Any]", seconds: float | None) -> str:
    connection = dial(home)
    try:
        connection.settimeout(seconds)
        connection.sendall(encode(request) + b"\n")
        answer = b""
        while not answer.endswith(b"\n"):
            if not (more := connection.recv(65536)):
                raise ConnectionError("The squadbus daemon gave no answer")
            answer += more
        return answer.decode().strip()
    finally:
        connection.close()


def last_known_answer(home: str, event: "dict[str, Any]") -> str:
    """With no daemon to ask, an agent that was paused stays paused."""
    folder = os.path.join(home, FOLDER, AGENTS)
    identities = {event.get(key) for key in ("session_id", "conversation_id", "transcript_path")} - {None, ""}
    for name in os.listdir(folder):
        try:
            record = decode(_read(os.path.join(folder, name))) if name.endswith(".json") else {}
        except (OSError, ValueError):
            continue  # That agent has just ended, or the machine lost power.
        if identities & {record.get("session"), record.get("transcript"), *record.get("sessions", ())}:
            return str(record["fallback"].get(event.get("hook_event_name"), ""))
    return ""


def _read(path: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def main(connections_file: str, kind: str = "hook") -> int:
    event = decode(sys.stdin.buffer.read().decode("utf-8-sig", "replace"))
    for result in ("tool_response", "tool_result", "tool_output"):
        event.pop(result, None)
    who = caller(connections_file, event.get("cwd") or os.getcwd())
    if who is None:
        return 0
    home, request = who["place"]["home"], {"kind": kind, "caller": who, "event": event}
    if kind == "wake":
        sys.stderr.write(reason := _wait_for_answer(home, request))
        return WAKE_STATUS if reason else 0
    try:
        answer = _wait_for_answer(home, request) if kind == "ask" else ask(home, request, ANSWER_SECONDS)
    except OSError:
        answer = last_known_answer(home, event)
    sys.stdout.write(answer)
    return 0


def _wait_for_answer(home: str, request: "dict[str, Any]") -> str:
    """For days if need be, and through restarts of the daemon, unless it keeps failing."""
    failures = 0
    while failures < 5:
        asked = time.monotonic()
        try:
            return ask(home, request, None)
        except OSError:
            failures = 1 if time.monotonic() - asked > 2 * START_SECONDS else failures + 1
            time.sleep(1)
    return ""


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
