"""What the hook daemon keeps on disk about each live agent, for its own restart and for other programs."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.files import private_folder
from squadbus.base.process import ProcessId
from squadbus.vendors.budget import WakeBudget

State = Literal["working", "idle", "waiting"]
DEFAULT_WAKES_PER_HOUR = 30
FOLDER, AGENTS = "adapter", "agents"  # within a home. The hook program, which imports nothing, has its own copy.
ENDED = "ended"  # the folder of agents that ended while the hub was away, and are still on its roster


class ConnectedRepository(msgspec.Struct, frozen=True):
    """What `connect` was told about one repository."""

    home: str
    name: str | None = None
    wakes_per_hour: int = DEFAULT_WAKES_PER_HOUR


class Hosting(msgspec.Struct, frozen=True):
    """Where a session lives.

    A `detached` one runs in Codex's shared daemon with no terminal. An `unseen` one is in a PID namespace that the
    hook daemon cannot look into.
    """

    style: Literal["terminal", "headless", "server", "detached", "unseen"]
    host: ProcessId  # runs the hooks and tools
    owner: ProcessId  # the agent ends with this one
    terminals: tuple[ProcessId, ...] = msgspec.field(default=(), name="witnesses")  # any of these may be its person's

    @property
    def is_app(self) -> bool:
        """Whether an editor or another program drives the session."""
        return self.style == "server" and not self.terminals

    @property
    def is_shared(self) -> bool:
        """Whether its host may also run sessions that are not on the bus."""
        return self.style in ("server", "detached", "unseen") or self.host != self.owner

    def is_attended(self) -> bool:
        return self.style in ("terminal", "server") and all(p.find() for p in (self.owner, *self.terminals))


UNSEEN = Hosting("unseen", ProcessId(0, 0, 0), ProcessId(0, 0, 0))


class AgentRecord(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    name: str
    vendor: str
    session: str
    folder: str
    place: ConnectedRepository
    wiring: tuple[str, str]
    hosting: Hosting = msgspec.field(name="housing")
    budget: WakeBudget
    sessions: list[str] = []  # its latest ids, with earlier ones and its subagents': their jobs carry them
    paused_with: tuple[str, ...] = ()  # agents that started it, or that it may be: their pauses cover it too
    transcript: str | None = None
    state: State = "idle"
    tool: str | None = None
    since: float = 0  # when a hook last fired
    hooked: bool = False
    screens_senders: bool = msgspec.field(default=True, name="is_choosy")  # some member's words are withheld from it
    paused: bool = False
    paused_now: bool = False  # the pause also suspends calls in progress
    suspended: list[ProcessId] = []  # by the pause, so resuming continues them
    moved: str | None = None  # how it acted in spite of the pause
    last_words: str = ""
    cut_short: bool = False  # a pause stopped it at work, so resuming wakes it
    fallback: dict[str, str] = {}  # event name -> what a hook prints if the hook daemon does not answer

    @property
    def vendor_folder(self) -> Path:
        """Where this agent's vendor keeps the person's settings. The daemon's own environment may not tell."""
        return Path(self.wiring[0]).parent


def load_records(home: Path, folder: str = AGENTS) -> list[AgentRecord]:
    records = []
    for path in sorted((home / FOLDER / folder).glob("*.json")):
        with suppress(FileNotFoundError, msgspec.DecodeError):  # It has just ended, or the machine lost power.
            records.append(msgspec.json.decode(path.read_bytes(), type=AgentRecord))
    return records


def save_record(home: Path, record: AgentRecord, folder: str = AGENTS) -> None:
    """Whole or not at all, but not synced: it changes at every hook, and its agent would not outlive a power cut."""
    draft = private_folder(home / FOLDER / folder) / f"{record.name}.draft"
    draft.write_bytes(msgspec.json.encode(record))
    draft.replace(draft.with_suffix(".json"))


def delete_record(home: Path, name: str, folder: str = AGENTS) -> None:
    (home / FOLDER / folder / f"{name}.json").unlink(missing_ok=True)


def note_fired(home: Path, vendor: str) -> None:
    """Evidence, for `doctor`, that the vendor itself runs the hooks."""
    (home / FOLDER / f"{vendor}.fired").touch()


def last_fired(home: Path, vendor: str) -> float | None:
    path = home / FOLDER / f"{vendor}.fired"
    return path.stat().st_mtime if path.exists() else None
