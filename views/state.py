"""Everything that a view knows, as plain data. No widget and no I/O: records go in, and the time is given."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from cachetools import FIFOCache
from msgspec.structs import replace

from squadbus.base.text import shorten
from squadbus.bus.directory import Member, Pause
from squadbus.bus.wire.history import Delivery, Record
from squadbus.control.rows import Approval, Handoff, PauseRow, Policy, Reservation, Row
from squadbus.control.squad_actions import Health
from squadbus.identity.names import HUB
from squadbus.presence.model import Presence
from squadbus.views.needs import DISMISSED, Need, Viewer

FEED_RECORDS = 5000
RATE_SECONDS = 180
_FINISHED_HANDOFFS = 500
_NOTABLE_STATES = ("waiting", "stalled", "offline")
_BOOKKEEPING = (DISMISSED, "spend")
_TEXT_CHARACTERS = 1000  # the rest is fetched when somebody looks

S = TypeVar("S", bound=msgspec.Struct)
R = TypeVar("R", bound=Row)


class ViewState:
    def __init__(self, squad: str, me: str | None = None) -> None:
        self.squad, self.me = squad, me
        self.now = 0  # milliseconds, by the hub's clock
        self.trouble: str | None = None  # why what is shown may be out of date
        self.is_current = False  # whether an empty list means that there is nothing
        self.caption = ""  # the demo's explanation
        self.health: Health | None = None
        self.members: dict[str, Member] = {}
        self.pauses: tuple[Pause, ...] = ()
        self.roster: dict[str, Presence] = {}
        self.handoffs: dict[str, Handoff] = {}
        self.board_changes = 0
        self.approvals: dict[str, Approval] = {}
        self.reservations: dict[str, Reservation] = {}
        self.policies: list[Policy] = []
        self.feed: deque[Record] = deque(maxlen=FEED_RECORDS)
        self.records_seen = 0
        self.deliveries = FIFOCache[str, Delivery](FEED_RECORDS)
        self.needs: list[Need] = []
        self.needs_are_known = False
        self.loads = 0  # rises when everything is read afresh, as after a redaction: any copy of its text must go
        self._finished: deque[str] = deque()
        self._rates = FIFOCache[int, Counter[str]](RATE_SECONDS)

    @property
    def viewer(self) -> Viewer:
        return Viewer.of(self.me or "", self.members)

    @property
    def agents(self) -> list[Presence]:
        """The roster without its people."""
        return [one for one in self.roster.values() if "/" in one.name]

    def show(self, record: Record) -> None:
        """Adds a record to the feed and the rates."""
        if not is_news(record):
            return
        self.feed.append(trimmed(record))
        self.records_seen += 1
        self._rates.setdefault(record.time // 1000, Counter())[record.kind] += 1

    def apply(self, record: Record) -> None:
        """Changes the state as a record says. Anyone can write a note, so each is believed only from its source."""
        if record.event is not None and record.about:
            self._apply_decision(record, record.about[0])
        elif record.kind == "presence" and record.sender == HUB and (presence := _read(record.data, Presence)):
            self.roster[presence.name] = presence

    def put_handoff(self, handoff: Handoff) -> None:
        before = self.handoffs.get(handoff.id)
        result = shorten(handoff.result, _TEXT_CHARACTERS)
        handoff = self.handoffs[handoff.id] = replace(handoff, text="", data=None, result=result, result_data=None)
        self.board_changes += 1
        if not handoff.is_open and (before is None or before.is_open):
            self._finished.append(handoff.id)
            if len(self._finished) > _FINISHED_HANDOFFS:
                self.handoffs.pop(self._finished.popleft(), None)

    def set_handoffs(self, handoffs: Iterable[Handoff]) -> None:
        self.handoffs = {}
        self._finished.clear()
        self.board_changes += 1
        for handoff in handoffs:
            self.put_handoff(handoff)

    def clear_feed(self) -> None:
        self.feed.clear()
        self._rates.clear()

    def forget_text(self) -> None:
        """At a redaction, and not only once the hub has given the masked text."""
        self.clear_feed()
        self.set_handoffs([])
        self.approvals, self.reservations = {}, {}

    def rate(self, kind: str, seconds: int) -> list[int]:
        """Records of one kind in each of the last whole seconds, oldest first."""
        end = self.now // 1000
        return [self._rates[second][kind] if second in self._rates else 0 for second in range(end - seconds, end)]

    def pause_of(self, scope: str) -> Pause | None:
        return next((pause for pause in self.pauses if pause.scope == scope), None)

    def _apply_decision(self, record: Record, key: str) -> None:
        if record.kind == "handoff":
            before = self.handoffs.get(key)
            # The board may have been loaded after this record, and a finished handoff never changes again.
            if (before is None or before.is_open) and (handoff := _changed(before, record.data, Handoff)):
                self.put_handoff(handoff)
        elif record.kind == "agent" and record.data is None:
            self.roster.pop(key, None)
        elif record.kind == "approval":
            _change_open(self.approvals, key, record.data, Approval)
        elif record.kind == "reservation":
            _change_open(self.reservations, key, record.data, Reservation)
        elif record.kind == "pause":
            pause = _read(record.data and {"scope": key} | record.data, Pause)
            others = (other for other in self.pauses if PauseRow(other.scope, other.by, 0).key != record.about[-1])
            self.pauses = (*others, pause) if pause else tuple(others)


def is_news(record: Record) -> bool:
    """Bookkeeping and running totals are not, and an agent's everyday changes of state are for the roster alone."""
    if record.event is not None:
        return bool(record.text) and (record.kind, record.event) != ("policy", "spent")
    return record.text.endswith(_NOTABLE_STATES) if record.kind == "presence" else record.kind not in _BOOKKEEPING


def trimmed(record: Record) -> Record:
    if record.data is None and len(record.text) <= _TEXT_CHARACTERS:
        return record
    return replace(record, text=shorten(record.text, _TEXT_CHARACTERS), data=None)


def _read(data: Any, model: type[S]) -> S | None:
    try:
        return msgspec.convert(data, model)
    except msgspec.ValidationError:
        return None


def _change_open(rows: dict[str, R], key: str, fields: Any, model: type[R]) -> None:
    if (row := _changed(rows.get(key), fields, model)) is not None and row.is_open:
        rows[key] = row
    else:
        rows.pop(key, None)


def _changed(row: S | None, fields: Any, model: type[S]) -> S | None:
    """None for a change to a row that we have not seen."""
    if not isinstance(fields, dict):
        return None
    return _read(fields if row is None else msgspec.structs.asdict(row) | fields, model)
