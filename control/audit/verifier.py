"""Checks the lines of an export, given only the squad's public key. No network and no clock."""

from collections import deque
from typing import Any

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.redaction import open_stand_in
from squadbus.bus.wire import subjects
from squadbus.bus.wire.export import (
    BEGINNING,
    LINE,
    REFUSALS_SUBJECT,
    SEAL_FRAME,
    SEAL_SUBJECT,
    VERSION,
    Kept,
    Seal,
    Sealed,
    digest,
    refusal_mark,
)
from squadbus.bus.wire.frames import Frame, Model, Trust
from squadbus.bus.wire.mail import MAIL_FRAME, SEEN_FRAME
from squadbus.bus.wire.notes import NOTE_FRAME
from squadbus.control.audit.gaps import SUBJECTS, Gaps
from squadbus.control.audit.ledger_check import Audit
from squadbus.control.ledger import RECORD_FRAME, LedgerRecord, check_version
from squadbus.control.service.archive import Archive

_DECODERS: dict[str, "msgspec.json.Decoder[Frame[Any]]"] = {
    "ledger": RECORD_FRAME,
    "seen": SEEN_FRAME,
    "note": NOTE_FRAME,
}
CANNOT_DETECT = (
    "a hub that was rolled back to an earlier state, unless you compare the ledger's head with one that you kept",
    "mail, notes or commands that the hub never stored, or a whole inbox that was deleted",
    "changes to the order or times of mail and notes by someone who rebuilt their stream on the hub",
    "anything signed with a stolen key; with the hub's key, that includes new members and redactions",
)
_MOST_PROBLEMS = 100


def decoder_for(subject: str) -> "msgspec.json.Decoder[Frame[Any]]":
    return _DECODERS.get(subject.partition(".")[0], MAIL_FRAME)


class Problem(Model, frozen=True, omit_defaults=False):
    code: str  # "altered", "missing", "reordered", "broken_chain", "wrong_decision" or "not_an_export"
    stream: str | None
    sequence: int | None
    message: str


class Verdict(msgspec.Struct):
    ok: bool = False
    squad: str | None = None
    until: int = 0  # nothing stored after this millisecond was looked at
    frames: int = 0
    ledger_records: int = 0
    ledger_head: str | None = None
    decisions: int = 0  # that the rules gave again
    decisions_not_rerun: int = 0  # in records that were redacted
    redacted_frames: int = 0
    expired_frames: int = 0
    deleted_frames: int = 0  # by an operator
    lost_frames: int = 0  # to a damaged disk, as `squadbus repair` recorded
    frames_after_revocation: int = 0  # truly signed, but readers drop them
    refused_frames: int = 0  # a member stored them invalid, as the hub recorded at the time
    problem_count: int = 0
    problems: list[Problem] = []  # the first hundred
    cannot_detect: tuple[str, ...] = CANNOT_DETECT


