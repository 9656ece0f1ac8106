"""The program that a vendor CLI runs for each hook: `python -I -S hook.py CONNECTIONS_FILE [wake]`.

It starts once per tool call, so it imports next to nothing and decides nothing. It hands the event to the
switchboard as one line of JSON over a private socket, and prints the one line that comes back.
"""

# Importing pathlib would cost more than the rest of a hook.
# ruff: noqa: PTH100, PTH103, PTH109, PTH110, PTH112, PTH118, PTH120, PTH123, PTH208
import _socket
import json
import os
import sys
import time

FOLDER = "adapter"
SOCKET = "socket"
LOCK = "lock"
AGENTS = "agents"
EVERYWHERE = "*"
NAME_VARIABLE = "SQUADBUS_AGENT"
WAKE_STATUS = 75
START_SECONDS = 15
ANSWER_SECONDS = 13  # with START_SECONDS, less than the vendor waits: a hook that times out lets the tool run
# These stay put when the agent changes folder; the event's own `cwd` does not.
_PROJECT_VARIABLES = {"claude": "CLAUDE_PROJECT_DIR", "gemini": "GEMINI_PROJECT_DIR"}
_KEPT_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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
    """What the switchboard needs to know of this process; None outside every connected place."""
    connections = json.loads(_read(connections_file))
    vendor = connections["vendor"]
    key = find_place(connections["places"], os.environ.get(_PROJECT_VARIABLES.get(vendor, ""), folder))
    if key is None:
        return None
    place, wiring = connections["places"][key], (connections_file, key)
    return {"vendor": vendor, "pid": os.getpid(), "folder": folder, "place": place, "wiring": wiring}


def dial(home: str) -> _socket.socket:
    """Connect to the switchboard, starting it if need be. Changes folder, as a socket's path must be short."""
    folder = os.path.join(home, FOLDER)
    if os.path.isdir(home):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    os.chdir(folder)
    deadline, launched = time.monotonic() + START_SECONDS, False
    while True:
        line = _socket.socket(_socket.AF_UNIX)
        try:
            line.connect(SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            line.close()
            if time.monotonic() > deadline:
                raise
            launched = _launch(home, launched)
            time.sleep(0.02)
        else:
            return line


def _launch(home: str, launched: bool) -> bool:
    """Whoever gets the lock starts the switchboard, and hands the lock to it."""
    import fcntl
    import subprocess

    with open(LOCK, "w") as lock, open("log", "a") as log:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return launched
        if launched:
            raise ConnectionError(f"The squadbus switchboard did not start: see {os.path.abspath('log')}")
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


def ask(home: str, request: "dict[str, Any]", seconds: float | None) -> str:
    line = dial(home)
    try:
        line.settimeout(seconds)
        line.sendall(json.dumps(request).encode() + b"\n")
        answer = b""
        while not answer.endswith(b"\n"):
            if not (more := line.recv(65536)):
                raise ConnectionError("The squadbus switchboard gave no answer")
            answer += more
        return answer.decode().strip()
    finally:
        line.close()


def last_known_answer(home: str, event: "dict[str, Any]") -> str:
    """With no switchboard to ask, an agent that was paused stays paused."""
    folder = os.path.join(home, FOLDER, AGENTS)
    for name in os.listdir(folder):
        record = json.loads(_read(os.path.join(folder, name))) if name.endswith(".json") else {}
        identities = {event.get("session_id"), event.get("transcript_path")} - {None, ""}
        if identities & {record.get("session"), record.get("transcript")}:
            return str(record["fallback"].get(event["hook_event_name"], ""))
    return ""


def _read(path: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def main(connections_file: str, kind: str = "hook") -> int:
    event = json.loads(sys.stdin.buffer.read())
    event.pop("tool_response", None)
    who = caller(connections_file, event.get("cwd") or os.getcwd())
    if who is None:
        return 0
    home, request = who["place"]["home"], {"kind": kind, "caller": who, "event": event}
    if kind == "wake":
        return _await_wake(home, request)
    try:
        answer = ask(home, request, ANSWER_SECONDS)
    except OSError:
        answer = last_known_answer(home, event)
    sys.stdout.write(answer)
    return 0


def _await_wake(home: str, request: "dict[str, Any]") -> int:
    """Wait, for days if need be, until there is reason to start a turn. Outlasts a few switchboard restarts."""
    for _ in range(5):
        try:
            reason = ask(home, request, None)
        except OSError:
            time.sleep(1)
        else:
            sys.stderr.write(reason)
            return WAKE_STATUS if reason else 0
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
