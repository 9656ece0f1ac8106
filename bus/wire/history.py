"""Questions that the hub's history service answers. A member sees only what it may read."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta

from squadbus.bus.rpc.calls import Action, Result
from squadbus.bus.wire.frames import Attachment, Count, Label, Line, Model

CATCHING_UP = "history_catching_up"  # a refusal that passes: ask again
SHORTEST_SECRET = 8  # anything shorter would also match ordinary words


class HistoryAction(Action[Result], frozen=True):
    service: ClassVar[str] = "history"


class Record(Model, frozen=True):
    """One thing that happened."""

    position: Count  # rises through the history; pass it as `after` to carry on
    id: str
    time: Count  # when the hub stored it, in milliseconds
    kind: str  # "mail", "notice", "presence", a table of the ledger ("handoff", "pause"), or a note's own kind
    sender: str
    event: str | None = None  # for the ledger's records, what happened: "offered", "claimed", "paused"
    to: str | None = None  # an address, or "#channel"
    text: str = ""
    data: Any = None
    thread: str | None = None
    reply_to: str | None = None
    about: tuple[str, ...] = ()  # a note's keys; for the ledger the row's key, after the scope if it is a pause
    cause: str | None = None
    on_behalf_of: str | None = None
    attachments: tuple[Attachment, ...] = ()
    redacted: bool = False  # its frame held a secret, so the hub vouches for it in place of the sender's signature
    asking: bool = False  # mail whose sender waits for a reply


class Page(Model, frozen=True):
    records: list[Record]  # oldest first
    position: Count  # where to carry on from
    more: bool = False  # others match: later ones if `after` was given, and otherwise earlier ones


class Search(HistoryAction[Page], frozen=True, tag="search"):
    """Find records. Without `after`, the latest that match. With a wait, the answer waits for a match."""

    after: Count | None = None
    before: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    since: Count | None = None
    until: Count | None = None
    id: Label | None = None
    kind: Label | None = None  # also "ledger" or "note", for all of those. Notices are found only by kind or id
    agent: Label | None = None  # as sender or recipient; a member's name takes in its agents
    sender: Label | None = None  # exactly this address
    to: Label | None = None  # likewise
    channel: Label | None = None
    thread: Label | None = None
    about: Label | None = None  # also a commit given as evidence, or `batch:NAME` for the offers in a batch
    text: Line | None = None
    event: Label | None = None
    skip_kinds: Annotated[tuple[Label, ...], Meta(max_length=100)] = ()
    skip_events: Annotated[tuple[Label, ...], Meta(max_length=100)] = ()


class Delivery(Model, frozen=True, omit_defaults=False):
    id: str
    to: str
    stored: Count  # each is a time in milliseconds, or None if it has not happened
    shown: Count | None = None
    answered: Count | None = None
    shown_unknown: bool = False  # it went to a linked squad, and that squad does not say now


class Track(HistoryAction[list[Delivery]], frozen=True, tag="track"):
    """Look up whether messages were stored, shown and answered. Those that you may not read are left out."""

    ids: Annotated[tuple[Label, ...], Meta(min_length=1, max_length=500)]


class IndexHealth(Model, frozen=True, omit_defaults=False):
    records: Count
    frames_behind: Count
    index_bytes: Count
    refused_frames: dict[str, int]  # by reason
    redacting: str | None = None  # how a redaction or a deletion is getting on
    kinds: tuple[str, ...] = ()  # of the records so far
    losses: tuple[str, ...] = ()  # what the latest check of the streams found missing, until it is repaired


class GetIndexHealth(HistoryAction[IndexHealth], frozen=True, tag="index_health"):
    """How the history service is doing. It answers without catching up."""


class Redacted(Model, frozen=True, omit_defaults=False):
    frames: Count  # that were erased
    ledger_records: Count  # among those
    reissued: Count  # unread messages that were sent again, masked


class Redact(HistoryAction[Redacted], frozen=True, tag="redact"):
    """Erase a secret wherever it is stored, or all that one message or note says. For operators, in person."""

    secret: Annotated[str, Meta(min_length=SHORTEST_SECRET, max_length=100_000)] | None = None
    id: Label | None = None
    dry_run: bool = False


class Deleted(Model, frozen=True, omit_defaults=False):
    frames: Count
    bytes: Count


class DeleteStored(HistoryAction[Deleted], frozen=True, tag="delete_stored"):
    """Delete the mail, notes and files that an agent, a member or a linked squad has stored. For operators."""

    name: Label  # `bob/coder`; `bob`, with all of bob's agents; or `@squad`
    since: Count = 0
    dry_run: bool = False
