"""Reserving resources and paths."""

import os
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from squadbus.base.errors import Refused
from squadbus.control import governance_actions as actions
from squadbus.control.rows import Reservation
from squadbus.sdk.client import Client
from squadbus.sdk.leases import Lease
from squadbus.sdk.repositories import checkout_of, marks_of


class ReservationHandle:
    """A reservation that renews itself until it is released or lost, or its agent disconnects."""

    def __init__(self, agent: "Reserving", reservation: Reservation, since: float) -> None:
        self.id, self.fence, self.reservation = reservation.id, reservation.fence, reservation
        self.loss: Refused | None = None
        self._agent, self._lease = agent, Lease(reservation.lease, since)
        self._renewer = agent._background.start(self._lease.keep(self.renew))

    @property
    def held(self) -> bool:
        """Whether the lease is known to be good at this moment."""
        return self.id in self._agent._held and self._lease.seconds_left > 0

    async def renew(self) -> None:
        """Raises `stale_fence` if it was lost."""
        asked = time.time()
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
        **options: Any,
    ) -> ReservationHandle:
        """Locks all of these or none. Paths are globs, absolute or relative to `folder`, within one git checkout."""
        repository, globs = await _in_repository(Path(folder), several(paths))
        asked = time.time()
        action = actions.Reserve(globs, several(resources), repository, lease, reason)
        reservation = await self.do(action, **options)
        if reservation.id not in self._held:
            # An answer to a repeated request id may be old, so its lease is not known to be good.
            self._held[reservation.id] = ReservationHandle(self, reservation, 0 if options.get("request_id") else asked)
        return self._held[reservation.id]

    async def unreserve(self, id: str | None = None, **options: Any) -> list[str]:
        """Ends one reservation or, without an id, all of this agent's."""
        for key in list(self._held) if id is None else [id]:
            if held := self._held.pop(key, None):
                held._renewer.cancel()
        return await self.do(actions.Unreserve(id), **options)

    async def reservations(self) -> list[Reservation]:
        found: list[Reservation] = []
        while page := await self.do(actions.ListReservations(found[-1].id if found else None)):
            found += page
        return found

    async def held_reservations(self) -> list[ReservationHandle]:
        """Every reservation that this agent holds, also from before a restart. Each is renewed from now on."""
        for reservation in await self.reservations():
            if reservation.holder == self.name and reservation.id not in self._held:
                self._held[reservation.id] = ReservationHandle(self, reservation, since=0)
        return list(self._held.values())

    async def reservation_on(self, path: str | os.PathLike[str]) -> Reservation | None:
        """Another agent's reservation that covers this file."""
        real = Path(path).resolve()
        if (checkout := checkout_of(real)) is None:
            return None
        return await self.do(actions.FindReservation(await marks_of(checkout), real.relative_to(checkout).as_posix()))

    @cached_property
    def _held(self) -> dict[str, ReservationHandle]:
        return {}


def several(given: str | Iterable[str]) -> tuple[str, ...]:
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
