"""Keeps the live locks in step with what the ledger has decided."""

from squadbus.control.core.rules.claims import is_paused
from squadbus.control.core.rules.pauses import claims_in
from squadbus.control.core.state import State
from squadbus.control.inputs import Lapse
from squadbus.control.ledger import Event
from squadbus.control.rows import Handoff, PauseRow
from squadbus.control.service.locks import Lease, Locks


class Leases:
    def __init__(self, state: State, locks: Locks) -> None:
        self._state, self._locks = state, locks
        self._fences: dict[str, int] = {}  # of the leases that Redis has been given

    def refill(self) -> None:
        self._fences.clear()
        self._refresh("squad")
        for scope in self._state.pauses.keys():  # noqa: SIM118
            self._locks.flag(scope, paused=True)

    def follow(self, event: Event) -> None:
        if event.table == Handoff.table:
            handoff = self._state.open(Handoff).get(event.key)
            fence = handoff.fence if handoff and handoff.owner else None
            if (held := self._fences.get(event.key)) != fence:
                if held is not None:
                    self._locks.drop((event.key, self._fences.pop(event.key)))
                if handoff and handoff.owner:
                    self._hold(handoff)
        elif event.table == PauseRow.table:
            scope = event.key.rpartition(" ")[0]
            self._locks.flag(scope, paused=scope in self._state.pauses)
            if event.fields is None:
                self._refresh(scope)  # time spent paused is not held against an owner

    def take_lapses(self) -> list[Lapse]:
        lapsed, self._locks.lapsed = self._locks.lapsed, []
        return [Lapse(*lease) for lease in lapsed if self._may_lapse(lease)]

    def _may_lapse(self, lease: Lease) -> bool:
        handoff = self._state.open(Handoff).get(lease[0])
        if handoff is None or handoff.owner is None or handoff.fence != lease[1]:
            return False
        if paused := is_paused(self._state, handoff):
            self._hold(handoff)
        return not paused

    def _refresh(self, scope: str) -> None:
        claims = claims_in(self._state, scope)
        for handoff in claims:
            self._hold(handoff)
        fresh = {handoff.id for handoff in claims}
        self._locks.lapsed = [lease for lease in self._locks.lapsed if lease[0] not in fresh]

    def _hold(self, handoff: Handoff) -> None:
        self._fences[handoff.id] = handoff.fence
        self._locks.hold((handoff.id, handoff.fence), handoff.lease)
