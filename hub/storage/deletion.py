"""Deleting the mail, notes and files that one sender has stored. The ledger is a chain, so nothing leaves it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping

from squadbus.base.errors import Refused
from squadbus.bus.directory import Squad
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import Stored
from squadbus.bus.wire import subjects
from squadbus.bus.wire.history import Deleted
from squadbus.control.audit.gaps import Missing, Span
from squadbus.control.budgets import account_of, member_account
from squadbus.hub.alerts import Announcer
from squadbus.hub.extents import extents
from squadbus.hub.storage.charges import sender_of, size_of

_AT_ONCE = 64
_WORTH_A_PURGE = 16
_SECONDS = 120


class Deletion:
    """`plan`, and then `carry_out`. One that is cut short can be run again."""

    def __init__(self, connection: Connection, accounts: set[str], since: int, progress: Callable[[str], None]) -> None:
        self._connection, self._accounts, self._since, self._progress = connection, accounts, since, progress
        self._spans: defaultdict[str, list[Span]] = defaultdict(list)
        self._leading: defaultdict[tuple[str, str], list[int]] = defaultdict(list)  # before any kept on their subject
        self._others: list[tuple[str, int]] = []
        self._last_cursors: dict[str, int] = {}

    async def plan(self) -> Deleted:
        frames = size = 0
        for stream, extent in (await extents(self._connection, also=[subjects.FILES])).items():
            if stream == subjects.LEDGER:
                continue
            spans, kept_on = self._spans[stream], set()
            async for stored in streams.read_range(self._connection, stream, ">", 0, extent.last):
                self._progress(f"Searching: {frames:,} frames found")
                sequence, account = stored.sequence, sender_of(stored)
                is_theirs = not self._accounts.isdisjoint((account, member_account(account)))
                if not is_theirs or stored.time < self._since or await self._is_needed(stream, stored):
                    kept_on.add(stored.subject)
                    continue
                frames, size = frames + 1, size + size_of(stored)
                spans.append((spans.pop()[0] if spans and spans[-1][1] == sequence - 1 else sequence, sequence))
                if stored.subject in kept_on or not _is_literal(stored.subject):
                    self._others.append((stream, sequence))
                else:
                    self._leading[stream, stored.subject].append(sequence)
        return Deleted(frames, size)

    async def _is_needed(self, stream: str, stored: Stored) -> bool:
        """Without its records of reading, an agent would be shown its mail again. Only the last cursor counts."""
        kind, *tokens = stored.subject.split(".")
        if kind != "seen" or tokens[1] != "cursor":
            return kind == "seen"
        if stored.subject not in self._last_cursors:
            self._last_cursors[stored.subject] = await streams.last_sequence(self._connection, stream, stored.subject)
        return stored.sequence >= self._last_cursors[stored.subject]

    async def carry_out(self, announcer: Announcer, text: str) -> None:
        """The notes come first, so that no check ever finds these frames missing without a reason."""
        for stream, spans in self._spans.items():
            await announcer.account_for("deleted", Missing(stream, spans), text)
        for (stream, subject), sequences in self._leading.items():
            if len(sequences) < _WORTH_A_PURGE:
                self._others += [(stream, sequence) for sequence in sequences]
            else:
                purge = {"filter": subject, "seq": sequences[-1] + 1}
                await streams.manage(self._connection, f"STREAM.PURGE.{stream}", purge, _SECONDS)
        for start in range(0, len(self._others), _AT_ONCE):
            self._progress(f"Deleting: {len(self._others) - start:,} frames to go")
            await asyncio.gather(*(delete(self._connection, *one) for one in self._others[start : start + _AT_ONCE]))


def accounts_named(name: str, squad: Squad, former_names: Mapping[str, str]) -> set[str]:
    """`former_names` are by member id, for the flood of a member that has been revoked."""
    member, _, agent = (name := name.strip().lower()).partition("/")
    if name.startswith("@"):
        accounts = {f"@{link.squad}" for link in squad.links.values() if link.name == name[1:]}
    elif member in squad.members:
        accounts = {account_of(squad.members[member].id, agent)}
    else:
        accounts = {account_of(id, agent) for id, was in former_names.items() if was == member and "@" not in id}
    if not accounts or "@" in name[1:]:
        raise Refused("unknown_recipient", f"{name} is no agent or member of this squad, nor a linked @SQUAD.")
    return accounts


async def delete(connection: Connection, stream: str, sequence: int) -> None:
    try:
        await streams.manage(connection, f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": True}, _SECONDS)
    except Refused:
        if await streams.fetch(connection, stream, {"seq": sequence}):  # or it has expired meanwhile
            raise


def _is_literal(subject: str) -> bool:
    """As a filter, a subject with a wildcard in it would match other members' frames."""
    return {"*", ">"}.isdisjoint(subject.split("."))
