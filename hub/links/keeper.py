"""Keeps a peer running for each link in the ledger. Whatever goes wrong on a link, the controller serves on."""

import asyncio
import logging
from collections.abc import Iterator
from functools import partial

from msgspec.structs import asdict, replace

from squadbus.base.errors import Refused, SquadbusError
from squadbus.base.tasks import stop
from squadbus.bus.directory import stored_squad
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Received
from squadbus.bus.nats.throttle import subscribe_throttled
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust
from squadbus.control.core.rules.links import check_may_link
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction
from squadbus.control.link_actions import GetLinkKeys, LinkInfo
from squadbus.control.linking import Link, listing_for
from squadbus.control.rows import Member
from squadbus.hub.links.connection import PACKETS_PER_SECOND
from squadbus.hub.links.link_policy import LinkPolicy
from squadbus.hub.links.packets import Goodbye, RemotePresence
from squadbus.hub.links.peer import Peer, Surroundings
from squadbus.identity.invites import SquadKeys
from squadbus.identity.roots import squad_id
from squadbus.presence.model import Presence

log = logging.getLogger(__name__)

_CALLS_PER_SECOND = 3000  # frames, from one member
_RETRY_SECONDS = 1.0
_DIRECTORY_SECONDS = 0.02


class LinkKeeper:
    def __init__(self, around: Surroundings, trust: Trust) -> None:
        self._around, self._trust, self._state = around, trust, around.controller.state
        self._peers: dict[str, Peer] = {}  # by the squad's fingerprint
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._subscribed: set[str] = set()

    async def close(self) -> None:
        await stop(*self._tasks.values())

    async def reconcile(self, state: State) -> None:
        """Call it between rounds, and before the link's account is closed: a goodbye goes out through that."""
        links = {link.entry.squad: link for link in state.open(Link).values() if link.root is not None}
        for squad, peer in list(self._peers.items()):
            was, link = peer.policy.link, links[squad]
            ended = link.state != "linked" or link.id != was.id
            if ended:
                peer.connection.send(Goodbye())
                await streams.last(self._around.hub, subjects.DIRECTORY, subjects.SQUAD_ENTRY)  # so it has left
            if ended or (link.dial, link.wire, link.root) != (was.dial, was.wire, was.root):
                await stop(self._tasks.pop(squad))
                del self._peers[squad]
        for squad, link in links.items():
            self._trust.link(link.name, link.entry.root)
            if link.state == "linked":
                self._keep(
                    squad, LinkPolicy(link, listing_for(state, link), frozenset(state.open(Member)), self._trust)
                )

    def session_ended(self, member_id: str, session: str) -> None:
        for peer in self._peers.values():
            peer.session_ended(member_id, session)

    def roster(self) -> Iterator[Presence]:
        """Whoever is shared with us. While a link is down, their state is unknown."""
        for peer in self._peers.values():
            link = peer.policy.link
            for address in link.theirs.addresses:
                seen = Presence(f"{address}@{link.name}", **asdict(peer.roster.get(address, RemotePresence("unknown"))))
                yield seen if peer.connection.is_up else replace(seen, state="unknown")

    def describe(self) -> list[LinkInfo]:
        return [self._describe(link) for _, link in sorted(self._state.open(Link).items())]

    def keys(self, asker: str, action: GetLinkKeys) -> SquadKeys:
        folder = self._around.folder
        settings = folder.settings
        if squad_id(action.root) == squad_id(settings.root):
            raise Refused("bad_invite", "That invite is this squad's own. The other squad's operator accepts it.")
        check_may_link(Transaction(self._state, 0, asker), action.squad, action.root)
        return SquadKeys(
            settings.root, settings.chain, folder.accounts.link_key(action.root).public, settings.handovers
        )

    def _describe(self, link: Link) -> LinkInfo:
        squad, dials = link.root and link.entry.squad, link.dial.address if link.dial else None
        info = partial(LinkInfo, link.name, fingerprint=squad, dials=dials, we_share=tuple(sorted(link.shares)))
        if (peer := self._peers.get(squad or "")) is None:
            return info("invited" if link.state == "invited" else "ended", they_share=(), mail_waiting_since=None)
        return info(
            "invited" if link.is_invited else peer.connection.state,
            they_share=link.theirs.shares,
            mail_waiting_since=peer.forwarders["mail"].waiting_since,
            upgrade=peer.connection.upgrade,
        )

    def _keep(self, squad: str, policy: LinkPolicy) -> None:
        if squad in self._peers:
            self._peers[squad].update(policy)
        else:
            self._peers[squad] = Peer(self._around, policy)
            self._tasks[squad] = asyncio.create_task(self._run(squad))
        callers = (subjects.call("control", subjects.ANY, id) for id in policy.listing.members.values())
        wanted = {subjects.across(subjects.ANY, calls): (self._on_call, _CALLS_PER_SECOND) for calls in callers}
        if (wire := policy.link.wire) is not None:
            wanted[subjects.uplink(wire)] = partial(self._on_packet, squad, wire), PACKETS_PER_SECOND
        for subject in wanted.keys() - self._subscribed:
            self._subscribed.add(subject)
            subscribe_throttled(self._around.hub, self._trust, subject, *wanted[subject])

    async def _run(self, squad: str) -> None:
        while True:
            peer = self._peers[squad]
            try:
                await self._wait_for_directory(peer.policy.link)
                await peer.run()
            except* SquadbusError as errors:
                log.warning("The link to %s starts again: %s", peer.policy.link.name, errors.exceptions[0])
            except* Exception:
                log.exception("The link to %s failed", peer.policy.link.name)
            await asyncio.sleep(_RETRY_SECONDS)
            self._peers[squad] = Peer(self._around, peer.policy)

    async def _wait_for_directory(self, link: Link) -> None:
        """Readers take a squad's keys from there, and would drop mail that came before them."""
        while True:
            squad = await stored_squad(self._around.hub, self._trust)
            if squad is not None and link.name in squad.links and squad.links[link.name].root == link.root:
                return
            await asyncio.sleep(_DIRECTORY_SECONDS)

    def _on_call(self, received: Received) -> None:
        if peer := self._peers.get(subjects.destination(received.subject.decode(errors="replace")) or ""):
            peer.call(received)

    def _on_packet(self, squad: str, wire: str, received: Received) -> None:
        if (peer := self._peers.get(squad)) and peer.policy.link.wire == wire:
            peer.connection.receive(received)
