"""Everything the live view knows, as plain data. No widget and no I/O: records go in, and the time is given."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.structs import replace

from squadbus.base.text import shorten
from squadbus.bus.directory import Member, Pause
from squadbus.bus.wire.history import Delivery, Record
from squadbus.control.rows import Approval, Handoff, PauseRow, Policy, Reservation, Row
from squadbus.control.squad_actions import Health
from squadbus.identity.names import HUB, member_of
from squadbus.presence.model import Presence

FEED_RECORDS = 5000
RATE_SECONDS = 180
_FINISHED_HANDOFFS = 500
_UNREAD_MESSAGES = 1000
_REPORTS = 5000
_NOTABLE_STATES = ("waiting", "stalled", "offline")
_ALERT_STATES = ("at_prompt", "stalled", "out_of_quota", "api_failing", "over_budget", "dead")
_TEXT_CHARACTERS = 1000  # the rest is fetched when somebody looks

S = TypeVar("S", bound=msgspec.Struct)
R = TypeVar("R", bound=Row)


class Report(msgspec.Struct, frozen=True):
    """A supervisor's latest word on one process."""

    id: str
    agent: Annotated[str, msgspec.Meta(pattern=r"\A[\w./@-]{1,200}\Z")]
    state: str
    host: str | None = None
    detail: str | None = None
    since: float = 0
    usage: dict[str, float | None] | None = None

    @property
    def is_alert(self) -> bool:
        return self.state in _ALERT_STATES


class Picture:
    def __init__(self, squad: str, me: str | None = None) -> None:
        self.squad, self.me = squad, me
        self.now = 0  # milliseconds, by the hub's clock
        self.trouble: str | None = None  # why what is shown may be out of date
        self.is_current = False  # whether an empty list means that there is nothing
        self.caption = ""  # a narrator's line
        self.health: Health | None = None
        self.members: dict[str, Member] = {}
        self.pauses: tuple[Pause, ...] = ()
        self.roster: dict[str, Presence] = {}
        self.handoffs: dict[str, Handoff] = {}
        self.stuck: dict[str, Handoff] = {}  # those of them that wait for a person
        self.board_changes = 0
        self.approvals: dict[str, Approval] = {}
        self.reservations: dict[str, Reservation] = {}
        self.policies: list[Policy] = []
        self.reports: dict[tuple[str, str], Report] = {}
        self.feed: deque[Record] = deque(maxlen=FEED_RECORDS)
        self.records_seen = 0
        self.deliveries: dict[str, Delivery] = {}
        self.unread: dict[str, Record] = {}
        self._finished: deque[str] = deque()
        self._rates: dict[int, Counter[str]] = {}

    def show(self, record: Record) -> None:
        """Adds a record to the feed and the rates."""
        if not is_news(record):
            return
        self.feed.append(_trimmed(record))
        self.records_seen += 1
        second = record.time // 1000
        if second not in self._rates:
            self._rates[second] = Counter()
            _keep_latest(self._rates, RATE_SECONDS)
        self._rates[second][record.kind] += 1

    def apply(self, record: Record) -> None:
        """Changes the state as a record says. Anyone can write a note, so each is believed only from its source."""
        if record.kind == "mail":
            if record.to == self.me:
                self.unread[record.id] = _trimmed(record)
                _keep_latest(self.unread, _UNREAD_MESSAGES)
        elif record.event is not None and record.about:
            self._apply_decision(record, record.about[0])
        elif record.kind == "presence" and record.sender == HUB:
            if presence := _read(record.data, Presence):
                self.roster[presence.name] = presence
        elif record.kind in ("alert", "supervision"):
            self._apply_report(record)

    def put_handoff(self, handoff: Handoff) -> None:
        before = self.handoffs.get(handoff.id)
        result = shorten(handoff.result, _TEXT_CHARACTERS)
        handoff = self.handoffs[handoff.id] = replace(handoff, text="", data=None, result=result, result_data=None)
        self.board_changes += 1
        self.stuck.pop(handoff.id, None)
        if handoff.state in ("orphaned", "blocked") or (handoff.state == "unproven" and handoff.checker == self.me):
            self.stuck[handoff.id] = handoff
        if not handoff.is_open and (before is None or before.is_open):
            self._finished.append(handoff.id)
            if len(self._finished) > _FINISHED_HANDOFFS:
                oldest = self.handoffs.get(self._finished.popleft())
                if oldest is not None and not oldest.is_open:  # a restore can open it again
                    del self.handoffs[oldest.id]

    def set_open_handoffs(self, handoffs: Iterable[Handoff]) -> None:
        self.handoffs = {id: handoff for id, handoff in self.handoffs.items() if not handoff.is_open}
        self.stuck.clear()
        self.board_changes += 1
        for handoff in handoffs:
            self.put_handoff(handoff)

    def put_delivery(self, delivery: Delivery) -> None:
        self.deliveries[delivery.id] = delivery
        _keep_latest(self.deliveries, FEED_RECORDS)
        if delivery.shown or delivery.answered:
            self.unread.pop(delivery.id, None)

    def clear_feed(self) -> None:
        self.feed.clear()
        self._rates.clear()

    def rate(self, kind: str, seconds: int) -> list[int]:
        """Records of one kind in each of the last whole seconds, oldest first."""
        end = self.now // 1000
        return [self._rates[second][kind] if second in self._rates else 0 for second in range(end - seconds, end)]

    def pause_of(self, scope: str) -> Pause | None:
        return next((pause for pause in self.pauses if pause.scope == scope), None)

    def _apply_decision(self, record: Record, key: str) -> None:
        if record.kind == "handoff":
            if handoff := _changed(self.handoffs.get(key), record.data, Handoff):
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

    def _apply_report(self, record: Record) -> None:
        report, member = _read(record.data, Report), member_of(record.sender)
        if report is not None and member_of(report.agent) == member:
            self.reports.pop((member, report.id), None)
            self.reports[member, report.id] = report
            _keep_latest(self.reports, _REPORTS)


def is_news(record: Record) -> bool:
    """The ledger's bookkeeping has no text, and an agent's everyday changes of state are for the roster alone."""
    if record.event is not None:
        return bool(record.text)
    return record.kind != "presence" or record.text.endswith(_NOTABLE_STATES)


def _trimmed(record: Record) -> Record:
    if record.data is None and len(record.text) <= _TEXT_CHARACTERS:
        return record
    return replace(record, text=shorten(record.text, _TEXT_CHARACTERS), data=None)


def _keep_latest(entries: dict[Any, Any], most: int) -> None:
    if len(entries) > most:
        del entries[next(iter(entries))]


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
