"""What two linked hubs say to each other. Each packet is a frame signed by its hub; members' frames travel inside."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw

from squadbus.bus.wire.frames import Count, Frame, Label, Model
from squadbus.bus.wire.limits import MAX_FRAME_ITEMS
from squadbus.bus.wire.links import MAX_SHARES, Listing
from squadbus.presence.model import PresenceState, Short

Lane = Literal["mail", "channel", "work"]  # "work" carries only the files of calls and replies
STORED_LANES: tuple[Lane, ...] = ("mail", "channel")
LANES: tuple[Lane, ...] = (*STORED_LANES, "work")
Shown = dict[Label, Count | None]  # when each message was shown, or None for not yet. Of others, nothing is said
_MOST_INQUIRED = 500


class Packet(Model, frozen=True, tag_field="packet"):
    pass


class RemotePresence(Model, frozen=True):
    """The part of an agent's presence that crosses. Its host, repository and activity stay at home."""

    state: PresenceState
    capabilities: Annotated[tuple[Label, ...], Meta(max_length=100)] = ()
    vendor: Short | None = None
    model: Short | None = None
    wakeable: bool | None = None


class View(Model, frozen=True):
    listing: Listing
    roster: Annotated[dict[Label, RemotePresence], Meta(max_length=MAX_SHARES)]


class Hello(Packet, frozen=True, tag="hello"):
    """Sent every second. The view comes with it until the other side says that it has that one."""

    protocol: int
    mine: Label
    yours: Label | None
    view: View | None = None


class Carried(Model, frozen=True):
    sequence: Count  # where and when its own hub stored it
    time: Count
    to: Label
    frame: Raw


class Chunk(Model, frozen=True):
    subject: Annotated[str, Meta(pattern=r"\Afile\.[a-z0-9]{1,32}\.[0-9]{1,9}\.[a-z2-7]{10}\Z")]
    data: bytes


class Parcel(Packet, frozen=True, tag="parcel"):
    """Sent until it is acknowledged. A lane has one under way at a time."""

    lane: Lane
    number: Count
    frames: Annotated[list[Carried], Meta(max_length=MAX_FRAME_ITEMS)] = []
    chunk: Chunk | None = None  # of a file that is attached to what follows


class ParcelAck(Packet, frozen=True, tag="stowed"):
    """The parcel is on the other hub's disk, but for the frames that it refused."""

    lane: Lane
    session: Label
    number: Count
    refused: tuple[Count, ...] = ()


class Relay(Packet, frozen=True, tag="relay"):
    """A call or a reply. It is not stored: a caller calls again."""

    to: Label
    frame: Raw


class Left(Packet, frozen=True, tag="left"):
    """A caller's process has ended, so no work may be granted to it."""

    member_id: Label
    session: Label


class Inquiry(Packet, frozen=True, tag="inquiry"):
    """Were these messages of ours shown?"""

    number: Count
    ids: Annotated[tuple[Label, ...], Meta(max_length=_MOST_INQUIRED)]


class InquiryAnswer(Packet, frozen=True, tag="findings"):
    session: Label
    number: Count
    shown: Annotated[Shown, Meta(max_length=_MOST_INQUIRED)]


class Goodbye(Packet, frozen=True, tag="goodbye"):
    """The link was removed."""


AnyPacket = Hello | Parcel | ParcelAck | Relay | Left | Inquiry | InquiryAnswer | Goodbye
PACKET_FRAME = msgspec.json.Decoder(Frame[AnyPacket])
