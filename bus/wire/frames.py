"""The frame: one signature over a list of items, all for one destination.

On the wire it is `["<signature>",<body>]`. That is JSON, so a frame can be embedded whole in another,
and the signed bytes are always at the same offset.
"""

import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw

from squadbus.base.errors import Refused
from squadbus.bus.wire import subjects
from squadbus.bus.wire.limits import (
    MAX_FRAME_BYTES,
    MAX_FRAME_ITEMS,
    MAX_INTEGER,
    MAX_ITEM_BYTES,
    check_embeddable,
    check_nesting,
    too_large,
)
from squadbus.identity.certificates import Credential, Signer, verify_chain
from squadbus.identity.keys import SecretKey, fingerprint, from_text, is_signed, random_token, to_text
from squadbus.identity.roots import squad_id

VERSION = 1
DOMAIN = b"squadbus frame 1\n"
_BODY_START = len('["') + 86 + len('",')
_ENVELOPE_BYTES = 4096  # more than a frame's own fields ever take

Body = TypeVar("Body")
Count = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
Label = Annotated[str, Meta(min_length=1, max_length=200)]
Line = Annotated[str, Meta(max_length=2000)]


class Model(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of everything on the wire."""


class Attachment(Model, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=255)]
    size: Count
    sha256: Label  # of the file's own bytes
    location: Label
    key: Label
    media_type: Label = "application/octet-stream"


class Item(Model, Generic[Body], frozen=True):
    n: Count  # rises within the frame's session; the two give the item its id
    body: Body
    cause: Label | None = None  # the id of the mail, handoff or note that led to this
    trace: Label | None = None  # a W3C traceparent
    attachments: Annotated[tuple[Attachment, ...], Meta(max_length=100)] = ()
    ext: dict[str, Any] | None = None  # the only place for fields that a reader may not know

    def __post_init__(self) -> None:
        if self.ext is not None:
            check_nesting(self.ext)


class Frame(Model, Generic[Body], frozen=True):
    v: int
    squad: Label
    to_squad: Label
    sender: Label
    chain: Annotated[str, Meta(max_length=1000)]
    to: Label
    time: Count  # milliseconds since 1970, by the sender's clock
    session: Annotated[str, Meta(pattern=r"\A[a-z0-9]{1,32}\Z")]
    items: Annotated[list[Item[Body]], Meta(max_length=MAX_FRAME_ITEMS)]
    on_behalf_of: Label | None = None


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@lru_cache(maxsize=16_384)
def session_tag(key_id: str, session: str) -> str:
    """The first half of an item's id. It depends on the key, so nobody can use up another's ids."""
    return fingerprint(f"{key_id}.{session}", 13)


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Refused("invalid", f"This cannot be sent as JSON: {error}") from None


def encode_item(item: Item[Body], reader: "msgspec.json.Decoder[Item[Body]]") -> bytes:
    """Reads the item back as its recipient will: one bad item would cost the whole frame."""
    encoded = encode(item)
    if len(encoded) > MAX_ITEM_BYTES:
        raise too_large(len(encoded))
    try:
        reader.decode(encoded)
    except (ValueError, RecursionError) as error:
        raise Refused("invalid", str(error).replace("$.body.", "")) from None
    return encoded


def frame_capacity(items: list[bytes]) -> int:
    """How many of these encoded items, from the first, fit in one frame."""
    size = _ENVELOPE_BYTES
    for count, item in enumerate(items):
        size += len(item) + 1
        if count and (size > MAX_FRAME_BYTES or count == MAX_FRAME_ITEMS):
            return count
    return len(items)


def sign_body(key: SecretKey, body: bytes) -> bytes:
    return b'["%s",%s]' % (to_text(key.sign(DOMAIN, _digest(body))).encode(), body)


def _digest(body: bytes) -> bytes:
    """Ed25519 would hash the body twice with SHA-512. Processors do SHA-256 several times as fast."""
    return hashlib.sha256(body).hexdigest().encode()


class Author:
    """One session of one key: it numbers items and signs frames."""

    def __init__(self, credential: Credential, session: str | None = None, on_behalf_of: str | None = None) -> None:
        self.signer = credential.signer
        self.session = session or random_token()
        self.tag = session_tag(self.signer.key_ids[-1], self.session)
        self.next_number = itertools.count(1).__next__
        self._credential = credential
        self._on_behalf_of = on_behalf_of

    def for_request(self, request: object) -> "Author":
        """A session that the same request always gives, so that readers take a second sending for a duplicate."""
        return Author(self._credential, fingerprint(encode(request).decode(), 26), self._on_behalf_of)

    def seal(self, subject: str, items: list[bytes], to_squad: str | None = None) -> bytes:
        signer = self.signer
        frame: Frame[Any] = Frame(
            VERSION,
            signer.squad,
            to_squad or subjects.destination(subject) or signer.squad,
            signer.address,
            self._credential.chain,
            subject,
            now_ms(),
            self.session,
            [Raw(item) for item in items],  # type: ignore[misc]
            self._on_behalf_of,
        )
        return sign_body(self._credential.key, msgspec.json.encode(frame))

    def seal_all(self, subject: str, items: list[bytes], to_squad: str | None = None) -> Iterator[bytes]:
        while items:
            count = frame_capacity(items)
            yield self.seal(subject, items[:count], to_squad)
            items = items[count:]

    def seal_one(self, subject: str, body: object) -> bytes:
        return self.seal(subject, [encode(Item(self.next_number(), body))])


class Trust:
    """Whose frames this reader believes, and how many it has refused for which reason."""

    def __init__(self, root: str) -> None:
        self.squad = squad_id(root)
        self.roots = {self.squad: root}
        self.revoked: dict[str, int] = {}  # a member's id, or `member id/key id` -> when, by the hub's clock
        self.linked: dict[str, str] = {}  # a linked squad's id -> the name that we know it by
        self.refused: Counter[str] = Counter()

    def link(self, name: str, root: str) -> None:
        if (squad := squad_id(root)) != self.squad:
            self.roots[squad], self.linked[squad] = root, name

    def open(
        self, wire: bytes, subject: str, decoder: "msgspec.json.Decoder[Frame[Body]]", vouched: bool = False
    ) -> tuple[Frame[Body], Signer]:
        """Raises Refused unless this frame was signed for `subject` by the member that sent it there.

        A linked squad's signer comes back with `@squad` on its address, member and id, so none can pass for ours.
        """
        if len(wire) > MAX_FRAME_BYTES and not (subject.endswith(".hub") or subject.startswith("wire.")):
            raise Refused("oversized", f"A frame may be at most {MAX_FRAME_BYTES:,} bytes.")
        body = wire[_BODY_START:-1]
        try:
            if wire[:2] + wire[_BODY_START - 2 : _BODY_START] + wire[-1:] != b'["",]' or b"\n" in body:
                raise ValueError('expected ["<signature>",<body>] on one line')
            signature = from_text(wire[2 : _BODY_START - 2])
            frame = decoder.decode(body)
            if not subject.endswith(".hub"):
                check_embeddable(body)
        except (ValueError, RecursionError, Refused) as error:
            raise Refused("malformed", f"The frame is malformed: {error}") from None
        if frame.v != VERSION:
            raise Refused("unknown_version", f"The frame has version {frame.v}, and this reader knows {VERSION}.")
        if frame.squad not in self.roots:
            raise Refused("forged", "The frame comes from a squad that this one does not know.")
        signer = verify_chain(frame.chain, self.roots[frame.squad])
        if signer.role == "device" or signer.address != frame.sender:
            raise Refused("forged", "The frame's certificate does not name its sender.")
        # Base64 can spell one signature several ways, and only one of them may be embedded in the ledger.
        spelled_once = to_text(signature).encode() == wire[2 : _BODY_START - 2]
        # A redacted frame has lost its signature. `vouched` says that it came inside one that our hub signed.
        if not vouched and not (spelled_once and is_signed(signer.key, DOMAIN, _digest(body), signature)):
            raise Refused("forged", "The frame's signature does not match its content.")
        if frame.to.rpartition(".")[2] == signer.member_id:
            if frame.squad != self.squad:
                if self._has_crossed(frame, signer, subject):
                    return frame, _from_afar(signer, self.linked[frame.squad])
            elif frame.to == subject and frame.to_squad == (subjects.destination(subject) or self.squad):
                return frame, signer
        raise Refused("misaddressed", "The frame was signed for another destination, or sent by another member.")

    def revoked_at(self, signer: Signer) -> int | None:
        if not self.revoked:
            return signer.retired_at
        ids = signer.member_id, *(f"{signer.member_id}/{key_id}" for key_id in signer.key_ids)
        return min((at for at in (signer.retired_at, *map(self.revoked.get, ids)) if at is not None), default=None)

    def _has_crossed(self, frame: Frame[Any], signer: Signer, subject: str) -> bool:
        """Only these kinds of frame cross a link: never a ledger record, a directory entry, a note or a heartbeat."""
        kind = subject.partition(".")[0]
        if subject != subjects.arrival(frame.to, frame.squad):
            return False
        if kind == "channel":  # one post serves its own squad and every squad that the channel is shared with
            return frame.to_squad == frame.squad and subjects.destination(frame.to) is None
        for_us = frame.to_squad == subjects.destination(frame.to) == self.squad
        return for_us and kind in (("mail", "reply", "wire") if signer.role == "hub" else ("mail", "call"))


@lru_cache(maxsize=16_384)
def _from_afar(signer: Signer, name: str) -> Signer:
    return replace(
        signer,
        squad_name=name,
        member=f"{signer.member}@{name}",
        member_id=f"{signer.member_id}@{signer.squad}",
        address=f"{signer.address}@{name}",
        retired_at=None,  # its own hub lets out only what it stored in time, however late that gets here
    )
