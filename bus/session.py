"""One signed session on the bus: everything that sending and reading have in common."""

import asyncio
from contextlib import AsyncExitStack

from squadbus.base.tasks import stop
from squadbus.bus.directory import Directory
from squadbus.bus.mailbox.restores import ReadingRecords
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection, Endpoint
from squadbus.bus.nats.streams import Stored
from squadbus.bus.outbox import PATIENCE_SECONDS, Outbox
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Item, Trust, encode
from squadbus.bus.wire.mail import Seen
from squadbus.identity.certificates import Credential


class Session:
    def __init__(
        self,
        endpoint: Endpoint,
        credential: Credential,
        root: str,
        *,
        on_behalf_of: str | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self.credential = credential
        self.me = credential.signer
        self.patience = patience
        self.author = Author(credential, on_behalf_of=on_behalf_of)
        self.trust = Trust(root)
        # The name lets the hub tell whose connection it was when one ends.
        self.connection = Connection(endpoint, name=self.author.session)
        self.outbox = Outbox(self.connection, self.author, patience, guard=self._guard_room)
        self.directory = Directory(self.connection, self.trust, self.me.address)
        self._records = ReadingRecords(self.connection, self.author, self.directory, patience)
        self._prefetched: dict[str, asyncio.Task[Stored | None]] = {}
        self.inbox_stream = subjects.inbox_stream(self.me.member_id)
        self.inbox_subject = subjects.mail(self.me.member_id, self.me.agent, subjects.ANY)
        self.seen_subject = subjects.seen(self.me.member_id, self.me.agent, subjects.ANY)

    async def __aenter__(self) -> "Session":
        async with AsyncExitStack() as stack:
            self.connection.at_login.insert(0, self.directory.start)
            stack.push_async_callback(self.directory.close)
            stack.push_async_callback(lambda: stop(*self._prefetched.values()))
            await stack.enter_async_context(self.connection)
            await stack.enter_async_context(self.directory)
            stack.push_async_callback(self.outbox.close)
            stack.push_async_callback(self._records.close)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def prefetch(self, stream: str, subject: str) -> None:
        """Before connecting: the next `last` of this subject is asked for along with the login."""

        def ask() -> None:
            self._prefetched[subject] = asyncio.create_task(streams.last(self.connection, stream, subject))

        self.connection.at_login.append(ask)

    async def last(self, stream: str, subject: str) -> Stored | None:
        if subject in self._prefetched:
            return await self._prefetched.pop(subject)
        return await streams.last(self.connection, stream, subject, self.patience)

    def require_room(self) -> None:
        """Call it before storing anything new."""
        self.directory.require_understood()
        self.directory.squad.require_room(self.me.address)

    async def _guard_room(self) -> None:
        """Before each try, since a hub that takes no more from this member does not answer at all."""
        self.require_room()

    async def record(self, seen: Seen) -> int:
        """Stores one of this agent's records of what it has read."""
        subject = subjects.seen(self.me.member_id, self.me.agent, str(seen.__struct_config__.tag))
        return await self._records.put(subject, encode(Item(self.author.next_number(), seen)))
