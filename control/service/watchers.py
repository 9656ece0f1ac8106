"""Who is waiting to hear how a handoff ends."""

from collections import defaultdict

from squadbus.bus.rpc.server import Request
from squadbus.control.handoff_actions import Show

Session = tuple[str, str]  # a member's id and the session's name


class Watchers:
    def __init__(self) -> None:
        self._by_handoff: defaultdict[str, dict[tuple[Session, int], Request]] = defaultdict(dict)
        self._by_session: defaultdict[Session, set[str]] = defaultdict(set)

    def __contains__(self, handoff_id: str) -> bool:
        return handoff_id in self._by_handoff

    def add(self, handoff_id: str, request: Request) -> None:
        request.wire = b""  # a watcher may wait for days, and its frame is not needed again
        session = request.signer.member_id, request.session
        self._by_handoff[handoff_id][session, request.item.n] = request
        self._by_session[session].add(handoff_id)

    def drop_expired(self, handoff_id: str, now: int) -> None:
        """A question is sent again for as long as its asker waits, so one that has expired was given up."""
        watchers = self._by_handoff.get(handoff_id, {})
        for key, request in list(watchers.items()):
            if isinstance(request.action, Show) and request.item.body.expires < now:
                del watchers[key]

    def pop(self, handoff_id: str) -> list[Request]:
        watchers = self._by_handoff.pop(handoff_id)
        for session, _ in watchers:
            self._by_session[session].discard(handoff_id)
        return list(watchers.values())

    def drop_session(self, member_id: str, name: str) -> None:
        session = member_id, name
        for handoff_id in self._by_session.pop(session, ()):
            watchers = self._by_handoff.pop(handoff_id, {})
            if others := {key: request for key, request in watchers.items() if key[0] != session}:
                self._by_handoff[handoff_id] = others
