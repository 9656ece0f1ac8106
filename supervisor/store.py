"""The supervisor's folder. Everything that it knows is here, so that its own restart loses nothing."""

import os
import time
from pathlib import Path
from typing import Any, Literal

import msgspec

from squadbus.base.daemons import Daemon
from squadbus.base.errors import Refused
from squadbus.base.files import private_folder, read_json, write_json
from squadbus.supervisor.launch import Budget, WatchedProcess
from squadbus.supervisor.states import ENDED, State
from squadbus.supervisor.usage import Usage
from squadbus.vendors.transcripts import Source


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    webhook: str | None = None
    discover: bool = True
    allowed: dict[str, str] = {}  # The id and name of each member who may give orders from another machine.


class AgentStatus(msgspec.Struct):
    """What the supervisor last knew of an agent."""

    version: Literal[1] = 1
    name: str = ""
    state: State = "unknown"
    detail: str = ""
    quote: str = ""
    since: float = 0
    progress_at: float = 0
    reported: str | None = None  # The episode of trouble that people were last told of.
    alerted: bool = False  # Whether its person has an alert that is yet to be cleared.
    usage: Usage = Usage()
    nested: Usage = Usage()  # Of the vendor CLIs that run under this launch.
    handoffs: dict[str, Usage] = {}
    noted: Usage = Usage()  # The usage that the squad was last told of, and when.
    noted_at: float = 0
    charged_usd: float = 0  # What has been counted towards the member's spending limit.
    complaint: str = ""  # Why a line of a command's usage file was not counted.
    sources: list[Source] = []
    cpu_percent: float = 0
    load: float = 0  # In CPUs, averaged over about a minute.
    memory_mb: float = 0
    connected: bool = False  # Whether this home's hooks have seen it.
    uncountable: bool = False  # It works, and what it spends cannot be counted.
    nested_uncountable: bool = False  # Such a CLI has run under this launch.
    ended_at_cap: bool = False  # It is `over_budget`, and its process is gone.

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED or self.ended_at_cap


class Announcement(msgspec.Struct, frozen=True):
    """Something to publish. It waits in a folder until that has been done."""

    kind: Literal["launch", "alert", "supervision"]
    agent: str
    data: dict[str, Any]
    evidence: list[str] = []  # For the agent's own person alone.
    done: list[str] = []  # The steps of publishing that are over.
    version: Literal[1] = 1
    shared: bool | None = None  # Whether it may leave this device. Unless this says so, only a launch's may.
    clears: bool = False  # The trouble that the person was told of is over.
    last_words: str | None = None  # For its person, if it has ended while it owned work.

    @property
    def is_shared(self) -> bool:
        return bool(self.data.get("launched", True)) if self.shared is None else self.shared


def is_shared(record: WatchedProcess, status: AgentStatus) -> bool:
    """The squad hears only of its own agents. What is merely found on this device stays on it."""
    return bool(record.spec or record.parent or status.connected)


class Folder:
    """One agent's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record, self.status, self.budget = path / "record.json", path / "status.json", path / "budget.json"
        self.script, self.pid, self.exit = path / "run.sh", path / "pid", path / "exit"
        self.output, self.errors, self.usage = path / "output.log", path / "errors.log", path / "usage.jsonl"
        self.stopped = path / "stopped"

    def read_status(self) -> AgentStatus:
        return read_json(self.status, AgentStatus) if self.status.exists() else AgentStatus()

    def read_budget(self, record: WatchedProcess) -> Budget:
        if self.budget.exists():
            return read_json(self.budget, Budget)
        return (record.spec and record.spec.budget) or Budget()


def read_number(path: Path) -> int | None:
    try:
        return int(path.read_bytes())
    except (OSError, ValueError):
        return None


def is_plain_command(home: Path, launch: str) -> bool:
    """Whether this launch is on record as a command that is no vendor's CLI."""
    record = Folder(home / "supervisor" / "agents" / launch).record
    return record.exists() and read_json(record, WatchedProcess).vendor is None


class Store:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = private_folder(home / "supervisor")
        self.agents = private_folder(self.path / "agents")
        self.outbox = private_folder(self.path / "outbox")
        self.webhook_outbox = private_folder(self.path / "webhook-outbox")
        self.private_alerts = self.path / "private-alerts"  # The latest on each found agent that is in trouble.
        self.daemon = Daemon("squadbus.supervisor.service", home, self.path)
        self.snapshot = self.path / "snapshot.json"
        self._settings = self.path / "settings.json"

    def folder(self, record_id: str) -> Folder:
        return Folder(self.agents / record_id)

    def ids(self) -> set[str]:
        return set(os.listdir(self.agents))  # noqa: PTH208

    def records(self) -> list[WatchedProcess]:
        """Oldest first."""
        records = [read_json(path, WatchedProcess) for path in self.agents.glob("*/record.json")]
        return sorted(records, key=lambda record: record.process.started)

    def statuses(self, *, shared_only: bool = False) -> list[tuple[WatchedProcess, AgentStatus]]:
        """With no supervisor at work, nothing is known of an agent that has not ended."""
        watching = self.daemon.find() and self.snapshot.exists() and time.time() - self.snapshot.stat().st_mtime < 30
        live = read_json(self.snapshot, dict[str, AgentStatus]) if watching else {}
        found = []
        for record in self.records():
            status = live.get(record.id) or self.folder(record.id).read_status()
            if record.id not in live and not status.has_ended:
                status.state, status.detail = "unknown", "not seen yet" if watching else "no supervisor is watching"
                status.load = 0
                if record.vendor and not watching:
                    status.usage = status.usage.plus(Usage(uncounted=1))
            status.name = status.name or record.name
            found.append((record, status))
        return [pair for pair in found if not shared_only or is_shared(*pair)]

    def find(self, name: str, *, shared_only: bool = False) -> WatchedProcess:
        """The record with this id, or else the newest with this name. A live one comes first."""
        wanted = name.strip().lower()
        known = self.statuses(shared_only=shared_only)
        matches = [record for record, status in known if wanted in (record.id, record.name, status.name)]
        if not matches:
            raise Refused("unknown_agent", f"No agent here is called {name!r}. See `squadbus supervise list`.")
        return max(reversed(matches), key=lambda record: bool(record.process.find()))

    def settings(self) -> Settings:
        return read_json(self._settings, Settings) if self._settings.exists() else Settings()

    def change_settings(self, **changes: object) -> None:
        write_json(self._settings, msgspec.structs.replace(self.settings(), **changes))

    def post(self, event: Announcement) -> None:
        name = f"{time.time_ns()}.json"
        if event.is_shared:
            write_json(self.outbox / name, event)
        elif event.kind == "alert":
            write_json(self.private_alerts / f"{event.data['id']}.json", event)
        if event.kind != "launch" and (event.is_shared or event.clears):
            (self.private_alerts / f"{event.data['id']}.json").unlink(missing_ok=True)
        if event.kind == "alert" and self.settings().webhook:
            write_json(self.webhook_outbox / name, event)
