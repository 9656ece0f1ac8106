"""Reading an agent's terminal or output for a question or a failing model call."""

import re
import subprocess
from pathlib import Path

from squadbus.vendors.launch import LAUNCH

LINES = 20
TAIL_BYTES = 8192

QUESTION = re.compile(r"(\[y/n[^\]]*\]|\(y(es)?/n[^)]*\)|pass(word|phrase)[^:]*:|press (enter|any key).*)[ ?:]*$", re.I)
QUOTA = re.compile(r"\b(429|402)\b|quota|rate.?limit|usage limit|hit your limit|credit balance|billing", re.I)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def last_lines(text: str, count: int = LINES) -> list[str]:
    lines = (" ".join(line.split()) for line in _ESCAPES.sub("", text).splitlines())
    return [line[:300] for line in lines if any(map(str.isalnum, line))][-count:]


def find_prompt(lines: list[str], vendor: str | None) -> str | None:
    """The dialog that a vendor's CLI shows, or the question on which any other program's output ends."""
    if vendor is None:
        return lines[-1] if lines and QUESTION.search(lines[-1]) else None
    at = next((index for index, line in enumerate(lines) if re.search(LAUNCH[vendor].dialog, line)), None)
    return None if at is None else " / ".join(line.strip("│┃ ") for line in lines[max(0, at - 3) : at + 1])


def find_failure(lines: list[str], vendor: str) -> str | None:
    return next((line for line in reversed(lines) if re.search(LAUNCH[vendor].failure, line, re.I)), None)


def tail(path: Path, count: int = LINES) -> list[str]:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - TAIL_BYTES))
            return last_lines(file.read(TAIL_BYTES).decode(errors="replace"), count)
    except OSError:
        return []


def capture(socket: str, pane: str) -> list[str] | None:
    command = ["tmux", "-u", "-S", socket, "capture-pane", "-p", "-J", "-t", pane]
    try:
        screen = subprocess.run(command, capture_output=True, check=True, timeout=1, stdin=subprocess.DEVNULL).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return last_lines(screen.decode(errors="replace"))
