"""Who is waiting to hear how a handoff ends, or how an approval is decided."""

from collections import defaultdict

from squadbus.bus.rpc.server import Request
from squadbus.control.handoff_actions import Offer
from squadbus.control.lifecycle import OUTCOMES
from squadbus.control.rows import Approval, Handoff

Session = tuple[str, str]  # a member's id and the session's name


def is_settled(row: Handoff | Approval) -> bool:
    return row.state in OUTCOMES if isinstance(row, Handoff) else row.state != "pending"


class Watchers:
    def __init__(self) -> None:
        self._by_row: defaultdict[str, dict[tuple[Session, int], Request]] = defaultdict(dict)
        self._by_session: defaultdict[Session, set[str]] = defaultdict(set)

    def __contains__(self, row_id: str) -> bool:
        return row_id in self._by_row

    def add(self, row_id: str, request: Request) -> None:
        request.wire = b""  # a watcher may wait for days, and its frame is not needed again
        session = request.signer.member_id, request.session
        self._by_row[row_id][session, request.item.n] = request
        self._by_session[session].add(row_id)

    def drop_expired(self, row_id: str, now: int) -> None:
        """A question is sent again for as long as its asker waits, so one that has expired was given up."""
        watchers = self._by_row.get(row_id, {})
        for key, request in list(watchers.items()):
            if not isinstance(request.action, Offer) and request.item.body.expires < now:
                del watchers[key]

    def pop(self, row_id: str) -> list[Request]:
        watchers = self._by_row.pop(row_id)
        for session, _ in watchers:
            self._by_session[session].discard(row_id)
        return list(watchers.values())

    def drop_session(self, member_id: str, name: str) -> None:
        session = member_id, name
        for row_id in self._by_session.pop(session, ()):
            watchers = self._by_row.pop(row_id, {})
            if others := {key: request for key, request in watchers.items() if key[0] != session}:
                self._by_row[row_id] = others
