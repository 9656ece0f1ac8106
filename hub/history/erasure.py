"""Erasing frames that have stand-ins, and then the indexes that were built from them.

Each step can be repeated, so a redaction that a crash cut short is finished when history next starts.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal, NoReturn, get_args

from squadbus.base.errors import Refused
from squadbus.base.files import private_folder
from squadbus.bus import redaction
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.tail import Tail
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust
from squadbus.hub.alerts import Announcer

Reader = Literal["controller", "history"]


def _done(reader: Reader) -> str:
    return redaction.stand_in_subject("done", reader)


def delete_database(path: Path) -> None:
    for part in path.parent.glob(f"{path.name}*"):
        part.unlink()


@asynccontextmanager
async def forget_redacted(connection: Connection, reader: Reader, database: Path) -> AsyncIterator[None]:
    """Enter this before opening a database: it deletes one from before a redaction, and raises at the next."""
    latest = await streams.last_sequence(connection, redaction.STREAM, _done(reader))
    honoured = database.with_suffix(f".redacted-{latest}")
    if latest and not honoured.exists():
        private_folder(database.parent)
        delete_database(database)
        for earlier in database.parent.glob(f"{database.stem}.redacted-*"):
            earlier.unlink()
        honoured.touch()
    async with asyncio.TaskGroup() as tasks:
        watch = tasks.create_task(_end_at_redaction(connection, reader, latest))
        yield
        watch.cancel()


async def _end_at_redaction(connection: Connection, reader: Reader, honoured: int) -> NoReturn:
    """Ends a service's term, since its memory holds the secret too."""
    with Tail(connection, redaction.STREAM, _done(reader), honoured) as tail:
        await tail.read()
    raise Refused("redacted", "Something was erased, so this starts again from the streams.")


async def finish_erasing(connection: Connection, announcer: Announcer, trust: Trust) -> None:
    """Does whatever is left of a redaction."""
    for reader in get_args(Reader):
        if await erase_originals(connection, trust, reader):
            await make_forget(announcer, reader)


async def erase_originals(connection: Connection, trust: Trust, reader: Reader) -> bool:
    """Overwrites each frame that has gained a stand-in since this reader last forgot. False if there is none."""
    after = await streams.last_sequence(connection, redaction.STREAM, _done(reader))
    wanted = redaction.stand_in_subject(subjects.LEDGER if reader == "controller" else subjects.ANY, subjects.ANY)
    erased = False
    while stored := await streams.fetch(connection, redaction.STREAM, {"seq": after + 1, "next_by_subj": wanted}):
        after = stored.sequence
        if stored.subject in (_done("controller"), _done("history")):
            continue
        stand_in = trust.open(stored.data, stored.subject, redaction.STAND_IN_FRAME)[0].items[0].body
        if await streams.fetch(connection, stand_in.stream, {"seq": stand_in.sequence}):
            await _erase(connection, stand_in.stream, stand_in.sequence)
        first = await streams.fetch(connection, redaction.STREAM, {"seq": 1, "next_by_subj": stored.subject})
        if first and first.sequence < stored.sequence:  # an earlier stand-in, which held this second secret
            await _erase(connection, redaction.STREAM, first.sequence)
        erased = True
    return erased


async def make_forget(announcer: Announcer, reader: Reader) -> None:
    await announcer.store(_done(reader), None)


async def _erase(connection: Connection, stream: str, sequence: int) -> None:
    await streams.manage(connection, f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": False}, timeout=30)
