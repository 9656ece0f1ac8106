"""What the switchboard keeps on disk about each live agent, for its own restart and for other programs."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.adapters import hook
from squadbus.adapters.budget import WakeBudget
from squadbus.adapters.processes import HostProcess
from squadbus.adapters.protocol import ConnectedRepository
from squadbus.base.files import private_folder

State = Literal["working", "idle", "waiting"]
ENDED = "ended"  # the folder of agents that ended while the hub was away, and are still on its roster


class AgentRecord(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    name: str
    vendor: str
    session: str
    folder: str
    place: ConnectedRepository
    wiring: tuple[str, str]
    housing: HostProcess
    budget: WakeBudget
    transcript: str | None = None
    state: State = "idle"
    tool: str | None = None
    since: float = 0  # when a hook last fired
    hooked: bool = False
    is_choosy: bool = True  # some member's words are withheld from it
    paused: bool = False
    cut_short: bool = False  # a pause stopped it at work, so resuming wakes it
    fallback: dict[str, str] = {}  # event name -> what a hook prints if the switchboard does not answer


def load_records(home: Path, folder: str = hook.AGENTS) -> list[AgentRecord]:
    records = []
    for path in sorted((home / hook.FOLDER / folder).glob("*.json")):
        with suppress(FileNotFoundError, msgspec.DecodeError):  # It has just ended, or the machine lost power.
            records.append(msgspec.json.decode(path.read_bytes(), type=AgentRecord))
    return records


def save_record(home: Path, record: AgentRecord, folder: str = hook.AGENTS) -> None:
    """Whole or not at all, but not synced: it changes at every hook, and its agent would not outlive a power cut."""
    draft = private_folder(home / hook.FOLDER / folder) / f"{record.name}.draft"
    draft.write_bytes(msgspec.json.encode(record))
    draft.replace(draft.with_suffix(".json"))


def delete_record(home: Path, name: str, folder: str = hook.AGENTS) -> None:
    (home / hook.FOLDER / folder / f"{name}.json").unlink(missing_ok=True)


def note_fired(home: Path, vendor: str) -> None:
    """Evidence, for `doctor`, that the vendor itself runs the hooks."""
    (home / hook.FOLDER / f"{vendor}.fired").touch()


def last_fired(home: Path, vendor: str) -> float | None:
    path = home / hook.FOLDER / f"{vendor}.fired"
    return path.stat().st_mtime if path.exists() else None
