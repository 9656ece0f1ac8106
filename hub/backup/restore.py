"""Bringing a squad back from a backup: into an empty home, or into the external servers of a home that has none of
its streams yet. A restore that fails leaves the home as it was."""

import asyncio
import shutil
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused, SquadbusError, best_effort
from squadbus.base.files import decode_versioned, private_folder, sync_folder, write_private
from squadbus.bus.directory import stored_squad
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import stream_names
from squadbus.bus.wire.frames import Trust
from squadbus.control.storage_state import Restore, Restored
from squadbus.hub.backup.manifest import HOME_ENTRIES, MANIFEST, Manifest, Progress, stream_entry
from squadbus.hub.backup.restore_ledger import reopen
from squadbus.hub.backup.snapshots import load_snapshot, wait_for_replicas
from squadbus.hub.folder import HubFolder, Settings
from squadbus.hub.integrity.scan import describe, find_losses
from squadbus.hub.run.binaries import NATS, find_or_fetch
from squadbus.hub.run.processes import refuse_if_running
from squadbus.hub.run.server_config import nats_config
from squadbus.hub.setup.founding import point_home_at_hub
from squadbus.hub.setup.listen_address import with_address
from squadbus.hub.setup.stream_layout import replicas
from squadbus.identity.addresses import DEFAULT_PORT
from squadbus.identity.home import Home

_START_SECONDS = 90
_PROBE = "RESTORE_PROBE"


async def restore(home: Home, path: Path, progress: Progress) -> tuple[Manifest, Restored]:
    with _opened(path) as (archive, manifest):
        settings = decode_versioned(archive.read("home/hub/settings.json"), Settings, path)
        folder = HubFolder(home.hub)
        if folder.exists and folder.settings.redis is not None and folder.settings.root == settings.root:
            return manifest, await _into_external_servers(folder, archive, manifest, progress)
        if any((home.path / entry).exists() for entry in HOME_ENTRIES):
            raise Refused("home_not_empty", f"{home.path} holds a squad already. Set SQUADBUS_HOME to a new folder.")
        return manifest, await _into_empty_home(home, archive, manifest, progress)


async def restore_on_trial(scratch: Home, path: Path, progress: Progress) -> list[str]:
    """Raises whatever a restore would. Returns, in words, what is missing from the streams that it holds."""
    with _opened(path) as (archive, manifest):
        async with private_server(_unpack_home(archive, scratch)) as (private, connection):
            await _load(private, connection, archive, manifest, progress)
            trust = Trust(private.settings.root)
            squad, findings = await stored_squad(connection, trust), await find_losses(connection, trust)
    return [describe(loss, squad.members if squad else {}) for loss in findings.losses]


async def server_version(folder: HubFolder) -> tuple[int, ...]:
    async with Connection(folder.endpoint("system")) as system:
        version = msgspec.json.decode((await system.request("$SYS.REQ.SERVER.PING")).data)["server"]["ver"]
    return tuple(map(int, version.split(".")[:2]))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    try:
        with ZipFile(path) as archive:
            if MANIFEST not in archive.namelist():
                raise BadZipFile(f"it has no {MANIFEST}")
            yield archive, decode_versioned(archive.read(MANIFEST), Manifest, path)
    except (BadZipFile, EOFError, KeyError, NotImplementedError, msgspec.DecodeError) as error:
        raise Refused("bad_backup", f"{path} is damaged, or is not a squadbus backup: {error}") from None


async def _into_empty_home(home: Home, archive: ZipFile, manifest: Manifest, progress: Progress) -> Restored:
    with tempfile.TemporaryDirectory(dir=private_folder(home.path), prefix=".restoring-") as scratch:
        draft = Home(scratch)
        folder = _unpack_home(archive, draft)
        point_home_at_hub(draft, folder)
        async with private_server(folder) as (private, connection):
            restored = await _load(private, connection, archive, manifest, progress)
        for entry in sorted(draft.path.iterdir(), key=lambda entry: entry == draft.hub):  # the hub comes last
            entry.rename(home.path / entry.name)
    sync_folder(home.path)
    return restored


