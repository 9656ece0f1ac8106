"""What may leave over a link, and what may enter. No I/O.

A subject from abroad is never used as given: it must equal one that is built here from what we share.
"""

import re
from functools import cached_property

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.nats.streams import Stored
from squadbus.bus.rpc.calls import CALL_FRAME, REPLY_FRAME, Call, Reply
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Attachment, Body, Frame, Trust
from squadbus.bus.wire.links import BATCH, Listing
from squadbus.bus.wire.mail import MAIL_FRAME, Mail
from squadbus.control.linking import Link
from squadbus.hub.links.packets import Lane
from squadbus.identity.certificates import Signer
from squadbus.identity.names import HUB

_REPLY = re.compile(r"reply\.([a-z2-7]{10})\.[a-z0-9]{1,32}\.@[a-z2-7]+")


class _Cited(msgspec.Struct):
    attachment: Attachment | None = None


class _WithFiles(msgspec.Struct):
    """The parts of a grant or a handoff that name files."""

    attachments: tuple[Attachment, ...] = ()
    result_attachments: tuple[Attachment, ...] = ()
    proof: tuple[_Cited, ...] = ()


def files_in_replies(wire: bytes) -> list[Attachment]:
    """Of a frame that our own controller has just signed."""
    files: list[Attachment] = []
    for item in msgspec.json.decode(wire, type=tuple[str, Frame[Reply]])[1].items if b'"location"' in wire else ():
        if result := msgspec.json.decode(item.body.result, type=_WithFiles | None):
            cited = (one.attachment for one in result.proof if one.attachment)
            files += *result.attachments, *result.result_attachments, *cited
    return files


class LinkPolicy:
    """For one state of one link."""

    def __init__(self, link: Link, listing: Listing, member_ids: frozenset[str], trust: Trust) -> None:
        self.link, self.listing, self.member_ids, self.trust = link, listing, member_ids, trust
        self.squad = link.entry.squad

    def concerns(self, lane: Lane, stored: Stored) -> bool:
        """False for what was stored before the link was made, or before its channel was shared."""
        if lane == "mail":
            return stored.time >= self.link.since
        _, channel, sender_id = stored.subject.split(".")
        since = self.link.shares.get(f"#{channel}")
        # Only our members' posts: what came from one linked squad is not passed on to another.
        return since is not None and sender_id in self.member_ids and stored.time >= since

    def lets_out(self, lane: Lane, signer: Signer) -> bool:
        return lane == "channel" or signer.address == HUB or signer.address in self.link.shares

    def call_out(self, subject: str, wire: bytes) -> tuple[Frame[Call], Signer]:
        frame, signer = self._open(wire, subject, CALL_FRAME)
        if signer.address not in self.link.shares:
            raise Refused("not_shared", "The caller is not shared.")
        return frame, signer

    def mail_in(self, lane: Lane, signed_for: str, wire: bytes) -> str:
        """The subject to store it on."""
        subject = subjects.arrival(signed_for, self.squad)
        if self._lanes_in.get(subject) != lane:
            raise Refused("not_shared", "Its destination is not shared.")
        frame, _ = self._open(wire, subject, MAIL_FRAME)
        if not all(self._speaks_for_its_own(item.body) for item in frame.items):
            raise Refused("forged", "A notice names somebody of another squad as its cause.")
        return subject

    def relay_in(self, signed_for: str, wire: bytes) -> tuple[str, Signer, str]:
        """The subject to publish it on, its signer and its session."""
        subject = subjects.arrival(signed_for, self.squad)
        if subject in (subjects.call("control", role, f"@{self.squad}") for role in ("person", "agent")):
            call, signer = self._open(wire, subject, CALL_FRAME)
            return subject, signer, call.session
        if (parts := _REPLY.fullmatch(subject)) and parts[1] in self.listing.members.values():
            reply, signer = self._open(wire, subject, REPLY_FRAME)
            return subject, signer, reply.session
        raise Refused("not_shared", "Only calls to the controller, and replies to those we share, may enter.")

    def takes_chunk(self, subject: str) -> bool:
        return bool(self.listing.shares) and subject.rpartition(".")[2] not in self.member_ids

    @cached_property
    def _lanes_in(self) -> dict[str, Lane]:
        lanes: dict[str, Lane] = {}
        for share in self.listing.shares:
            member, _, agent = share.partition("/")
            if share.startswith("#"):
                lanes[subjects.channel(share[1:], f"@{self.squad}")] = "channel"
            elif not share.startswith(BATCH):
                lanes[subjects.mail(self.listing.members[member], agent or None, f"@{self.squad}")] = "mail"
        return lanes

    def _speaks_for_its_own(self, mail: Mail) -> bool:
        return mail.notice is None or mail.notice.by.partition("@")[2] == self.link.name

    def _open(
        self, wire: bytes, subject: str, decoder: "msgspec.json.Decoder[Frame[Body]]"
    ) -> tuple[Frame[Body], Signer]:
        frame, signer = self.trust.open(wire, subject, decoder)
        if self.trust.revoked_at(signer) is not None:
            raise Refused("revoked", "Its signer is revoked.")
        return frame, signer
