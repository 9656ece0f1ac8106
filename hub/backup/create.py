"""Copying a running squad into one ZIP file: its keys and settings, and a snapshot of each stream."""

import os
import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal
from zipfile import ZipFile

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus import redaction
from squadbus.bus.files import FILES
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Model, Trust, now_ms
from squadbus.control.ledger import RECORD_FRAME
from squadbus.hub.backup.snapshots import Snapshot, stream_infos, take_snapshot
from squadbus.hub.folder import HubFolder
from squadbus.hub.run.disk import RESERVE
from squadbus.identity.home import Home

MANIFEST = "manifest.json"
HOME_ENTRIES = ("hub", "keys", "profile.json")

# What a running hub makes for itself.
_LEFT_OUT = ("jetstream", "accounts", "indexes", "logs", "lock", RESERVE, "processes.*", "*.conf", "*.sock", "tmp*")

Progress = Callable[[int, int], None]  # bytes done, and about how many there are


class Manifest(Model, frozen=True):
    version: Literal[1]
    squad: str
    time: int  # whatever was acknowledged before this is in the backup
    told: int  # every notice up to this ledger record is in the inboxes' snapshots
    streams: list[Snapshot]


def stream_entry(name: str) -> str:
    return f"streams/{name}"


async def back_up(home: Home, path: Path, progress: Progress) -> Manifest:
    folder = HubFolder(home.hub)
    if not folder.exists:
        raise Refused("no_hub", f"{home.path} holds no hub. Run this where `squadbus up` runs.")
    if not path.parent.is_dir():
        raise Refused("bad_file", f"There is no folder {path.parent}. Make it first.")
    if any(path.resolve().is_relative_to((home.path / entry).resolve()) for entry in HOME_ENTRIES):
        raise Refused("bad_file", f"{path} is among the files that are backed up. Choose a place outside the home.")
    async with Connection(folder.endpoint()) as connection:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".squadbus-") as drafts:
            draft = Path(drafts, "draft")
            draft.touch(0o600)
            with draft.open("wb") as file:
                with ZipFile(file, "w", strict_timestamps=False) as archive:
                    manifest = await _write_streams(archive, connection, folder, progress)
                    for kept in _kept_files(home):
                        archive.write(kept, f"home/{kept.relative_to(home.path)}")
                    archive.writestr(MANIFEST, msgspec.json.encode(manifest))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    return manifest


async def _write_streams(archive: ZipFile, connection: Connection, folder: HubFolder, progress: Progress) -> Manifest:
    started, told = now_ms(), await _told(connection, folder)
    infos = sorted(filter(_is_kept, await stream_infos(connection)), key=_turn)
    done, total = 0, sum(info["state"]["bytes"] for info in infos)

    def advance(size: int) -> None:
        nonlocal done
        progress(min(done := done + size, total), total)

    snapshots = []
    for name in (info["config"]["name"] for info in infos):
        with archive.open(stream_entry(name), "w", force_zip64=True) as entry:
            snapshots.append(await take_snapshot(connection, name, entry, advance))
    return Manifest(1, folder.settings.squad, started, told, snapshots)


async def _told(connection: Connection, folder: HubFolder) -> int:
    stored = await streams.last(connection, subjects.LEDGER, subjects.LEDGER_RECORD)
    if stored is None:
        raise Refused("no_hub", "This hub has not finished its first start. Try again once it is up.")
    return Trust(folder.settings.root).open(stored.data, stored.subject, RECORD_FRAME)[0].items[0].body.told


def _is_kept(info: dict[str, Any]) -> bool:
    """The directory is rebuilt from the ledger."""
    return bool(info["config"]["storage"] == "file" and info["config"]["name"] != subjects.DIRECTORY)


def _turn(info: dict[str, Any]) -> int:
    """The hub runs on meanwhile, so what is pointed at is copied after what points at it.

    Cursors in the inboxes point at channels, notices at the ledger, and any of these at files and at stand-ins for
    what was redacted.
    """
    name = info["config"]["name"]
    return (
        0
        if name.startswith(subjects.inbox_stream(""))
        else {subjects.LEDGER: 2, redaction.STREAM: 3, FILES: 3}.get(name, 1)
    )


def _kept_files(home: Home) -> Iterator[Path]:
    of_hub = (path for path in home.hub.iterdir() if not any(fnmatch(path.name, pattern) for pattern in _LEFT_OUT))
    for top in (*of_hub, *(home.path / entry for entry in HOME_ENTRIES if entry != home.hub.name)):
        yield from (path for path in (top, *top.rglob("*")) if path.is_file())