async def _into_external_servers(
    folder: HubFolder, archive: ZipFile, manifest: Manifest, progress: Progress
) -> Restored:
    refuse_if_running(folder)
    await _wait_for_servers(folder)
    async with Connection(folder.endpoint()) as connection:
        if await stream_names(connection):
            message = "These servers hold streams already. Restore into new ones, before any `squadbus up` on them."
            raise Refused("servers_not_empty", message)
        try:
            restored = await _load(folder, connection, archive, manifest, progress)
        except BaseException:
            with best_effort():
                for name in await stream_names(connection):
                    with best_effort():
                        await streams.manage(connection, f"STREAM.DELETE.{name}")
            raise
    shutil.rmtree(folder.indexes, ignore_errors=True)
    folder.known_streams.unlink(missing_ok=True)
    return restored


def _unpack_home(archive: ZipFile, home: Home) -> HubFolder:
    for name in archive.namelist():
        top, *parts = PurePosixPath(name).parts
        if top == "home" and not name.endswith("/"):
            if ".." in parts or not parts or parts[0] not in HOME_ENTRIES:
                raise BadZipFile(f"{name} does not belong in a home")
            write_private(home.path.joinpath(*parts), archive.read(name))
    folder = HubFolder(home.hub)
    if folder.settings.redis is not None:  # a cluster's backup comes back as a single hub
        folder.save_settings(replace(folder.settings, redis=None, listen=f"127.0.0.1:{DEFAULT_PORT}"))
    return folder


async def _load(
    folder: HubFolder, connection: Connection, archive: ZipFile, manifest: Manifest, progress: Progress
) -> Restored:
    if manifest.server > (ours := await server_version(folder)):
        theirs, here = (".".join(map(str, version)) for version in (manifest.server, ours))
        message = f"nats-server {theirs} wrote this backup, and the one here is {here}. Upgrade it, and try again."
        raise Refused("backup_too_new", message)
    entries = [archive.getinfo(stream_entry(snapshot.config["name"])) for snapshot in manifest.streams]
    done, total = 0, sum(entry.file_size for entry in entries)

    def advance(size: int) -> None:
        nonlocal done
        progress(done := done + size, total)

    for snapshot, entry in zip(manifest.streams, entries, strict=True):
        config = snapshot.config | {"num_replicas": replicas(connection)}
        with archive.open(entry) as source:
            await load_snapshot(connection, replace(snapshot, config=config), source, advance)
    async with Connection(folder.endpoint("system")) as system:
        # First also because a replica that lags could answer a read of the ledger.
        await wait_for_replicas(connection, system, manifest.streams)
        restored = await reopen(folder, connection, system, Restore(manifest.time), manifest.told)
        await wait_for_replicas(connection, system, manifest.streams)
    return restored


@asynccontextmanager
async def private_server(folder: HubFolder) -> AsyncIterator[tuple[HubFolder, Connection]]:
    """A nats-server on the folder's data, at an address that no member knows."""
    private = HubFolder(folder.path)
    unlisted = replace(folder.settings, advertise=None, tls_pin=None, tls_files=None)
    private.settings = with_address(private, unlisted, "127.0.0.1:0")
    write_private(folder.path / "nats.conf", nats_config(folder.accounts, private.settings.listen).encode())
    with (private_folder(folder.logs) / "private.log").open("ab") as log:
        server = await asyncio.create_subprocess_exec(
            *(find_or_fetch(NATS), "-c", "nats.conf"),
            cwd=folder.path,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            umask=0o077,
        )
    try:
        await _wait_for_servers(private)
        async with Connection(private.endpoint()) as connection:
            yield private, connection
    finally:
        with suppress(ProcessLookupError):
            server.terminate()
        await server.wait()


async def _wait_for_servers(folder: HubFolder) -> None:
    """They may still be starting, or finding each other. Being able to place a stream shows that they are done."""
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            async with Connection(folder.endpoint()) as connection:
                probe = {"name": _PROBE, "storage": "memory", "num_replicas": replicas(connection)}
                await streams.manage(connection, f"STREAM.CREATE.{_PROBE}", probe)
                await streams.manage(connection, f"STREAM.DELETE.{_PROBE}")
                return
        except SquadbusError as error:
            if error.code == "login_refused" or time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)
