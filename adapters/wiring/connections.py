"""`connect` and `disconnect`.

The hooks and the MCP server go into the person's own vendor settings, and a list beside those settings says in which
repositories they act. So every worktree is covered, also a future one, and the repository itself is not touched.
"""

import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.adapters import hook
from squadbus.adapters.wiring import entries
from squadbus.adapters.wiring.files import replace_all
from squadbus.adapters.wiring.program import hook_program
from squadbus.base.errors import Refused
from squadbus.base.files import private_folder, read_json, write_json
from squadbus.base.programs import python_command
from squadbus.base.repository import git_folders
from squadbus.sdk.repositories import checkout_of
from squadbus.vendors.hooks import HOOKS, Hooks
from squadbus.vendors.records import AgentRecord, ConnectedRepository
from squadbus.vendors.wiring import Commands, Entry


class Added(msgspec.Struct):
    entry: Entry
    kept_depth: int  # this much of the entry's path was there before squadbus


class Connections(msgspec.Struct):
    version: Literal[1]
    vendor: str
    places: dict[str, ConnectedRepository] = {}
    added: list[Added] = []
    created: list[str] = []
    wired_at: float = 0


def place_key(folder: Path) -> str:
    """The repository that holds this folder, else the folder itself."""
    return str(next((shared for _, shared in git_folders(folder)), folder.resolve()))


def commands_for(vendor: Hooks) -> Commands:
    file = str(vendor.connections_file)
    return Commands(
        hook=[sys.executable, "-I", "-S", hook_program(), file],
        server=python_command("squadbus.adapters.relay", file),
    )


def wanted_entries(vendor: Hooks) -> list[Entry]:
    return vendor.entries(commands_for(vendor))


def load(vendor: Hooks) -> Connections:
    path = vendor.connections_file
    return read_json(path, Connections) if path.exists() else Connections(1, vendor.name)


def home_in(vendor: str, folder: Path | str) -> Path | None:
    """The home whose squad this vendor's agents join when they run in this folder."""
    places = load(HOOKS[vendor]).places if vendor in HOOKS else {}
    key = hook.find_place(places, str(folder))
    return None if key is None else Path(places[key].home)


def is_connected(vendor: str, folder: Path, home: Path) -> bool:
    return home_in(vendor, folder) == home


def connect(vendor: Hooks, key: str, place: ConnectedRepository) -> list[str]:
    """Returns the files that changed."""
    with _locked(vendor):
        connections = load(vendor)
        connections.places[key] = place
        return _rewire(vendor, connections, wanted_entries(vendor))


def repair(connections_file: str) -> None:
    """Wires a vendor afresh, for an installation whose hook program has moved."""
    if vendor := next((one for one in HOOKS.values() if str(one.connections_file) == connections_file), None):
        with _locked(vendor):
            if (connections := load(vendor)).places:  # it may have been disconnected meanwhile
                _rewire(vendor, connections, wanted_entries(vendor))


def disconnect(vendor: Hooks, key: str) -> list[str]:
    """The vendor's settings are restored once its last place is gone. Returns the files that changed."""
    with _locked(vendor):
        connections = load(vendor)
        if connections.places.pop(key, None) is None:
            others = ", ".join("everywhere (--user)" if key == hook.EVERYWHERE else key for key in connections.places)
            hint = f" It is connected in: {others}." if others else ""
            raise Refused("not_connected", f"{vendor.title} is not connected here.{hint}")
        if any(key == hook.EVERYWHERE or Path(key).exists() for key in connections.places):
            write_json(vendor.connections_file, connections)
            return []
        return _rewire(vendor, connections, [])


def missing_entries(vendor: Hooks) -> list[Entry]:
    """What has gone from the vendor's settings since `connect`."""
    missing = []
    for added in load(vendor).added:
        with _explained(added.entry):
            if not entries.is_present(_read(added.entry), added.entry):
                missing.append(added.entry)
    return missing


def gate_obstacle(record: AgentRecord) -> str | None:
    """Why this agent's next tool call may not pass the gate, as far as its settings show at this moment."""
    vendor, folder = HOOKS[record.vendor], Path(record.folder)
    try:
        for added in read_json(Path(record.wiring[0]), Connections).added:
            entry = added.entry
            is_gate = entry.kind == "file" or vendor.events.get(entry.path[-1]) == "before_tool"
            with _explained(entry):
                if is_gate and not entries.is_present(_read(entry), entry):
                    return f"{entry.file} has lost the hook"
    except (Refused, OSError):
        return f"the settings in {record.vendor_folder} cannot be read"
    for project in {folder, checkout_of(folder) or folder}:
        for switch in vendor.off_switches(record.vendor_folder, project):
            with suppress(ValueError, OSError, RecursionError):  # The vendor cannot read that file either.
                if entries.is_present(_read(switch), switch):
                    return f"{'.'.join(switch.path)} in {switch.file} turns hooks off"
    return None


def _rewire(vendor: Hooks, connections: Connections, wanted: list[Entry]) -> list[str]:
    """Every file is edited in memory first, and then all are written or none."""
    known = [added.entry for added in connections.added]
    originals = {}
    for entry in (*known, *wanted):
        with _explained(entry):
            originals[entry.file] = _read(entry)
    texts = dict(originals)
    for added in reversed(connections.added):
        if added.entry not in wanted:
            with _explained(added.entry):
                texts[added.entry.file] = entries.remove(texts[added.entry.file], added.entry, added.kept_depth)
    connections.added = [added for added in connections.added if added.entry in wanted]
    before = dict(texts)
    for entry in wanted:
        with _explained(entry):
            if entry not in known:
                connections.added.append(Added(entry, entries.existing_depth(before[entry.file], entry)))
            texts[entry.file] = entries.add(texts[entry.file], entry)
    changed = [file for file in texts if texts[file] != originals[file]]
    connections.created += [file for file in changed if not Path(file).exists()]
    if changed:
        connections.wired_at = time.time()
    contents: dict[Path, bytes | None] = {
        Path(file): None if file in connections.created and texts[file].strip() in ("", "{}") else texts[file].encode()
        for file in changed
    }
    contents[vendor.connections_file] = msgspec.json.format(msgspec.json.encode(connections)) if wanted else None
    replace_all(contents)
    return changed


def _read(entry: Entry) -> str:
    path = Path(entry.file)
    text = path.read_bytes().decode() if path.exists() else ""
    return text if text.strip() else entries.blank(entry)


@contextmanager
def _explained(entry: Entry) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, RecursionError) as error:
        raise Refused("bad_settings", f"Nothing was changed, because of {entry.file}: {error}.") from None


@contextmanager
def _locked(vendor: Hooks) -> Iterator[None]:
    folder = os.open(private_folder(vendor.folder()), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
