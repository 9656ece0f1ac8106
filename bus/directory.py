"""What every client must know of the squad: its members, pauses and agents' names.

The controller writes these entries, signed, to a stream. Clients read them from there, so mail finds its recipient
while the controller is down.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.tasks import stop, wait_for
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import Stored
from squadbus.bus.nats.tail import Landmark, Tail
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Frame, Item, Model, Trust, encode, now_ms
from squadbus.bus.wire.limits import disk_full
from squadbus.bus.wire.links import Linked, no_link
from squadbus.bus.wire.versions import PROTOCOL, KnownLink, KnownMember, Preamble, UpgradePause, mismatch, protocol_of
from squadbus.identity.certificates import Signer, verify_chain
from squadbus.identity.names import HUB, Address, member_of, resolve

SQUAD_SCOPE = "squad"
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
    now: bool = False  # the tool call in progress is interrupted too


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
    restored: int = 0  # when the squad was last restored from a backup
    disk_full: bool = False
    over_budget: dict[str, str] = {}  # the scope of an agent or member that may store no more -> what to tell it
    departed: dict[str, int] = {}  # a member's name -> when the last who had it was revoked

    def require_room(self, address: str = "") -> None:
        if self.disk_full:
            raise disk_full()
        for scope in scopes_of(address) if self.over_budget else ():
            if scope in self.over_budget:
                raise Refused("over_budget", self.over_budget[scope])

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


_SQUAD = msgspec.json.Decoder(Frame[Preamble])
_HOLDERS = msgspec.json.Decoder(Frame[Holders])


class _Signed(msgspec.Struct):
    squad: str
    chain: str


_read_signed = msgspec.json.Decoder(tuple[str, _Signed]).decode


def squad_frame(author: Author, squad: Squad) -> bytes:
    """The squad's directory entry."""
    reason = f"The hub has been upgraded to protocol {PROTOCOL}. Upgrade squadbus here, and restart this program."
    preamble = Preamble(
        squad.name,
        squad.term,
        PROTOCOL,
        (UpgradePause("squad", HUB, squad.term, reason),),
        {name: KnownMember(name, member.id) for name, member in squad.members.items()},
        squad.revoked,
        {name: KnownLink(name, link.root, link.ended) for name, link in squad.links.items()},
        squad.restored,
    )
    return author.seal(subjects.SQUAD_ENTRY, [encode(Item(author.next_number(), preamble, ext={"squad": squad}))])


def read_squad(stored: Stored, trust: Trust) -> Squad:
    """An entry that cannot be read in full is refused: what was not understood might be a pause."""
    if (theirs := protocol_of(stored.data)) not in (None, PROTOCOL):
        raise mismatch(theirs or 0, PROTOCOL)
    try:
        ext = trust.open(stored.data, stored.subject, _SQUAD)[0].items[0].ext
        return msgspec.convert((ext or {}).get("squad"), Squad)
    except (Refused, msgspec.ValidationError) as error:
        if isinstance(error, Refused) and error.code not in ("malformed", "unknown_version"):
            message = "The hub's directory is not signed by this squad. Run `squadbus doctor`."
            raise Refused("wrong_hub", message) from None
        message = "The hub says more than this client understands. Upgrade squadbus here, and restart this program."
        raise Refused("client_too_old", message) from None


async def stored_squad(connection: Connection, trust: Trust) -> Squad | None:
    """One look, for a reader that follows nothing. None until a controller of this version has written the entry."""
    with suppress(Refused):
        if stored := await streams.last(connection, subjects.DIRECTORY, subjects.SQUAD_ENTRY):
            return read_squad(stored, trust)
    return None


