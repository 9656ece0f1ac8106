"""Runs one tool call in a process of its own. Both ends are here: `run_tool` starts this module as a program."""

import asyncio
import inspect
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import msgspec

from squadbus.base.programs import python_command
from squadbus.executor.task.machine import ToolFailed, ToolReturned
from squadbus.executor.task.tools import Tool, load_registry

LARGEST_RESULT_BYTES = 16_000
STARTUP_SECONDS = 30
HARMLESS_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ")


class Call(msgspec.Struct):
    source: str
    name: str
    version: int
    arguments: dict[str, Any]
    secrets: tuple[str, ...]


async def run_tool(source: Path, tool: Tool, arguments: dict[str, Any]) -> ToolReturned | ToolFailed:
    environment = {name: os.environ[name] for name in (*HARMLESS_VARIABLES, *tool.secrets) if name in os.environ}
    with TemporaryDirectory() as home, TemporaryFile() as output:
        process = await asyncio.create_subprocess_exec(
            *python_command(__name__),
            stdin=asyncio.subprocess.PIPE,
            stdout=output,
            stderr=asyncio.subprocess.DEVNULL,
            env=environment | {"HOME": home},
            start_new_session=True,
        )
        assert process.stdin is not None
        try:
            call = Call(str(source), tool.name, tool.version, arguments, tool.secrets)
            process.stdin.write(msgspec.json.encode(call) + b"\n")
            status = await asyncio.wait_for(process.wait(), tool.seconds + STARTUP_SECONDS)
        except TimeoutError:
            status = -signal.SIGALRM
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.stdin.close()
            await process.wait()
        output.seek(0)
        written = output.read(LARGEST_RESULT_BYTES + 1)
    if status == -signal.SIGALRM:
        return ToolFailed("tool_timed_out", f"The tool was stopped after {tool.seconds:g} seconds.")
    if len(written) > LARGEST_RESULT_BYTES:
        return ToolFailed("tool_failed", f"The tool ran, but its result is over {LARGEST_RESULT_BYTES} bytes.")
    try:
        outcome: ToolReturned | ToolFailed = msgspec.json.decode(written, type=ToolReturned | ToolFailed)
    except msgspec.DecodeError:
        return ToolFailed("tool_failed", f"The tool's process ended with status {status} and no result.")
    return outcome


def _without_secrets(value: Any, secrets: list[str]) -> Any:
    """Results and errors go to the critic and into history."""
    if isinstance(value, dict):
        return {_without_secrets(key, secrets): _without_secrets(each, secrets) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_secrets(each, secrets) for each in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, "[secret]")
    return value


def _end_with_executor(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _serve_call() -> None:
    call = msgspec.json.decode(sys.stdin.buffer.readline(), type=Call)
    threading.Thread(target=_end_with_executor, args=(os.dup(0),), daemon=True).start()
    results = os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)

    # The longest first, since one may contain another.
    secrets = sorted(filter(None, map(os.environ.get, call.secrets)), key=len, reverse=True)
    outcome: ToolReturned | ToolFailed
    try:
        tool = load_registry(Path(call.source)).tools[call.name, call.version]
        signal.setitimer(signal.ITIMER_REAL, tool.seconds)
        result = tool.function(**tool.check(call.arguments))
        result = tool.result_as_json(asyncio.run(result) if inspect.iscoroutine(result) else result)
        outcome = ToolReturned(_without_secrets(result, secrets))
    except (Exception, SystemExit) as error:
        outcome = ToolFailed("tool_failed", _without_secrets(f"{type(error).__name__}: {error}", secrets)[:1000])
    results.write(msgspec.json.encode(outcome))
    results.close()
    os._exit(0)  # Threads that the tool left running must not hold up its result.


if __name__ == "__main__":
    _serve_call()
