"""Reserving resources and paths."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from squadbus.base.clock import steady_seconds
from squadbus.base.errors import Refused
from squadbus.bus.nats.connection import Received
from squadbus.bus.wire import subjects
from squadbus.bus.wire.links import Linked
from squadbus.control import governance_actions as actions
from squadbus.control.rows import Reservation
from squadbus.identity.names import HUB
from squadbus.sdk.client import Client
from squadbus.sdk.leases import UNCONFIRMED, Lease
from squadbus.sdk.repositories import checkout_of, checkouts_around, marks_of

Word = TypeVar("Word", bound=str)


class ReservationHandle:
    """A reservation that renews itself until it is released or lost, or its agent disconnects."""

    def __init__(self, agent: "Reserving", reservation: Reservation, since: float) -> None:
        self.id, self.fence, self.reservation = reservation.id, reservation.fence, reservation
        self.loss: Refused | None = None
        self._agent, self._lease = agent, Lease(reservation.lease, since)
        self._renewer = agent._background.start(self._lease.keep(self.renew))

    def renew_now(self) -> None:
        """Finds out at once whether it still holds, and goes on renewing from then."""
        self._renewer.cancel()
        self._renewer = self._agent._background.start(self._lease.keep(self.renew, at_once=True))

    @property
    def held(self) -> bool:
        """Whether the lease is known to be good at this moment."""
        return self.id in self._agent._held and self._lease.seconds_left > 0

    async def renew(self) -> None:
        """Raises `stale_fence` if it was lost."""
        asked = steady_seconds()
        try:
            await self._agent.do(actions.RenewReservation(self.id, self.fence))
        except Refused as refusal:
            self.loss = refusal
            self._agent._held.pop(self.id, None)
            raise
        self._lease.confirm(asked)

    async def release(self) -> None:
        await self._agent.unreserve(self.id)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self.loss is not None:
            raise self.loss
        if self.id in self._agent._held:
            await self.release()


class Reserving(Client):
    async def reserve(
        self,
        paths: str | Iterable[str] = (),
        *,
        resources: str | Iterable[str] = (),
        folder: str | os.PathLike[str] = ".",
        lease: float = actions.DEFAULT_RESERVATION_SECONDS,
        reason: str = "",
        handoff: str | None = None,
        with_claims: bool = False,
        request_id: str | None = None,
    ) -> ReservationHandle:
        """Locks all of these or none. Paths are globs, absolute or relative to `folder`, within one git checkout.

        It ends with this agent's claim on `handoff`; or, `with_claims`, with the last of the claims that it holds now.
        """
        repository, globs = await _in_repository(Path(folder), several(paths))
        for real in ((Path(folder) / path).resolve() for path in several(paths)):
            # The hub takes a submodule for another repository, though its parent's globs cover it.
            if other := await self._first_reservation(real, checkouts_around(real)[1:]):
                raise Refused("reserved", f"{other.holder} holds {other.subject} as {other.id}. Ask it, or wait.")
        asked = steady_seconds()
        action = actions.Reserve(globs, several(resources), repository, lease, reason, handoff, with_claims)
        reservation = await self.do(action, request_id=request_id)
        if reservation.id not in self._held:
            # An answer to a repeated request id may be old, so its lease is not known to be good.
            self._held[reservation.id] = ReservationHandle(self, reservation, UNCONFIRMED if request_id else asked)
        return self._held[reservation.id]

    async def unreserve(self, id: str | None = None, *, request_id: str | None = None) -> list[str]:
        """Ends one reservation or, without an id, all of this agent's."""
        for key in list(self._held) if id is None else [id]:
            if held := self._held.pop(key, None):
                held._renewer.cancel()
        return await self.do(actions.Unreserve(id), request_id=request_id)

    async def reservations(self) -> list[Reservation]:
        return [one async for one in self._every(actions.ListReservations(), lambda one: one.id)]

    async def held_reservations(self) -> list[ReservationHandle]:
        """Every reservation that this agent holds, also from before a restart. Each is renewed from now on.

        One that another process made gets a new fence, so that process loses it if it is still running.
        """
        for found in await self.reservations():
            if found.holder == self.name and found.id not in self._held:
                asked = steady_seconds()
                try:
                    adopted = await self.do(actions.RenewReservation(found.id, found.fence, adopt=True))
                    self._held[found.id] = ReservationHandle(self, adopted, asked)
                except Refused as refusal:
                    if refusal.code != "stale_fence":  # it has ended this moment
                        raise
        return list(self._held.values())

    async def reservation_on(self, path: str | os.PathLike[str]) -> Reservation | None:
        """Another agent's reservation that covers this file."""
        real = Path(path).resolve()
        return await self._first_reservation(real, checkouts_around(real))

    async def _first_reservation(self, path: Path, checkouts: Iterable[Path]) -> Reservation | None:
        for top in checkouts:
            if found := await self.do(actions.FindReservation(await marks_of(top), path.relative_to(top).as_posix())):
                return found
        return None

    @cached_property
    def _held(self) -> dict[str, ReservationHandle]:
        self._listen_for_notices(self._on_reservation_notice)
        return {}

    def _listen_for_notices(self, on_notice: Callable[[Received], None]) -> None:
        """From this squad's hub, and from those of linked squads. The inbox keeps them all the same."""
        session = self.session
        notices = subjects.mail(session.me.member_id, session.me.agent, HUB)

        def listen_to_links(earlier: Iterable[Linked]) -> None:
            for squad in {link.squad for link in self.squad.links.values()} - {link.squad for link in earlier}:
                session.connection.subscribe(subjects.live(subjects.arrival(notices, squad)), on_notice)

        session.connection.subscribe(subjects.live(notices), on_notice)
        listen_to_links(())
        session.directory.on_change.add(lambda before: listen_to_links(before.links.values()))

    def _on_reservation_notice(self, received: Received) -> None:
        for held in list(self._held.values()):
            if is_about(received, held.id):
                held.renew_now()

    def _drop_reservations_for(self, handoff_id: str, is_owned: Callable[[str], bool]) -> None:
        """The hub ends them with the claim, so they no longer count as held."""
        for held in list(self._held.values()) if "_held" in vars(self) else ():
            tasks = held.reservation.handoffs
            if handoff_id in tasks and not any(map(is_owned, tasks)):
                self._held.pop(held.id)._renewer.cancel()


def is_about(notice: Received, id: str) -> bool:
    """Only a hint, so it needs no checking: the signed answer to a renewal decides."""
    return b'"about":"%s"' % id.encode() in notice.data


def several(given: Word | Iterable[Word]) -> tuple[Word, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


async def _in_repository(folder: Path, paths: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The repository's marks, and the paths as globs from its root."""
    if not paths:
        return (), ()
    reals = [(folder / path).resolve() for path in paths]
    checkouts = {checkout_of(real) for real in reals}
    if len(checkouts) > 1 or (checkout := checkouts.pop()) is None:
        raise Refused("bad_path", "The paths must be inside one git checkout. Reserve anything else as a resource.")
    globs = (
        (real / "**" if real.is_dir() or typed.endswith("/") else real).relative_to(checkout).as_posix()
        for typed, real in zip(paths, reals, strict=True)
    )
    return await marks_of(checkout), tuple(globs)
