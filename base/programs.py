"""squadbus's own programs: how one is started in the background, says that it has started, and is told to stop."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused, SquadbusError
from squadbus.base.files import private_folder


def python_command(module: str, *arguments: str) -> list[str]:
    """`-P` keeps the files of the current folder from being imported."""
    return [sys.executable, "-P", "-m", module, *arguments]


def start_program(
    command: Sequence[str], log: Path, given: object, env: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()
) -> str:
    """Returns what it gives to `report_start`. It reads `given` as JSON from a pipe: others can read a command line."""
    with (private_folder(log.parent) / log.name).open("ab") as errors:
        pipe = subprocess.PIPE
        program = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=errors, env=env, pass_fds=pass_fds, start_new_session=True
        )
    assert program.stdin is not None and program.stdout is not None
    with program.stdin:
        program.stdin.write(msgspec.json.encode(given))
    with program.stdout:
        return read_start(program.stdout.readline(), f"It did not start in the background. {log} says why.")


def report_start(outcome: str | SquadbusError = "") -> None:
    """Tells the process that started this one how that went, if it is still there."""
    with suppress(BrokenPipeError):
        os.write(1, msgspec.json.encode(outcome if isinstance(outcome, str) else outcome.args) + b"\n")


def read_start(line: bytes, if_crashed: str) -> str:
    """Returns or raises what `report_start` wrote."""
    outcome = msgspec.json.decode(line) if line else ("start_failed", if_crashed)
    if not isinstance(outcome, str):
        raise Refused(*outcome)
    return outcome


def on_stop_signal(stop: Callable[[], object]) -> None:
    """A signal that is being ignored, as a hang-up is under `nohup`, stays ignored."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop)
