"""Mail and notes in the hub's own name."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from squadbus.bus.directory import Member
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Item, encode
from squadbus.bus.wire.mail import ALERT, Mail
from squadbus.bus.wire.notes import Note
from squadbus.control.audit.gaps import Kind, Missing
from squadbus.identity.names import HUB

CLEARED = "cleared"  # an alert of this kind takes earlier ones about the same thing off a person's list
_SPANS_PER_NOTE = 10_000


def operator_ids(members: Mapping[str, Member]) -> list[str]:
    return [member.id for member in members.values() if "operator" in member.roles]


class Announcer:
    def __init__(self, connection: Connection, author: Author) -> None:
        self._connection, self._author = connection, author

    async def alert(self, member_ids: Iterable[str], kind: str, about: str, text: str) -> None:
        for member_id in sorted(set(member_ids)):
            await self.mail(member_id, None, Mail(text, {"schema": ALERT, "kind": kind, "about": about}))

    async def mail(self, member_id: str, agent: str | None, mail: Mail) -> None:
        await self.store(subjects.mail(member_id, agent, HUB), mail)

    async def account_for(self, kind: Kind, missing: Missing, text: str) -> None:
        for start in range(0, len(missing.spans), _SPANS_PER_NOTE):
            part = Missing(missing.stream, missing.spans[start : start + _SPANS_PER_NOTE])
            await self.store(subjects.note(kind, HUB), Note(text, data=msgspec.to_builtins(part)))

    async def store(self, subject: str, body: object, ext: dict[str, Any] | None = None) -> None:
        item = encode(Item(self._author.next_number(), body, ext=ext))
        await streams.store(self._connection, subject, self._author.seal(subject, [item]))
