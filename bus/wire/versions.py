"""What a client and a hub of different versions can still say to each other: that one of them must be upgraded."""

from typing import Literal

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Model

PROTOCOL = 2  # rises when a client and a hub, or two hubs, of different versions could misunderstand each other


class KnownMember(Model, frozen=True):
    name: str
    id: str


class KnownLink(Model, frozen=True):
    name: str
    root: str
    ended: bool = False


class UpgradePause(Model, frozen=True):
    scope: Literal["squad"]
    by: str
    at: int
    reason: str


class Preamble(Model, frozen=True):
    """The body of the squad's directory entry. Its shape never changes; the squad itself is in the item's `ext`.

    A running client of protocol 1 does not look at `protocol`, and ignores an entry with a field that it does not
    know. It takes this for the whole squad, and so it stops at the pause, shows the reason, and still checks senders.
    """

    name: str
    term: int
    protocol: int
    pauses: tuple[UpgradePause]
    members: dict[str, KnownMember]
    revoked: dict[str, int]
    links: dict[str, KnownLink] = {}
    restored: int = 0


class _Body(msgspec.Struct):
    protocol: int


class _Item(msgspec.Struct):
    body: _Body


class _Envelope(msgspec.Struct):
    items: tuple[_Item]


def protocol_of(wire: bytes) -> int | None:
    """Of a directory entry or a linked hub's hello, by the one path into them that every version keeps."""
    try:
        return msgspec.json.decode(wire, type=tuple[str, _Envelope])[1].items[0].body.protocol
    except (ValueError, RecursionError):
        return None


def mismatch(hub: int, client: int) -> Refused:
    code, where = (
        ("client_too_old", "here, and restart this program") if hub > client else ("client_too_new", "on the hub")
    )
    return Refused(code, f"The hub speaks protocol {hub}, and this client {client}. Upgrade squadbus {where}.")
