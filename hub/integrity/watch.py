"""The running hub's check on its own streams: their ends at every look, and all that they hold once a day."""

import asyncio
import time

from squadbus.base.errors import Refused, best_effort
from squadbus.bus.directory import Directory
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Trust
from squadbus.control.audit.gaps import Missing
from squadbus.hub.alerts import Announcer, operator_ids
from squadbus.hub.extents import Extent
from squadbus.hub.folder import HubFolder
from squadbus.hub.history.index import Index
from squadbus.hub.integrity import nodes
from squadbus.hub.integrity.known import KnownEnds, all_extents, move_end_past
from squadbus.hub.integrity.reporting import lost_mail, report
from squadbus.hub.integrity.scan import describe, find_losses

_SAVE_SECONDS = 1.0
_SCAN_SECONDS = 86_400
_RETRY_SECONDS = 10
_REST = 4


class StreamWatch:
    def __init__(
        self,
        folder: HubFolder,
        connection: Connection,
        author: Author,
        trust: Trust,
        directory: Directory,
        index: Index,
    ) -> None:
        self.losses: tuple[str, ...] = ()
        self._folder, self._connection, self._author, self._trust = folder, connection, author, trust
        self._directory, self._index = directory, index
        self._known = KnownEnds.load(folder)
        self._unsaved, self._saved_at = False, 0.0

    async def begin(self) -> None:
        if self._known.restored != (restored := self._directory.squad.restored):
            self._known = KnownEnds(restored)
        losses = await self._known.losses(self._connection)
        if any(loss.stream == subjects.LEDGER for loss in losses):  # the index is left as it is, for the repair
            raise Refused("ledger_damaged", "The ledger is shorter than it was. Run `squadbus repair`.")
        for loss in losses:
            await move_end_past(self._connection, self._author, loss.stream, loss.spans[0][1])
        for loss in losses:
            await self._report(loss)
            if loss.stream in (reached := self._index.progress.sequences):
                reached[loss.stream] = min(reached[loss.stream], loss.spans[0][0] - 1)
        if losses:
            self._index.save()
        self._known.ends = await all_extents(self._connection)
        self._known.save(self._folder)

    def compare(self, present: dict[str, Extent]) -> None:
        if self._known.is_ahead_of(present) and not self._connection.clustered:
            self.save()
            raise Refused("stream_damaged", "A stream has lost its newest frames.")
        self._unsaved |= self._known.learn(present)
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            self._known.save(self._folder)
            self._unsaved, self._saved_at = False, time.monotonic()

    async def scan_daily(self) -> None:
        while True:
            pause = _RETRY_SECONDS
            with best_effort():
                findings = await find_losses(self._connection, self._trust, _REST)
                self.losses = tuple(describe(loss, self._directory.squad.members) for loss in findings.losses)
                for loss in findings.unnoticed:
                    await self._report(loss)
                pause = _SCAN_SECONDS
            await asyncio.sleep(pause)

    async def watch_nodes(self) -> None:
        async def alert(kind: str, text: str) -> None:
            operators = operator_ids(self._directory.squad.members)
            await Announcer(self._connection, self._author).alert(operators, kind, nodes.ABOUT, text)

        if self._connection.clustered:
            await nodes.watch_nodes(self._folder, self._connection, alert)

    async def _report(self, loss: Missing) -> None:
        announcer, mail = Announcer(self._connection, self._author), list(lost_mail(self._index, loss))
        await report(announcer, self._directory.squad.members, loss, mail)
