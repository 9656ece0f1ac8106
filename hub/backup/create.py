"""Copying a running squad into one ZIP file: its keys and settings, and a snapshot of each stream."""

import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.files import sync, sync_folder
from squadbus.bus import redaction
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import stream_infos
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust, now_ms
from squadbus.control.ledger import RECORD_FRAME
from squadbus.hub.backup.manifest import HOME_ENTRIES, MANIFEST, Manifest, Progress, stream_entry
from squadbus.hub.backup.restore import restore_on_trial, server_version
from squadbus.hub.backup.snapshots import take_snapshot
from squadbus.hub.folder import HubFolder
from squadbus.hub.integrity.known import require_ledgers_end
from squadbus.hub.run.disk import RESERVE
from squadbus.identity.home import Home

# What a running hub makes for itself.
_LEFT_OUT = (
    "jetstream",
    "accounts",
    "indexes",
    "logs",
    "lock",
    RESERVE,
    "streams.json",
    "processes.*",
    "*.conf",
    "*.sock",
    "tmp*",
)


async def back_up(home: Home, path: Path, progress: Progress) -> tuple[Manifest, list[str]]:
    """The file gets its name only once it has been restored on trial. Also returns what the hub had already lost."""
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
                    manifest = await _write_streams(archive, connection, folder, _half(progress, 0))
                    for kept in _kept_files(home):
                        archive.write(kept, f"home/{kept.relative_to(home.path)}")
                    archive.writestr(MANIFEST, msgspec.json.encode(manifest))
                file.flush()
                sync(file.fileno())
            lost = await _prove(draft, _half(progress, 1))
            if lost and path.exists():
                message = f"The hub has lost {' and '.join(lost)}, which {path} may still hold."
                raise Refused("storage_damaged", f"{message} Back up to another name, or run `squadbus repair` first.")
            draft.replace(path)
    sync_folder(path.parent)
    return manifest, lost


async def _prove(draft: Path, progress: Progress) -> list[str]:
    try:
        return await restore_on_trial(Home(draft.with_name("trial")), draft, progress)
    except Refused as refusal:
        raise Refused(refusal.code, f"No backup was written, since it would not restore. {refusal.message}") from None


def _half(progress: Progress, earlier_halves: int) -> Progress:
    return lambda done, total: progress(earlier_halves * total + done, 2 * total)


async def _write_streams(archive: ZipFile, connection: Connection, folder: HubFolder, progress: Progress) -> Manifest:
    await require_ledgers_end(connection)
    started, told = now_ms(), await _told(connection, folder)
    infos = sorted(filter(_is_kept, await stream_infos(connection)), key=_copy_order)
    done, total = 0, sum(info["state"]["bytes"] for info in infos)

    def advance(size: int) -> None:
        nonlocal done
        progress(min(done := done + size, total), total)

    snapshots = []
    for name in (info["config"]["name"] for info in infos):
        with archive.open(stream_entry(name), "w", force_zip64=True) as entry:
            snapshots.append(await take_snapshot(connection, name, entry, advance))
    return Manifest(2, folder.settings.squad, started, told, snapshots, await server_version(folder))


async def _told(connection: Connection, folder: HubFolder) -> int:
    stored = await streams.last(connection, subjects.LEDGER, subjects.LEDGER_RECORD)
    if stored is None:
        raise Refused("no_hub", "This hub has not finished its first start. Try again once it is up.")
    return Trust(folder.settings.root).open(stored.data, stored.subject, RECORD_FRAME)[0].items[0].body.told


def _is_kept(info: dict[str, Any]) -> bool:
    """The directory is rebuilt from the ledger."""
    return bool(info["config"]["storage"] == "file" and info["config"]["name"] != subjects.DIRECTORY)


def _copy_order(info: dict[str, Any]) -> int:
    """The hub runs on meanwhile, so what is pointed at is copied after what points at it.

    Cursors in the inboxes point at channels, notices at the ledger, and any of these at files and at stand-ins for
    what was redacted.
    """
    name = info["config"]["name"]
    if name.startswith(subjects.inbox_stream("")):
        return 0
    return {subjects.LEDGER: 2, redaction.STREAM: 3, subjects.FILES: 3}.get(name, 1)


def _kept_files(home: Home) -> Iterator[Path]:
    of_hub = (path for path in home.hub.iterdir() if not any(fnmatch(path.name, pattern) for pattern in _LEFT_OUT))
    for top in (*of_hub, *(home.path / entry for entry in HOME_ENTRIES if entry != home.hub.name)):
        yield from (path for path in (top, *top.rglob("*")) if path.is_file())