class Verifier:
    def __init__(self, root: str, archive: Archive) -> None:
        self.verdict = Verdict()
        self._trust, self._archive = Trust(root), archive
        self._audit: Audit | None = None
        self._ledger_is_sound = True
        self._invalid: dict[str, tuple[str, int, str]] = {}  # until the hub's note accounts for them
        self._seal: Seal | None = None
        self._listed: deque[tuple[str, int, str]] = deque()
        self._gaps = Gaps()

    def feed(self, line: bytes) -> bool:
        """False once the file itself has been tampered with, since the rest then proves nothing."""
        try:
            parsed = LINE.decode(line)
        except (ValueError, RecursionError):
            parsed = None
        if isinstance(parsed, Sealed):
            return self._finish_page() and self._take_seal(parsed)
        if self._seal is None:
            return self._fail("not_an_export", None, None, "This does not begin with a seal, as an export does.")
        if not self._is_listed(line, parsed):
            return False
        assert parsed is not None
        follows = self._gaps.frame(parsed.stream, parsed.sequence, parsed.time)
        self._ledger_is_sound &= follows or parsed.stream != subjects.LEDGER
        self._check_frame(parsed)
        return True

    def finish(self, was_stopped: bool = False) -> Verdict:
        verdict = self.verdict
        for where_and_why in () if was_stopped else self._invalid.values():
            self._fail("altered", *where_and_why)
        if not was_stopped and self._finish_page():
            if self._seal is None:
                self._fail("not_an_export", None, None, "This is empty.")
            elif not self._seal.last:
                self._fail("missing", *self._seal.through, "Everything after it is missing: the export was cut short.")
        if not was_stopped and self._seal is not None and self._seal.last and not self._listed:
            self._account_for_gaps()
        if audit := self._audit:
            verdict.ledger_records, verdict.ledger_head = audit.engine.position.number, audit.engine.position.hash
            verdict.decisions, verdict.decisions_not_rerun = audit.decisions, audit.taken_on_trust
        verdict.ok = not verdict.problem_count
        return verdict

    def _take_seal(self, sealed: Sealed) -> bool:
        before = self._seal
        after = before.through if before else BEGINNING
        try:
            frame, signer = self._trust.open(bytes(sealed.frame), SEAL_SUBJECT, SEAL_FRAME)
        except Refused as refusal:
            if before is None:
                return self._fail("altered", None, None, f"Its first seal does not fit this key. {refusal.message}")
            return self._fail("altered", *after, f"The seal after it was altered. {refusal.message}")
        if signer.retired_at is not None:  # a thief of the old keys could have made it since
            message = "It was sealed with keys that have since been replaced. Give the squad's key of that time."
            return self._fail("altered", None, None, message)
        seal = frame.items[0].body
        if seal.version != VERSION:
            return self._fail("not_an_export", None, None, f"It has version {seal.version}; this reads {VERSION}.")
        if seal.after != after or (before and (before.last or before.until != seal.until)):
            where = after if before else (subjects.LEDGER, 1)
            return self._fail("missing", *where, "The page that belongs here is missing, or has been moved.")
        self._seal, self._listed = seal, deque(seal.lines)
        self.verdict.squad, self.verdict.until = signer.squad_name, seal.until // 1000
        return True

    def _is_listed(self, line: bytes, parsed: Kept | None) -> bool:
        actual = digest(line)
        if not self._listed:
            where = self._seal.through if self._seal else BEGINNING
            return self._fail(
                "altered", *where, "The line after it is under no seal: it was added, or its seal removed."
            )
        stream, sequence, expected = self._listed.popleft()
        if actual == expected:
            return True
        if parsed and any(actual == later for *_, later in self._listed):
            found = f"{parsed.stream} {parsed.sequence}"
            return self._fail("missing", stream, sequence, f"It was removed or moved: {found} is in its place.")
        if parsed and parsed.sequence <= self._gaps.latest(parsed.stream):
            return self._fail("reordered", stream, sequence, f"{parsed.stream} {parsed.sequence} is in its place.")
        return self._fail("altered", stream, sequence, "It is not the line that the hub sealed.")

    def _finish_page(self) -> bool:
        if self._listed:
            stream, sequence, _ = self._listed[0]
            return self._fail("missing", stream, sequence, "The hub sealed it, and it is not there.")
        for stream, end in self._seal.ends.items() if self._seal else ():
            self._gaps.end(stream, end)
        return True

    def _account_for_gaps(self) -> None:
        """Last, since the notes that explain a gap come later in an export than the gap."""
        verdict = self.verdict
        losses, counts = self._gaps.account(verdict.until)
        verdict.expired_frames, verdict.deleted_frames = counts["expired"], counts["deleted"]
        verdict.lost_frames = counts["repaired"]
        for loss in losses:
            for first, last in loss.spans:
                others = f", nor the {last - first:,} after it" if last > first else ""
                self._fail("missing", loss.stream, first, f"The hub no longer has this frame{others}.")

    def _check_frame(self, kept: Kept) -> None:
        self.verdict.frames += 1
        self.verdict.redacted_frames += kept.redacted
        wire = bytes(kept.frame) if kept.junk is None else kept.junk
        try:
            if kept.redacted:
                wire = bytes(open_stand_in(self._trust, wire, kept.stream, kept.sequence).frame)
                if wire == b"null" and kept.stream != subjects.LEDGER:
                    return
            frame, signer = self._trust.open(wire, kept.subject, decoder_for(kept.subject), kept.redacted)
            if kept.stream == subjects.LEDGER:
                self._check_record(frame.items[0].body, wire, kept.sequence, signer.squad_name)
                self._gaps.record(frame.items[0].body, kept.time)
            elif kept.subject in SUBJECTS:
                for item in frame.items:
                    self._gaps.note(kept.subject, item.body.data)
            elif kept.subject == REFUSALS_SUBJECT:
                marks = (mark for item in frame.items for mark in item.body.data)
                self.verdict.refused_frames += sum(self._invalid.pop(mark, None) is not None for mark in marks)
        except Refused as refusal:
            self._ledger_is_sound &= kept.stream != subjects.LEDGER
            if refusal.code == "ledger_too_new":
                raise
            if refusal.code in ("reordered", "broken_chain", "wrong_decision"):
                self._fail(refusal.code, kept.stream, kept.sequence, refusal.message)
            else:
                problem = kept.stream, kept.sequence, f"{refusal.message} It is on {kept.subject}."
                if kept.stream == subjects.LEDGER:
                    if refusal.code == "malformed":
                        check_version(wire)
                    self._fail("altered", *problem)
                else:
                    self._invalid[refusal_mark(kept.stream, kept.sequence, wire)] = problem
            return
        revoked_at = self._trust.revoked_at(signer)
        self.verdict.frames_after_revocation += revoked_at is not None and kept.time > revoked_at

    def _check_record(self, record: LedgerRecord, wire: bytes, sequence: int, squad: str) -> None:
        if not self._ledger_is_sound:
            return
        self._audit = self._audit or Audit(squad, self._trust, self._archive)
        self._audit.check(record, wire, sequence)

    def _fail(self, code: str, stream: str | None, sequence: int | None, message: str) -> bool:
        self.verdict.problem_count += 1
        if len(self.verdict.problems) < _MOST_PROBLEMS:
            self.verdict.problems.append(Problem(code, stream, sequence, message))
        return False
