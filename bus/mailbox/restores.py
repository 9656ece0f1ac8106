"""Keeping a running client's old positions away from a hub that was restored from a backup.

A restore takes the streams back, so new mail gets sequences that this client believes it has read. If it stored such a
position, that mail would never be shown. So after every break, records of reading wait until the directory has said
whether the hub is still the one that they were made for.
"""

import asyncio
from functools import partial

from squadbus.base.errors import Refused
from squadbus.bus.directory import Directory
from squadbus.bus.nats.connection import Connection
from squadbus.bus.outbox import Outbox
from squadbus.bus.wire.frames import Author

HUB_RESTORED = "hub_restored"


def hub_restored() -> Refused:
    return Refused(HUB_RESTORED, "The hub was restored from a backup. Open the mailbox again.")


class ReadingRecords:
    """An outbox for records that name positions in streams."""

    def __init__(self, connection: Connection, author: Author, directory: Directory, patience: float) -> None:
        self._connection, self._directory = connection, directory
        self._new_outbox = partial(Outbox, connection, author, patience, urgent=False)
        self._outboxes: dict[int, Outbox] = {}  # by the restore that they follow
        self._breaks = self._breaks_checked = 0
        connection.on_break.add(self._count_break)

    def put(self, subject: str, item: bytes) -> "asyncio.Future[int]":
        restored = self._directory.squad.restored
        if restored not in self._outboxes:
            self._outboxes[restored] = self._new_outbox(guard=partial(self._require_no_restore_since, restored))
        return self._outboxes[restored].put(subject, item)

    async def close(self) -> None:
        for outbox in self._outboxes.values():
            await outbox.close()

    def _count_break(self) -> None:
        self._breaks += 1

    async def _require_no_restore_since(self, restored: int) -> None:
        while self._breaks_checked != (breaks := self._breaks):
            if not self._connection.up.is_set():
                raise self._connection.unreachable()
            await self._directory.refresh()
            self._breaks_checked = breaks
        if self._directory.squad.restored != restored:
            raise hub_restored()
