"""`squadbus repair`: says exactly what a stopped hub has lost, and makes it fit to carry on, paused."""

import sqlite3
from contextlib import AsyncExitStack

from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Model, Trust
from squadbus.control.audit.gaps import Missing, without
from squadbus.control.storage_state import Repair
from squadbus.hub.alerts import CLEARED, Announcer, operator_ids
from squadbus.hub.backup.restore import private_server
from squadbus.hub.backup.restore_ledger import reopen
from squadbus.hub.folder import HubFolder
from squadbus.hub.history import database
from squadbus.hub.history.erasure import delete_database
from squadbus.hub.integrity.known import KnownEnds, move_end_past
from squadbus.hub.integrity.ledger_patch import plan_patch
from squadbus.hub.integrity.reporting import ABOUT, LostMail, lost_mail, report
from squadbus.hub.integrity.scan import describe, find_losses
from squadbus.hub.run import disk, processes
from squadbus.hub.run.stored_sequences import mend_sequences
from squadbus.hub.setup.stream_layout import ensure_streams, shared_streams


class Damage(Model, frozen=True, omit_defaults=False):
    lost: list[str]  # in words, one for each stream
    mail: list[LostMail]  # the messages among that, as far as history's index knew them
    records_recovered: list[int]  # ledger records whose effect is kept, though their commands and receipts are gone
    records_unknown: list[int]  # those whose effect is lost too
    rows_dropped: list[str]  # handoffs and the like that those had made
    repaired: bool = False
    orphaned: int = 0


async def repair(folder: HubFolder, dry_run: bool = False) -> Damage:
    async with AsyncExitStack() as stack:
        stack.enter_context(processes.hub_lock(folder))
        processes.stop_all(folder)
        disk.free_reserve_if_full(folder)
        if folder.settings.redis is None:
            mend_sequences(folder.path)
            folder, connection = await stack.enter_async_context(private_server(folder))
        else:
            connection = await stack.enter_async_context(Connection(folder.endpoint()))
        system = await stack.enter_async_context(Connection(folder.endpoint("system")))
        return await _repair(folder, connection, system, dry_run)


async def _repair(folder: HubFolder, connection: Connection, system: Connection, dry_run: bool) -> Damage:
    trust, author, known = Trust(folder.settings.root), Author(folder.credential), KnownEnds.load(folder)
    await ensure_streams(connection, shared_streams())
    cut_short, findings = await known.losses(connection), await find_losses(connection, trust)
    losses, unnoticed = _joined(cut_short + findings.losses), _joined(cut_short + findings.unnoticed)
    once_had = max((loss.spans[-1][1] for loss in losses if loss.stream == subjects.LEDGER), default=0)
    try:
        with database.opened(folder.indexes / database.NAME) as index:
            mail = {loss.stream: list(lost_mail(index, loss)) for loss in losses}
            untold = {loss.stream: list(lost_mail(index, loss)) for loss in unnoticed}
            patch = await plan_patch(folder, connection, index, once_had)
    except sqlite3.Error:  # that is damaged too, or gone
        mail, untold, patch = {}, {}, await plan_patch(folder, connection, None, once_had)
    lost = [describe(loss, patch.members) for loss in losses]
    messages = [one for found in mail.values() for one in found]
    found = lost, messages, patch.recovered, patch.unknown, patch.dropped
    if dry_run or not losses:
        return Damage(*found)

    for loss in (loss for loss in cut_short if loss.stream != subjects.LEDGER):
        await move_end_past(connection, author, loss.stream, loss.spans[-1][1])
    announcer = Announcer(connection, author)
    await patch.apply(connection, announcer)
    _shut_out_others(folder, patch.accounts)
    delete_database(folder.indexes / "control.sqlite")
    action = Repair(" and ".join(lost)[:1000], patch.since if once_had else None, bool(patch.unknown))
    restored = await reopen(folder, connection, system, action)
    for loss in unnoticed:
        await report(announcer, patch.members, loss, untold.get(loss.stream, []))
    for loss, words in zip(losses, lost, strict=True):
        await announcer.account_for("repaired", loss, f"The hub carries on without {words}.")
    await announcer.alert(operator_ids(patch.members), CLEARED, ABOUT, "The hub has been repaired.")
    if once_had or cut_short:
        delete_database(folder.indexes / database.NAME)
    folder.known_streams.unlink(missing_ok=True)
    return Damage(*found, repaired=True, orphaned=restored.orphaned)


def _shut_out_others(folder: HubFolder, accounts: list[str]) -> None:
    """Whoever was admitted by a record that is lost must be invited again."""
    kept = {*folder.accounts.fixed_jwts(), *map(folder.accounts.public, accounts)}
    for file in folder.path.glob("accounts/*.jwt"):
        if file.stem not in kept:
            file.unlink()


def _joined(losses: list[Missing]) -> list[Missing]:
    names = sorted({loss.stream for loss in losses})
    spans = {name: [span for loss in losses if loss.stream == name for span in loss.spans] for name in names}
    return [Missing(name, without(spans[name], [])) for name in names]
