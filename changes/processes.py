"""Running git, and the commands of checks."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused, Unreachable

GIT_SECONDS = 600
OUTPUT_BYTES_MAX = 16 * 1024
GRACE_SECONDS = 2
# Git sets these for its hooks. They would point our commands at the caller's repository.
REPOSITORY_VARIABLES = {
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH")
}
# What `git -c` sets. The person's hooks expect a person, and may do anything.
NO_HOOKS = {"GIT_CONFIG_PARAMETERS": "'core.hooksPath=/dev/null'"}

Done = subprocess.CompletedProcess[bytes]


class Outcome(msgspec.Struct, frozen=True):
    passed: bool
    output: str  # Its end, where test runners put their summary.


def text(output: bytes) -> str:
    return output.decode(errors="replace").strip()


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}


def git(
    folder: Path, *arguments: str, input: bytes = b"", check: bool = True, env: Mapping[str, str] | None = None
) -> Done:
    command, variables = ["git", "-C", str(folder), *arguments], {**environment(), "LC_ALL": "C", **(env or {})}
    try:
        done = subprocess.run(command, env=variables, input=input, capture_output=True, timeout=GIT_SECONDS)
    except FileNotFoundError:
        raise _git_missing() from None
    except subprocess.TimeoutExpired:
        raise _git_too_slow(arguments) from None
    return _checked(done, arguments) if check else done


async def run_git(
    folder: Path, *arguments: str, input: bytes | None = None, check: bool = True, env: Mapping[str, str] | None = None
) -> Done:
    """For when nobody is at the terminal: it never prompts, and git has ended by the time a cancellation returns."""
    command, pipe = ["git", "-C", str(folder), *arguments], subprocess.PIPE
    variables = {**environment(), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **(env or {})}
    try:
        process = await asyncio.create_subprocess_exec(
            *command, env=variables, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except FileNotFoundError:
        raise _git_missing() from None
    try:
        async with asyncio.timeout(GIT_SECONDS):
            output, errors = await process.communicate(input or b"")
    except TimeoutError:
        raise _git_too_slow(arguments) from None
    finally:
        if process.returncode is None:
            await _end_group(process)
    done = subprocess.CompletedProcess(command, await process.wait(), output, errors)
    return _checked(done, arguments) if check else done


async def run_command(command: str, folder: Path, seconds: float, env: Mapping[str, str] | None = None) -> Outcome:
    """Runs a shell command. Whatever it started ends with it."""
    # Our own pipe, since asyncio would also wait for any background process that holds one of its pipes open.
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)
    loop, tail, ending = asyncio.get_running_loop(), bytearray(), ""

    def read() -> None:
        with suppress(BlockingIOError):
            tail.extend(os.read(read_end, 1 << 20))
            del tail[:-OUTPUT_BYTES_MAX]

    loop.add_reader(read_end, read)
    try:
        process = await asyncio.create_subprocess_shell(
            command,
            cwd=folder,
            env=environment() if env is None else env,
            stdin=subprocess.DEVNULL,
            stdout=write_end,
            stderr=write_end,
            start_new_session=True,
        )
        try:
            if status := await asyncio.wait_for(process.wait(), seconds):
                ending = f"`{command}` ended with status {status}."
        except TimeoutError:
            ending = f"`{command}` did not finish in {seconds:g} s."
        finally:
            await _end_group(process)
        read()
    finally:
        loop.remove_reader(read_end)
        os.close(read_end)
        os.close(write_end)
    return Outcome(not ending, f"{text(bytes(tail))}\n{ending}".strip())


async def _end_group(process: asyncio.subprocess.Process) -> None:
    """SIGTERM comes first, so that git removes its lock files."""
    try:
        with suppress(ProcessLookupError, PermissionError, TimeoutError):
            os.killpg(process.pid, signal.SIGTERM)
            await asyncio.wait_for(process.wait(), GRACE_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()


def _checked(done: Done, arguments: tuple[str, ...]) -> Done:
    if done.returncode:
        raise Refused("git_failed", f"git {arguments[0]} failed: {text(done.stderr) or text(done.stdout)}")
    return done


def _git_missing() -> Refused:
    return Refused("git_missing", "git is not installed. Install git 2.38 or newer.")


def _git_too_slow(arguments: tuple[str, ...]) -> Unreachable:
    return Unreachable("forge_unreachable", f"git {arguments[0]} did not finish in {GIT_SECONDS} s.")
