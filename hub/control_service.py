"""The controller's process: the controller, with admission and presence beside it."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, closing

from squadbus.base.errors import Refused
from squadbus.base.files import private_folder
from squadbus.bus import redaction
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust
from squadbus.control.admission_actions import GetLobbyPass
from squadbus.control.budgets import GetStorage
from squadbus.control.core.state import IndexFailure, State
from squadbus.control.inputs import Found
from squadbus.control.ledger import record_hash
from squadbus.control.link_actions import GetLinkKeys, ListLinks
from squadbus.control.service.archive import Archive
from squadbus.control.service.controller import Controller, Host
from squadbus.control.service.locks import Locks
from squadbus.hub.admission import Admission
from squadbus.hub.folder import HubFolder
from squadbus.hub.history.erasure import forget_redacted
from squadbus.hub.integrity.known import check_before_serving
from squadbus.hub.links.keeper import LinkKeeper
from squadbus.hub.links.peer import Surroundings
from squadbus.hub.presence_service import PresenceService, load_sightings
from squadbus.hub.run.disk import free_reserve_if_full
from squadbus.hub.run.election import Election
from squadbus.hub.setup.stream_layout import ensure_streams, shared_streams
from squadbus.hub.storage.keeper import StorageKeeper
from squadbus.presence.model import Who

log = logging.getLogger(__name__)


async def serve(folder: HubFolder, connection: Connection, trust: Trust, ready: Callable[[], None]) -> None:
    """Serves one term."""
    settings, hub = folder.settings, folder.credential
    name = folder.instance
    free_reserve_if_full(folder)
    election = Election(connection, "controller", name) if settings.redis is not None else None
    async with AsyncExitStack() as stack:
        system = await stack.enter_async_context(Connection(folder.endpoint("system")))
        locks = Locks(folder.redis_url, hub.signer.squad)
        stack.push_async_callback(locks.close)
        admission = Admission(folder, connection, system)
        stack.push_async_callback(admission.close)
        await ensure_streams(connection, shared_streams())
        await check_before_serving(folder, connection)
        await stack.enter_async_context(forget_redacted(connection, "controller", folder.indexes / "control.sqlite"))
        archive = stack.enter_context(closing(await _open_archive(folder, connection)))

        async def reconcile(state: State) -> None:
            await links.reconcile(state)
            await admission.reconcile(state)
            presence_service.listen(member.id for member in state.members.values())

        def session_ended(member_id: str, session: str) -> None:
            controller.session_ended(member_id, session)
            presence_service.session_ended(member_id, session)
            links.session_ended(member_id, session)

        sightings = load_sightings(archive)
        host = Host(reconcile, Found(settings.founder, settings.founder_keys), sightings)
        host.questions[Who] = lambda asker, action: presence_service.who(asker, action, links.roster())
        host.questions[ListLinks] = lambda asker, action: links.describe()
        host.questions[GetLinkKeys] = lambda asker, action: links.keys(asker, action)
        host.questions[GetLobbyPass] = lambda asker, action: admission.lobby_pass(controller.state, asker, action)
        host.questions[GetStorage] = lambda asker, action: storage.report(asker, action)
        controller = Controller(connection, hub, trust, archive, locks, host)
        await controller.replica.catch_up()
        if election is not None:
            await election.stand_by(ready, controller.replica.catch_up)
        presence_service = PresenceService(connection, hub, trust, controller.engine, sightings, archive)
        links = LinkKeeper(Surroundings(folder, connection, controller, presence_service.describe), trust)
        stack.push_async_callback(links.close)
        storage = StorageKeeper(folder, connection, trust, controller)
        admission.watch_sessions(session_ended)
        admission.open_lobby(controller, trust)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(presence_service.run())
            tasks.create_task(storage.run())
            if election is not None:
                tasks.create_task(election.lead())
            await controller.serve(name, ready)


async def _open_archive(folder: HubFolder, connection: Connection) -> Archive:
    path = private_folder(folder.indexes) / "control.sqlite"
    try:
        archive = Archive(path)
    except IndexFailure as failure:
        log.warning("%s", failure)
        archive = Archive(path)
    if (position := archive.position()).sequence:
        stored = await streams.fetch_expected(connection, subjects.LEDGER, {"seq": position.sequence})
        redacted = stored is None and await redaction.fetch_stand_in(connection, subjects.LEDGER, position.sequence)
        if not redacted and (stored is None or record_hash(stored.data) != position.hash):
            archive.close()
            # Carrying on would quietly undo acknowledged work, so a person must decide.
            raise Refused(
                "ledger_damaged",
                f"The ledger no longer holds record {position.number}. Run `squadbus repair`, or restore a backup.",
            )
    return archive
