"""Which of a vendor's session records belong to which process."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import msgspec
import psutil

from squadbus.supervisor.feeds import CommandFeed, Feed, LineFeed, OpencodeFeed, query
from squadbus.supervisor.launch import WatchedProcess
from squadbus.supervisor.transcripts import read_claude, read_codex, read_gemini
from squadbus.vendors.opencode.launch import session_title

READERS = {"claude": read_claude, "codex": read_codex, "gemini": read_gemini}


class Source(msgspec.Struct, frozen=True):
    path: str
    session: str | None = None  # opencode keeps every session in one database.

    def open(self, vendor: str | None) -> Feed:
        if vendor is None:
            return CommandFeed(Path(self.path))
        if vendor == "opencode":
            return OpencodeFeed(Path(self.path), self.session or "")
        return LineFeed(Path(self.path), READERS[vendor])


def data_folder(vendor: str | None, environment: Mapping[str, str]) -> str:
    """Where a process with this environment keeps its records."""
    home = Path(environment.get("HOME") or Path.home())
    folders = {
        "claude": environment.get("CLAUDE_CONFIG_DIR") or home / ".claude",
        "codex": environment.get("CODEX_HOME") or home / ".codex",
        "gemini": Path(environment.get("GEMINI_CLI_HOME") or home, ".gemini"),
        "opencode": Path(environment.get("XDG_DATA_HOME") or home / ".local/share", "opencode"),
    }
    return str(folders[vendor]) if vendor else ""


def read_object(path: Path, *, first_line: bool = False) -> dict[str, Any]:
    """Somebody else's JSON file, which may be missing or half written."""
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.readline() if first_line else file.read(), type=dict[str, Any])
    except (OSError, ValueError):
        return {}


def certain(
    record: WatchedProcess, sessions: set[str], known: list[Source], processes: Sequence[psutil.Process]
) -> Iterator[Source]:
    """Records that carry one of the agent's session ids, or that it holds open."""
    folder = Path(record.data_folder)
    with suppress(OSError, sqlite3.Error, psutil.Error):
        for session in sessions:
            if record.vendor == "opencode":
                family = """
                    WITH RECURSIVE family(id) AS (SELECT id FROM session WHERE id = ? OR title = ?
                        UNION SELECT session.id FROM session JOIN family ON session.parent_id = family.id)
                    SELECT id FROM family"""
                rows = query(folder / "opencode.db", family, session, session_title(session))
                yield from (Source(str(folder / "opencode.db"), found) for (found,) in rows)
            # Once the transcript is found, only its own folder is searched for sub-agents, not every project's.
            project = next((Path(each.path).parent.name for each in known if session in Path(each.path).name), "*")
            for pattern in _patterns(record.vendor, session, project):
                yield from (Source(str(path)) for path in folder.glob(pattern))
        for process in processes if record.vendor == "codex" else ():
            yield from (Source(file.path) for file in process.open_files() if "/rollout-" in file.path)


def _patterns(vendor: str | None, session: str, project: str) -> list[str]:
    if vendor == "claude":
        return [f"projects/{project}/{session}.jsonl", f"projects/{project}/{session}/subagents/**/agent-*.jsonl"]
    if vendor == "gemini":
        return [f"tmp/*/chats/session-*-{session[:8]}.jsonl", f"tmp/*/chats/{session}/*.jsonl"]
    return [f"{day}/rollout-*-{session}.jsonl" for day in _codex_days()] if vendor == "codex" else []


def _codex_days() -> list[str]:
    return [f"sessions/{date.today() - timedelta(days):%Y/%m/%d}" for days in (1, 0)]


def likely(record: WatchedProcess) -> list[Source]:
    """Sessions of the agent's folder that were written to since it started, oldest first."""
    folder, started = Path(record.data_folder), record.process.started
    paths: list[Path] = []
    with suppress(OSError, sqlite3.Error):
        if record.vendor == "opencode":
            recent = """SELECT id FROM session WHERE directory = ? AND time_updated >= ? AND parent_id IS NULL
                AND title NOT LIKE ? ORDER BY time_created"""
            rows = query(folder / "opencode.db", recent, record.cwd, started * 1000, session_title("%"))
            return [Source(str(folder / "opencode.db"), session) for (session,) in rows]
        if record.vendor == "gemini":
            project = read_object(folder / "projects.json").get("projects", {}).get(record.cwd)
            paths = _written_since(started, folder, f"tmp/{project}/chats/session-*.jsonl")
        if record.vendor == "codex":
            for path in (path for day in _codex_days() for path in _written_since(started, folder, f"{day}/*.jsonl")):
                if read_object(path, first_line=True).get("payload", {}).get("cwd") == record.cwd:
                    paths.append(path)
    return [Source(str(path)) for path in paths]


def _written_since(moment: float, folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.stat().st_mtime >= moment)
