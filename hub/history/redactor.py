"""Carries out one redaction: find and mask, send unread mail again, store stand-ins, erase, and drop the indexes."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.bus.directory import Directory
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.redaction import Found, Reissue, StandIn, read_stream, reissue_in, stand_in_subject, unsigned
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Trust, encode, session_tag
from squadbus.bus.wire.history import Redact, Redacted
from squadbus.bus.wire.mail import MAIL_FRAME, Mail
from squadbus.bus.wire.notes import Note
from squadbus.control.audit.verifier import decoder_for
from squadbus.hub.alerts import Announcer
from squadbus.hub.extents import extents
from squadbus.hub.history.deliveries import yet_to_be_shown
from squadbus.hub.history.erasure import erase_originals, make_forget
from squadbus.hub.history.index import Index
from squadbus.hub.history.intake import lane_of, place_of
from squadbus.hub.history.masking import Secret, mask_frame, mask_item
from squadbus.identity.names import HUB

_ROUNDS = 5
_SETTLE_SECONDS = 1.0  # readers and links record how far they have got within this time
_CONTROLLER_SECONDS = 300


class _Hit(NamedTuple):
    found: Found
    masked: bytes  # the frame to stand in for it
    mail: tuple[str, bytes] | None = None  # the subject and masked frame of the mail that it is, or carries
    carried_for: dict[int, tuple[str, ...]] | None = None  # if it carries it: each item's readers


class Redactor:
    def __init__(
        self,
        connection: Connection,
        announcer: Announcer,
        trust: Trust,
        directory: Directory,
        index: Index,
        catch_up: Callable[[], Awaitable[None]],
        progress: Callable[[str], None],
    ) -> None:
        self.has_erased = False
        self._connection, self._announcer, self._trust = connection, announcer, trust
        self._directory, self._index, self._catch_up, self._progress = directory, index, catch_up, progress

    async def run(self, action: Redact, by: str) -> Redacted:
        """If it `has_erased`, the caller must then end its term: the next one drops the index."""
        if (action.secret is None) == (action.id is None):
            raise Refused("invalid", "Give a secret, or the id of one message or note.")
        secret = None if action.secret is None else Secret(action.secret)
        scanned: dict[str, int] = {}
        frames = records = reissued = 0
        # While one round works, the controller may quote the secret again in a receipt or a notice.
        for _ in range(_ROUNDS):
            if not (hits := await self._scan(secret, action.id or "", scanned)):
                break
            in_ledger = sum(hit.found.stream == subjects.LEDGER for hit in hits)
            frames, records = frames + len(hits), records + in_ledger
            if action.dry_run:
                return Redacted(frames, records, 0)
            await self._wait_for_readers(hits)
            if frames == len(hits):
                await self._leave_note(by, hits)
            reissued += await self._erase(hits)
        if not frames:
            what = "holds that text" if secret else f"is called {action.id}, or it has been redacted already"
            hint = "" if secret else " For a handoff, give the secret itself: the ledger quotes it in several places."
            raise Refused("nothing_to_redact", f"Nothing {'stored' if secret else 'in mail or notes'} {what}.{hint}")
        return Redacted(frames, records, reissued)

    async def _scan(self, secret: Secret | None, id: str, scanned: dict[str, int]) -> list[_Hit]:
        stored, hits = await extents(self._connection), []
        left = sum(extent.last - scanned.get(stream, 0) for stream, extent in stored.items())
        for stream, extent in stored.items():
            if secret is None and stream == subjects.LEDGER:
                continue
            async for found in read_stream(self._connection, self._trust, stream, scanned.get(stream, 0), extent.last):
                self._progress(f"Searching: {(left := left - 1):,} frames to go")
                if hit := self._examine(found, secret, id):
                    hits.append(hit)
            scanned[stream] = extent.last
        return hits

    def _examine(self, found: Found, secret: Secret | None, id: str) -> _Hit | None:
        stored, (tag, _, n) = found.stored, id.rpartition("-")
        if not (secret.may_be_in(stored.data) if secret else _may_have_item(stored.data, n)):
            return None
        subject, wire, is_mail = stored.subject, stored.data, decoder_for(stored.subject) is MAIL_FRAME
        try:
            frame, signer = self._trust.open(wire, subject, decoder_for(subject), stored.vouched)
            carried = reissue_in(frame, signer, self._trust) if is_mail else None
            if carried:
                subject, wire = carried[0].subject, carried[1]
                frame, signer = self._trust.open(wire, subject, MAIL_FRAME, vouched=True)
        except Refused:
            return _Hit(found, b"null") if secret and secret.is_in(wire) else None
        if secret:
            masked = mask_frame(wire, secret, is_record=found.stream == subjects.LEDGER)
        elif session_tag(signer.key_ids[-1], frame.session) == tag and n.isdecimal() and not subject.startswith("seen"):
            masked = mask_item(wire, int(n))
        else:
            masked = None
        if masked is None:
            return None
        try:
            self._trust.open(masked, subject, decoder_for(subject), vouched=True)
        except Refused:
            raise Refused("not_free_text", f"Masking that would break {found.stream} {stored.sequence}.") from None
        if not carried:
            return _Hit(found, masked, (subject, masked) if is_mail else None)
        carrier = msgspec.json.decode(stored.data)[1]
        carrier["items"][0]["body"]["text"] = masked.decode()
        return _Hit(found, unsigned(encode(carrier), stored.data), (subject, masked), dict(carried[0].unread))

    async def _wait_for_readers(self, hits: list[_Hit]) -> None:
        """A linked squad believes only a sender's own signature, so mail that has yet to cross cannot be sent again."""
        await asyncio.sleep(_SETTLE_SECONDS)
        await self._catch_up()
        for link in (link for link in self._directory.squad.links.values() if not link.ended):
            for stream, lane in ((subjects.LINKS, "mail"), (subjects.CHANNELS, "channel")):
                subject = subjects.link_cursor(self._index.progress.link_ids[link.name], lane)
                cursor = await streams.last(self._connection, subjects.LINK_CURSORS, subject)
                for found, _, mail, _ in hits:
                    stored = found.stored
                    crosses = subjects.destination(stored.subject) == link.squad or lane_of(stored.subject) in link.ours
                    waits = found.stream == stream and stored.sequence > int(cursor.data if cursor else 0)
                    is_ours = "@" not in stored.subject and not found.redacted
                    if mail and crosses and waits and is_ours and len(msgspec.json.decode(mail[1])[1]["items"]) > 1:
                        message = f"Erasing it would lose other mail that has yet to cross to {link.name}."
                        raise Refused("link_behind", f"{message} Redact once that link is up, or end the link.")

    async def _erase(self, hits: list[_Hit]) -> int:
        self._progress(f"Erasing {len(hits):,} frames")
        reissued, self.has_erased = 0, True
        for found, masked, mail, carried_for in hits:
            if mail and found.stream != subjects.LINKS:
                reissued += await self._reissue(found, *mail, carried_for)
            stream, stored = found.stream, found.stored
            stand_in = StandIn(stream, stored.sequence, stored.subject, found.microseconds, Raw(masked))
            await self._announcer.store(stand_in_subject(stream, stored.sequence), stand_in)
        await erase_originals(self._connection, self._trust, "history")
        if any(hit.found.stream == subjects.LEDGER for hit in hits):
            self._progress("The controller is rebuilding its state from the ledger")
            term = (await self._directory.refresh()).term
            await make_forget(self._announcer, "controller")
            for _ in range(_CONTROLLER_SECONDS * 10):
                if self._directory.squad.term != term:
                    break
                await asyncio.sleep(0.1)
        return reissued

    async def _reissue(
        self, found: Found, subject: str, masked: bytes, carried_for: dict[int, tuple[str, ...]] | None
    ) -> int:
        frame, signer = self._trust.open(masked, subject, MAIL_FRAME, vouched=True)
        tag, lane, unread = session_tag(signer.key_ids[-1], frame.session), lane_of(subject), []
        for number, item in enumerate(frame.items):
            place = place_of((found.stored.sequence, number))
            readers = yet_to_be_shown(self._index, f"{tag}-{item.n}", lane, place)
            if carried_for is not None:
                readers = tuple(reader for reader in readers if reader in carried_for.get(number, ()))
            if readers:
                unread.append((number, readers))
        if unread:
            ext = {"reissue": msgspec.to_builtins(Reissue(subject, unread))}
            await self._announcer.store(f"{subject.rpartition('.')[0]}.{HUB}", Mail(masked.decode()), ext)
        return len(unread)

    async def _leave_note(self, by: str, hits: list[_Hit]) -> None:
        places = [(hit.found.stream, hit.found.stored.sequence) for hit in hits[:1000]]
        note = Note(f"{by} redacted a secret from {len(hits):,} frames", (by,), {"by": by, "frames": places})
        await self._announcer.store(subjects.note("redaction", HUB), note)


def _may_have_item(wire: bytes, n: str) -> bool:
    """With an escape in it, a frame could spell anything."""
    return b"\\" in wire or f'"n":{n},'.encode() in wire
