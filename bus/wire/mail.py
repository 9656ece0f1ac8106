"""What mail is, and the records that say how far an agent has read it."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from squadbus.bus.wire.frames import Count, Frame, Item, Label, Model
from squadbus.bus.wire.limits import check_nesting
from squadbus.identity.certificates import Signer
from squadbus.identity.names import NAME_PATTERN

INBOX = "inbox"  # the lane of direct mail; a channel's lane is "#name"
ALERT = "squadbus.alert/1"  # the schema of mail that tells a person that they are needed
NOTICE_SESSION = "ledger"  # the ledger numbers notices, so a repeat is known as one

Name = Annotated[str, Meta(pattern=rf"\A{NAME_PATTERN}\Z")]
Lane = Annotated[str, Meta(pattern=rf"\A(?:{INBOX}|#{NAME_PATTERN})\Z")]
Position = tuple[Count, Count]  # a frame's sequence in its stream, and an item's index in the frame
Landmark = tuple[Count, Count]  # a frame's sequence, and when it was stored, in microseconds
START: Position = (0, 0)


class Notice(Model, frozen=True):
    """The hub's word that something happened to an agent's work. The text may quote peers."""

    event: str
    about: str  # a handoff's id, or a pause's scope
    by: str
    restored: int = 0  # ledger records are numbered anew after a restore, so each restore starts a series of notices


class Mail(Model, frozen=True):
    text: str
    data: Any = None
    thread: Label | None = None
    reply_to: Label | None = None
    asking: bool = False  # the sender is waiting for a reply
    notice: Notice | None = None

    def __post_init__(self) -> None:
        if self.data is not None:
            check_nesting(self.data)


class Cursor(Model, frozen=True, tag="cursor", tag_field="kind"):
    """Everything before these positions has been shown."""

    positions: dict[Lane, Position] = {}
    marks: dict[Lane, dict[str, Count]] = {}  # the last item number of recent senders' sessions
    handed: tuple[Position, Position] = (START, START)  # the furthest handed over: direct mail, then channels
    folded: Count = 0  # the last of this agent's other records that the cursor takes in
    rescan: Count = 0  # `Taken` records after this sequence still matter
    reading: bool = False  # a later reader that finds this set knows that there was a crash
    landmarks: dict[Lane, Landmark] = {}  # the last frame read, by which a stream that began again is known


class Taken(Model, frozen=True, tag="taken", tag_field="kind"):
    """Messages shown out of turn, such as the reply that `ask` returned."""

    positions: dict[Lane, list[Position]]


class Joined(Model, frozen=True, tag="joined", tag_field="kind"):
    channel: Name
    after: Count | None = None  # None leaves the channel
    stored: Count = 0  # when the frame at `after` was, in microseconds


Seen = Cursor | Taken | Joined

MAIL_FRAME = msgspec.json.Decoder(Frame[Mail])
MAIL_ITEM = msgspec.json.Decoder(Item[Mail])
SEEN_FRAME = msgspec.json.Decoder(Frame[Seen])


class Letter(msgspec.Struct, eq=False):
    """One verified message, where it was found."""

    id: str
    item: Item[Mail]
    signer: Signer
    on_behalf_of: str | None
    time: int
    lane: str
    position: Position
    tag: str
    size: int = 0  # its share of its frame's bytes
    handed: bool = False
    shown: bool = False
    possible_repeat: bool = False
    reissued_for: tuple[str, ...] | None = None  # its frame was redacted before these readers were shown it
