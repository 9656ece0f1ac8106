"""What every client must know of the squad: its members, pauses and agents' names.

The controller writes these entries, signed, to a stream. Clients read them from there, so mail finds its recipient
while the controller is down.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import stop, wait_for
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import Stored
from squadbus.bus.nats.tail import Tail
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Frame, Model, Trust
from squadbus.bus.wire.limits import disk_full
from squadbus.bus.wire.links import Linked, no_link
from squadbus.identity.certificates import verify_chain
from squadbus.identity.names import Address, member_of, resolve

SQUAD_SCOPE = "squad"
PROTOCOL = 1  # rises when a client and a hub of different versions could misunderstand each other
_PATIENCE_SECONDS = 10
_SHARE_SECONDS = 1.0


class Member(Model, frozen=True):
    name: str
    id: str  # never reused, unlike a revoked member's name
    roles: tuple[str, ...] = ()
    revoked_at: int | None = None


class Pause(Model, frozen=True):
    scope: str  # "squad", "member:alice", "agent:alice/coder" or "batch:release"
    by: str
    at: int
    reason: str = ""


def scopes_of(address: str, batch: str | None = None) -> tuple[str, ...]:
    """Every scope whose pause stops this agent, or its work in this batch."""
    scopes = (SQUAD_SCOPE, f"member:{member_of(address)}", f"agent:{address}")
    return scopes if batch is None else (*scopes, f"batch:{batch}")


class Squad(Model, frozen=True):
    name: str
    term: int  # changes whenever a controller starts serving
    members: dict[str, Member]  # those in good standing, by name
    pauses: tuple[Pause, ...]
    revoked: dict[str, int]  # as `Trust` has them
    links: dict[str, Linked] = {}  # by name
    protocol: int = 0
    restored: int = 0  # when the squad was last restored from a backup
    disk_full: bool = False

    def require_room(self) -> None:
        if self.disk_full:
            raise disk_full()

    def pauses_on(self, address: str, batch: str | None = None) -> list[Pause]:
        scopes = scopes_of(address, batch)
        return [pause for pause in self.pauses if pause.scope in scopes]


class Holders(Model, frozen=True):
    """The members that have an agent of one name."""

    members: tuple[str, ...]


class Recipient(NamedTuple):
    address: str
    member_id: str
    agent: str | None


class _Body(msgspec.Struct):
    protocol: int


class _Item(msgspec.Struct):
    body: _Body


class _Envelope(msgspec.Struct):
    """The one path into the squad's entry that every version keeps."""

    items: tuple[_Item]


def check_protocol(wire: bytes) -> None:
    try:
        theirs = msgspec.json.decode(wire, type=tuple[str, _Envelope])[1].items[0].body.protocol
    except (ValueError, RecursionError):
        return
    if theirs != PROTOCOL:
        code, advice = ("client_too_old", "here") if theirs > PROTOCOL else ("client_too_new", "on the hub")
        raise Refused(code, f"The hub speaks protocol {theirs}, and this client {PROTOCOL}. Upgrade squadbus {advice}.")


_SQUAD = msgspec.json.Decoder(Frame[Squad])
_HOLDERS = msgspec.json.Decoder(Frame[Holders])


class _Signed(msgspec.Struct):
    squad: str
    chain: str


_read_signed = msgspec.json.Decoder(tuple[str, _Signed]).decode


async def stored_squad(connection: Connection, trust: Trust) -> Squad | None:
    """One look, for a reader that follows nothing."""
    stored = await streams.last(connection, subjects.DIRECTORY, subjects.SQUAD_ENTRY)
    opened = stored and stored.open(trust, _SQUAD)
    return opened[0].items[0].body if opened else None


