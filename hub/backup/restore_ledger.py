"""Making restored streams fit to serve. It runs before any controller or member can reach them."""

import asyncio
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.tasks import stop
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.tail import Tail
from squadbus.bus.redaction import mended
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Trust, now_ms
from squadbus.control.core.engine import Engine
from squadbus.control.ledger import RECORD_FRAME
from squadbus.control.service.archive import Archive
from squadbus.control.service.notifier import Notifier
from squadbus.control.service.publisher import Publisher, squad_entry
from squadbus.control.storage_state import Restore, Restored
from squadbus.hub.admission import Admission
from squadbus.hub.backup.create import Manifest
from squadbus.hub.folder import HubFolder
from squadbus.hub.setup.stream_layout import ensure_streams, inbox_stream, shared_streams

_SAVE_AFTER_CHANGES = 20_000


async def revive(folder: HubFolder, connection: Connection, system: Connection, manifest: Manifest) -> Restored:
    hub = folder.credential
    author = Author(hub)
    await _create_missing_streams(connection)
    # This index is not kept, so that the first controller starts as it would with no index at all.
    with tempfile.TemporaryDirectory(dir=folder.path) as scratch, closing(Archive(Path(scratch, "index"))) as archive:
        engine = Engine(hub.signer.squad_name, archive)
        notifier = Notifier(connection, hub, engine.state, engine.place)
        publisher = Publisher(connection, author, engine.state)
        await _replay(connection, Trust(folder.settings.root), engine, notifier, publisher, manifest.told)
        await publisher.publish_names()
        await ensure_streams(connection, [inbox_stream(member.id) for member in engine.state.members.values()])
        await _deliver_notices(notifier, engine)

        round = engine.begin(now_ms(), locks_up=False)
        receipt = engine.give(round, Restore(manifest.time))
        if receipt.code is not None:
            raise Refused(receipt.code, receipt.message)
        wire = author.seal_one(subjects.LEDGER_RECORD, engine.record(round))
        await streams.store(connection, subjects.LEDGER_RECORD, wire, after=engine.place.sequence)

        # Running clients must learn of the restore at their first look, and must not find their logins unknown.
        await publisher.publish_squad(squad_entry(engine.state, round.time))
        await Admission(folder, connection, system).reconcile(engine.state)
    return msgspec.json.decode(receipt.result, type=Restored)


async def _create_missing_streams(connection: Connection) -> None:
    """A running client ignores a directory entry that is not later than its last, so this one starts by the clock."""
    await ensure_streams(connection, shared_streams())
    await streams.manage(connection, f"STREAM.PURGE.{subjects.DIRECTORY}", {"seq": now_ms() * 1000})


async def _replay(
    connection: Connection, trust: Trust, engine: Engine, notifier: Notifier, publisher: Publisher, told: int
) -> None:
    with Tail(connection, subjects.LEDGER, subjects.LEDGER_RECORD) as tail:
        async for stored in mended(connection, trust, subjects.LEDGER, 0, tail.backlog()):
            record = trust.open(stored.data, stored.subject, RECORD_FRAME, stored.vouched)[0].items[0].body
            # The inboxes were copied before the ledger, so they may lack notices that it counts as delivered.
            notifier.add(replace(record, told=min(record.told, told)), stored.sequence)
            engine.replay(record, stored.data, stored.sequence)
            for event in (event for entry in record.entries for event in entry.events):
                publisher.follow(event)
            if engine.unsaved > _SAVE_AFTER_CHANGES:
                engine.save()


async def _deliver_notices(notifier: Notifier, engine: Engine) -> None:
    delivering = asyncio.create_task(notifier.run())
    try:
        while engine.place.told < engine.place.number:
            if (await asyncio.wait([delivering], timeout=0.02))[0]:
                delivering.result()
    finally:
        await stop(delivering)