class Directory:
    squad: Squad

    def __init__(self, connection: Connection, trust: Trust, me: str = "") -> None:
        self.on_change: set[Callable[[Squad], None]] = set()  # each is given the squad as it was before
        self.failure: Refused | None = None  # why the latest entry cannot be read. Meanwhile the squad counts as paused
        self._connection, self._trust, self._me = connection, trust, me
        self._changed = asyncio.Event()
        self._holders: dict[str, asyncio.Task[tuple[str, ...]]] = {}
        self._watched: set[str] = set()
        self._found: dict[str, Recipient] = {}
        self._latest: Landmark = (0, 0)
        self._tail = Tail(connection, subjects.DIRECTORY, subjects.SQUAD_ENTRY)
        self._first: asyncio.Task[Stored] | None = None
        self._follower: asyncio.Task[None] | None = None
        connection.on_break.add(self._forget_all)

    async def __aenter__(self) -> "Directory":
        try:
            stored = await self.start()
            self.squad, self._latest = read_squad(stored, self._trust), (stored.sequence, stored.microseconds)
        except BaseException:
            await self.close()
            raise
        self._update_trust()
        self._follower = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def start(self) -> "asyncio.Task[Stored]":
        """Asks for the squad's entry ahead of `async with`."""
        self._first = self._first or asyncio.create_task(self._read_first())
        return self._first

    async def close(self) -> None:
        await stop(self._first, self._follower, *self._holders.values())
        self._tail.close()

    def require_understood(self) -> None:
        if self.failure is not None:
            raise Refused(self.failure.code, self.failure.message)

    async def refresh(self) -> Squad:
        """The squad as the hub has it now; `squad` may be a moment behind."""
        if stored := await streams.last(self._connection, subjects.DIRECTORY, subjects.SQUAD_ENTRY):
            self._accept(stored)
        self.require_understood()
        return self.squad

    async def know_signer(self, stored: Stored) -> None:
        """Call it before opening what came over a link: word of a link, or of its new keys, may be behind it."""
        with suppress(ValueError, RecursionError, KeyError, Refused):
            signed = _read_signed(stored.data)[1]
            verify_chain(signed.chain, self._trust.roots[signed.squad])
            return
        await self._connection.patiently(self.refresh)

    def look_up(self, name: str) -> "asyncio.Task[tuple[str, ...]]":
        """Starts finding the members that have an agent of this name, unless that is known."""
        lookup = self._holders.get(name)
        if lookup is None or (lookup.done() and lookup.exception()):
            subject = subjects.agent_entry(name)
            if name not in self._watched:
                self._watched.add(name)
                self._connection.subscribe(subjects.live(subject), lambda _: self._forget(name))
            lookup = self._holders[name] = asyncio.create_task(self._fetch_holders(subject))
        return lookup

    async def holders(self, name: str) -> tuple[str, ...]:
        lookup = self.look_up(name)
        return lookup.result() if lookup.done() else await asyncio.shield(lookup)

    async def sender(self, signer: Signer) -> Recipient:
        """Whoever signed, and never a later member of the same name."""
        if "@" in signer.address:
            recipient = await self.find(signer.address, "")
            if recipient.member_id == signer.member_id:
                return recipient
        elif (member := self.squad.members.get(signer.member)) and member.id == signer.member_id:
            return Recipient(signer.address, member.id, signer.agent)
        elif signer.member_id not in self.squad.revoked:  # so new that word of it is still on its way
            return Recipient(signer.address, signer.member_id, signer.agent)
        raise _has_left(signer.address)

    async def named(self, address: str, at: int) -> Recipient:
        """Whom the hub meant by this full address at that time."""
        name, _, agent = address.partition("/")
        if "~" in name or self.squad.departed.get(name, -1) >= at:
            raise _has_left(address)
        member = None if "@" in address else self.squad.members.get(name)
        return Recipient(address, member.id, agent or None) if member else await self.find(address, "")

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

    async def _read_first(self) -> Stored:
        if batch := await self._connection.patiently(self._tail.read_ready, _PATIENCE_SECONDS):
            return batch[-1]
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):  # a new hub's controller has yet to write it
                return (await self._tail.read())[-1]
        except TimeoutError:
            raise self._connection.unreachable() from None

    async def _follow(self) -> None:
        while True:
            self._accept((await self._tail.read())[-1])

    def _accept(self, stored: Stored) -> None:
        # Either alone could go back: the sequence with a stream that was lost, and the time with the hub's clock.
        if stored.sequence <= self._latest[0] and stored.microseconds <= self._latest[1]:
            return
        before, self._latest = self.squad, (stored.sequence, stored.microseconds)
        try:
            self.squad, self.failure = read_squad(stored, self._trust), None
        except Refused as refusal:
            earlier = before.pauses[1:] if self.failure else before.pauses
            self.squad = replace(before, pauses=(Pause(SQUAD_SCOPE, HUB, now_ms(), refusal.message), *earlier))
            self.failure = refusal
        self._update_trust()
        self._found.clear()
        self._changed.set()
        for notify in list(self.on_change):
            notify(before)

    def _update_trust(self) -> None:
        self._trust.revoked = self.squad.revoked
        for link in self.squad.links.values():
            self._trust.link(link.name, link.root)


def _has_left(address: str) -> Refused:
    return Refused("unknown_recipient", f"The {address} who wrote this has left the squad, so it cannot be answered.")