class Directory:
    squad: Squad

    def __init__(self, connection: Connection, trust: Trust, me: str = "") -> None:
        self.on_change: set[Callable[[Squad], None]] = set()  # each is given the squad as it was before
        self._connection, self._trust, self._me = connection, trust, me
        self._changed = asyncio.Event()
        self._holders: dict[str, asyncio.Task[tuple[str, ...]]] = {}
        self._watched: set[str] = set()
        self._found: dict[str, Recipient] = {}
        connection.on_break.add(self._forget_all)

    async def __aenter__(self) -> "Directory":
        self._tail = Tail(self._connection, subjects.DIRECTORY, subjects.SQUAD_ENTRY)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                stored = (await self._tail.read())[-1]
        except TimeoutError:
            raise self._connection.unreachable() from None
        check_protocol(stored.data)
        if (squad := self._read(stored)) is None:
            raise Refused("wrong_hub", "The hub's directory is not signed by this squad. Run `squadbus doctor`.")
        self.squad = squad
        self._follower = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(self._follower, *self._holders.values())
        self._tail.close()

    async def refresh(self) -> Squad:
        """The squad as the hub has it now; `squad` may be a moment behind."""
        if stored := await streams.last(self._connection, subjects.DIRECTORY, subjects.SQUAD_ENTRY):
            self._accept(stored)
        return self.squad

    async def know_signer(self, stored: Stored) -> None:
        """Call it before opening what came over a link: word of a link, or of its new keys, may be behind it."""
        with suppress(ValueError, RecursionError, KeyError, Refused):
            signed = _read_signed(stored.data)[1]
            verify_chain(signed.chain, self._trust.roots[signed.squad])
            return
        while True:
            with suppress(Unreachable):
                await self.refresh()
                return

    async def holders(self, name: str) -> tuple[str, ...]:
        lookup = self._holders.get(name)
        if lookup is None or (lookup.done() and lookup.exception()):
            subject = subjects.agent_entry(name)
            if name not in self._watched:
                self._watched.add(name)
                self._connection.subscribe(subjects.live(subject), lambda _: self._forget(name))
            lookup = self._holders[name] = asyncio.create_task(self._fetch_holders(subject))
        return lookup.result() if lookup.done() else await asyncio.shield(lookup)

    def exactly(self, address: str) -> Recipient | None:
        """For an address that a signature vouches for, which needs no looking up."""
        if "@" in address:
            return None
        name, _, agent = address.partition("/")
        member = self.squad.members.get(name)
        return Recipient(address, member.id, agent or None) if member else None

    async def find(self, typed: str, asker: str) -> Recipient:
        if known := self._found.get(typed):
            return known
        address = Address.parse(typed)
        if address.squad not in (None, self.squad.name):
            recipient = self._found[typed] = await self._find_afar(address)
            return recipient
        try:
            recipient = self._resolve(address, asker, await self.holders(address.name))
        except Refused:
            # The name may be so new that word of it is still on its way.
            self._forget(address.name)
            await self.refresh()
            recipient = self._resolve(address, asker, await self.holders(address.name))
        if address.name in self._holders:
            self._found[typed] = recipient
        return recipient

    async def _find_afar(self, address: Address) -> Recipient:
        with suppress(Refused):
            return self._resolve_afar(address)
        await self.refresh()
        try:
            return self._resolve_afar(address)
        except Refused as refusal:
            if refusal.code != "unknown_recipient" or address.squad not in self.squad.links:
                raise
        self._changed.clear()
        await wait_for(self._changed, _SHARE_SECONDS)  # it may have been shared this instant
        return self._resolve_afar(address)

    def _resolve_afar(self, address: Address) -> Recipient:
        link = self.squad.links.get(address.squad or "")
        if link is None or link.ended:
            raise no_link(address.squad or "")
        full = link.resolve(address)
        link.require_shared(self._me)
        return Recipient(full, link.member_id(full) or "", full.partition("@")[0].partition("/")[2] or None)

    def _resolve(self, address: Address, asker: str, holders: tuple[str, ...]) -> Recipient:
        members = self.squad.members
        full = resolve(address, asker=asker, members=members, holders=[name for name in holders if name in members])
        member, _, agent = full.partition("/")
        return Recipient(full, members[member].id, agent or None)

    def _forget(self, name: str) -> None:
        self._holders.pop(name, None)
        self._found.clear()

    def _forget_all(self) -> None:
        self._holders.clear()
        self._found.clear()

    async def _fetch_holders(self, subject: str) -> tuple[str, ...]:
        stored = await streams.last(self._connection, subjects.DIRECTORY, subject)
        opened = stored and stored.open(self._trust, _HOLDERS)
        return opened[0].items[0].body.members if opened else ()

    async def _follow(self) -> None:
        while True:
            self._accept((await self._tail.read())[-1])

    def _accept(self, stored: Stored) -> None:
        if stored.sequence > self._sequence and (squad := self._read(stored)):
            before, self.squad = self.squad, squad
            self._found.clear()
            self._changed.set()
            for notify in list(self.on_change):
                notify(before)

    def _read(self, stored: Stored) -> Squad | None:
        if (opened := stored.open(self._trust, _SQUAD)) is None:
            return None
        squad = opened[0].items[0].body
        self._sequence: int = stored.sequence
        self._trust.revoked = squad.revoked
        for link in squad.links.values():
            self._trust.link(link.name, link.root)
        return squad
