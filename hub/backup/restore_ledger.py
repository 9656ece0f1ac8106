"""Making restored or repaired streams fit to serve. It runs before any controller or member can reach them."""

import asyncio
from contextlib import closing

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.tasks import stop
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire.frames import Trust, now_ms
from squadbus.control.audit.past import SCRATCH
from squadbus.control.service.archive import Archive
from squadbus.control.service.publisher import squad_entry
from squadbus.control.service.replica import Replica
from squadbus.control.storage_state import Repair, Restore, Restored
from squadbus.hub.admission import Admission
from squadbus.hub.folder import HubFolder
from squadbus.hub.integrity.known import empty_directory, require_ledgers_end
from squadbus.hub.setup.stream_layout import ensure_streams, inbox_stream, shared_streams


async def reopen(
    folder: HubFolder, connection: Connection, system: Connection, action: Restore | Repair, told: int | None = None
) -> Restored:
    """Replays the whole ledger, and records the action. The notices of records after `told` are sent again."""
    await ensure_streams(connection, shared_streams())
    await require_ledgers_end(connection)
    await empty_directory(connection)
    # This index is not kept, so that the first controller starts as it would with no index at all.
    with closing(Archive(SCRATCH)) as archive:
        replica = Replica(connection, folder.credential, Trust(folder.settings.root), archive)
        engine = replica.engine
        await replica.catch_up(told)
        await replica.publisher.publish_names()
        await ensure_streams(connection, [inbox_stream(member.id) for member in engine.state.members.values()])
        await _deliver_notices(replica)

        round = engine.begin(now_ms(), locks_up=False)
        receipt = engine.give(round, action)
        if receipt.code is not None:
            raise Refused(receipt.code, receipt.message)
        await replica.store(round)

        # Running clients must learn of this at their first look, and must not find their logins unknown.
        await replica.publisher.publish_squad(squad_entry(engine.state, round.time))
        await Admission(folder, connection, system).reconcile(engine.state)
    return msgspec.json.decode(receipt.result, type=Restored)


async def _deliver_notices(replica: Replica) -> None:
    delivering, position = asyncio.create_task(replica.notifier.run()), replica.engine.position
    try:
        while position.told < position.number:
            if (await asyncio.wait([delivering], timeout=0.02))[0]:
                delivering.result()
    finally:
        await stop(delivering)
