"""One signed session on the bus: everything that sending and reading have in common."""

from contextlib import AsyncExitStack

from squadbus.bus.directory import Directory
from squadbus.bus.mailbox.restores import ReadingRecords
from squadbus.bus.nats.connection import Connection, Endpoint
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
        self.outbox = Outbox(self.connection, self.author, patience)
        self.directory = Directory(self.connection, self.trust, self.me.address)
        self._records = ReadingRecords(self.connection, self.author, self.directory, patience)
        self.inbox_stream = subjects.inbox_stream(self.me.member_id)
        self.inbox_subject = subjects.mail(self.me.member_id, self.me.agent, subjects.ANY)
        self.seen_subject = subjects.seen(self.me.member_id, self.me.agent, subjects.ANY)

    async def __aenter__(self) -> "Session":
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.connection)
            await stack.enter_async_context(self.directory)
            stack.push_async_callback(self.outbox.close)
            stack.push_async_callback(self._records.close)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def record(self, seen: Seen) -> int:
        """Stores one of this agent's records of what it has read."""
        subject = subjects.seen(self.me.member_id, self.me.agent, str(seen.__struct_config__.tag))
        return await self._records.put(subject, encode(Item(self.author.next_number(), seen)))
