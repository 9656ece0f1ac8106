"""What a row of the view can stand for."""

from typing import NamedTuple

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.presence.model import Presence
from squadbus.tui.picture import Report


class Group(NamedTuple):
    """A heading: a member, a vendor or a batch."""

    kind: str
    name: str
    counts: dict[str, int]  # of its rows, by state

    @property
    def scope(self) -> str:
        return f"{self.kind}:{self.name}"


class Fact(NamedTuple):
    """A line about the hub."""

    label: str
    value: str
    tone: str = "plain"


class Rate(NamedTuple):
    label: str
    kind: str


Thing = Presence | Handoff | Record | Pause | Report | Approval | Reservation | Group | Fact | Rate


def key_of(thing: Thing) -> object:
    """What stays the same while a thing changes, so that the cursor stays on it."""
    match thing:
        case Handoff() | Report() | Approval() | Reservation():
            return thing.id
        case Record():
            return thing.position, thing.id
        case Presence():
            return thing.name
        case Group():
            return thing.scope
        case Pause():
            return thing.scope, thing.by
        case Fact() | Rate():
            return thing.label


def is_mail(thing: object) -> bool:
    return isinstance(thing, Record) and thing.kind == "mail"


def history_filter(thing: Thing) -> tuple[str, str] | None:
    """The field of `Search`, and its value, that finds the records which belong with a thing."""
    match thing:
        case Handoff() | Approval() | Reservation():
            return "about", thing.id
        case Presence():
            return "agent", thing.name
        case Report():
            return "about", thing.agent
        case Record(kind="mail"):
            return "thread", thing.thread or thing.id
        case Record(about=(first, *_)):
            return "about", first
    return None
