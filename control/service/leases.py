"""Keeps the live locks in step with what the ledger has decided."""

from squadbus.bus.directory import SQUAD_SCOPE, scopes_of
from squadbus.control.core.rules.pauses import claims_in
from squadbus.control.core.state import State
from squadbus.control.inputs import Lapse
from squadbus.control.ledger import Event
from squadbus.control.rows import Handoff, PauseRow
from squadbus.control.service.locks import Lease, Locks


def lease_of(handoff: Handoff) -> Lease:
    return Lease(handoff.id, handoff.fence, round(handoff.lease * 1000), scopes_of(handoff.owner or "", handoff.batch))


class Leases:
    def __init__(self, state: State, locks: Locks) -> None:
        self._state, self._locks = state, locks
        self._held: dict[str, Lease] = {}  # those that Redis has been given, by handoff

    def refill(self) -> None:
        self._held.clear()
        self._refresh(SQUAD_SCOPE)
        for scope in self._state.pauses.keys():  # noqa: SIM118
            self._locks.flag(scope, paused=True)

    def follow(self, event: Event) -> None:
        if event.table == Handoff.table:
            handoff, held = self._state.open(Handoff).get(event.key), self._held.get(event.key)
            if (held and held.fence) != (handoff.fence if handoff and handoff.owner else None):
                if held is not None:
                    self._locks.drop(self._held.pop(event.key))
                if handoff and handoff.owner:
                    self._hold(handoff)
        elif event.table == PauseRow.table:
            scope = event.key.rpartition(" ")[0]
            self._locks.flag(scope, paused=scope in self._state.pauses)
            # Time spent paused is not held against an owner, and nor is a lapse that crossed the pause.
            self._refresh(scope)

    def take_lapses(self) -> list[Lapse]:
        lapsed, self._locks.lapsed = self._locks.lapsed, []
        return [Lapse(lease.handoff, lease.fence) for lease in lapsed if self._held.get(lease.handoff) == lease]

    def _refresh(self, scope: str) -> None:
        for handoff in claims_in(self._state, scope):
            self._hold(handoff)
        self._locks.lapsed = [lease for lease in self._locks.lapsed if scope not in lease.scopes]

    def _hold(self, handoff: Handoff) -> None:
        lease = lease_of(handoff)
        if (earlier := self._held.get(handoff.id, lease)) != lease:
            self._locks.drop(earlier)
        self._held[handoff.id] = lease
        self._locks.hold(lease)
