"""What a row of either view can stand for."""

from typing import NamedTuple

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.presence.model import Presence


class Group(NamedTuple):
    """A heading: a member, a vendor or a batch."""

    kind: str
    name: str
    counts: dict[str, int]  # of its rows, by state

    @property
    def scope(self) -> str:
        return f"{self.kind}:{self.name}"


class Gauge(NamedTuple):
    """A line about the hub."""

    label: str
    value: str
    tone: str = "plain"


class Rate(NamedTuple):
    label: str
    kind: str


Item = Presence | Handoff | Record | Pause | Approval | Reservation | Group | Gauge | Rate


def key_of(item: Item) -> object:
    """What stays the same while an item changes."""
    match item:
        case Handoff() | Approval() | Reservation():
            return item.id
        case Record():
            return item.sender, item.to, item.id
        case Presence():
            return item.name
        case Group():
            return item.scope
        case Pause():
            return item.scope, item.by
        case Gauge() | Rate():
            return item.label


def is_mail(item: object) -> bool:
    return isinstance(item, Record) and item.kind == "mail"


def is_on_the_hub(record: Record) -> bool:
    """An alert that stays on this device looks like mail, but has no place in history, and nobody to answer."""
    return record.position > 0


def history_filter(item: Item) -> tuple[str, str] | None:
    """The field of `Search`, and its value, that finds the records which belong with an item."""
    match item:
        case Handoff() | Approval() | Reservation():
            return "about", item.id
        case Presence():
            return "agent", item.name
        case Record(kind="mail"):
            return "thread", item.thread or item.id
        case Record(about=(first, *_)):
            return "about", first
    return None
