"""Claims that wait for work. They live in memory only: a client sends its claim again to a new controller."""

from collections.abc import Iterator

from squadbus.bus.rpc.server import Request
from squadbus.control.core.queues import ANY_BATCH
from squadbus.control.core.state import State
from squadbus.control.handoff_actions import Claim
from squadbus.control.ledger import Entry
from squadbus.control.lifecycle import ENDS_A_CLAIM, INVITES_A_CLAIM
from squadbus.control.rows import Handoff, Policy

_BY_ID = "#"
_CHANGES_WHO_MAY = frozenset({"resumed", "capabilities", "registered", "cancelled", "listed", "limited", "amended"})


class WaitingClaims:
    def __init__(self) -> None:
        self._by_scope: dict[str, dict[str, tuple[Request, str]]] = {}  # batch -> receipt key -> the claim, its digest
        self._scope_of: dict[str, str] = {}
        self._try_all = False

    def get(self, key: str) -> tuple[Request, str] | None:
        scope = self._scope_of.get(key)
        return None if scope is None else self._by_scope[scope][key]

    def park(self, key: str, request: Request, digest: str) -> None:
        """A claim that is sent again keeps its place in the queue."""
        claim = request.action
        assert isinstance(claim, Claim)
        scope = _BY_ID if claim.id else (claim.batch or ANY_BATCH).strip().lower()
        self._scope_of[key] = scope
        self._by_scope.setdefault(scope, {})[key] = (request, digest)

    def drop(self, key: str) -> None:
        if (scope := self._scope_of.pop(key, None)) is not None:
            del self._by_scope[scope][key]
            if not self._by_scope[scope]:
                del self._by_scope[scope]

    def drop_session(self, member_id: str, session: str) -> None:
        """Work must not be granted to a process that has gone."""
        for claims in list(self._by_scope.values()):
            for key, (request, _) in list(claims.items()):
                if request.session == session and request.signer.member_id == member_id:
                    self.drop(key)

    def try_all_again(self) -> None:
        self._try_all = True

    def hopeful(self, state: State, entries: list[Entry], now: int) -> Iterator[tuple[str, Request, str]]:
        """The claims that these entries may have unblocked, longest waiting first, while work remains for them."""
        try_all, self._try_all = self._try_all, False
        if not self._by_scope:
            return
        scopes: dict[str, None] = {}
        limited = any(policy.claims is not None for policy in state.open(Policy).values())
        for event in (event for entry in entries for event in entry.events):
            try_all |= event.kind in _CHANGES_WHO_MAY or (limited and event.kind in ENDS_A_CLAIM)
            if event.kind in INVITES_A_CLAIM and (handoff := state.open(Handoff).get(event.key)):
                scopes[handoff.batch or ANY_BATCH] = None
        for scope in list(self._by_scope) if try_all else (*scopes, ANY_BATCH, _BY_ID) if scopes else ():
            for key, (request, digest) in list(self._by_scope.get(scope, {}).items()):
                if (
                    scope != _BY_ID
                    and not state.transfers
                    and not state.open_counts.get(scope, {"offered": 0})["offered"]
                ):
                    break
                if request.item.body.expires < now:
                    self.drop(key)
                else:
                    yield key, request, digest
