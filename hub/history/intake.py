"""Turns stored frames into records. Like any reader it checks signatures, and drops what it has had before."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from squadbus.bus.redaction import Found, Reissue, reissue_in
from squadbus.bus.wire import subjects
from squadbus.bus.wire.export import EXPIRED_SUBJECT, refusal_mark
from squadbus.bus.wire.frames import Body, Frame, Item, Trust, now_ms, session_tag
from squadbus.bus.wire.history import Record
from squadbus.bus.wire.limits import MAX_FRAME_ITEMS, MAX_INTEGER
from squadbus.bus.wire.mail import INBOX, MAIL_FRAME, SEEN_FRAME, Cursor, Joined, Position, Taken
from squadbus.bus.wire.notes import NOTE_FRAME
from squadbus.control.core import rules  # noqa: F401  (defines every table)
from squadbus.control.ledger import RECORD_FRAME, REPAIRED, Event
from squadbus.control.linking import Link
from squadbus.control.rows import TABLES, Agent, Handoff, Member, PauseRow
from squadbus.hub.history.deliveries import cursor_mark, reissue_mark
from squadbus.hub.history.index import Index, Span
from squadbus.hub.history.terms import ABOUT, of_mail, shared_terms, term, words_in
from squadbus.identity.certificates import Signer
from squadbus.identity.names import NAME_PATTERN

_UPKEEP_KINDS = "redaction", "refused", "expired", "deleted", "lost", "repaired"
_HUB_KINDS = frozenset({"mail", "notice", "ledger", "note", "presence", *_UPKEEP_KINDS, *TABLES})
_NEW_MS = 86_400_000
_WORDY_FIELDS = (
    "title",
    "text",
    "result",
    "reason",
    "deed",
    "details",
    "progress",
    "review",
    "branch",
    "data",
    "result_data",
)


class _Envelope(msgspec.Struct):
    on_behalf_of: str | None = None


_read_envelope = msgspec.json.Decoder(tuple[str, _Envelope]).decode


def place_of(position: Position) -> int:
    """A position in a lane, as one number that sorts the same way."""
    return min(position[0] * (MAX_FRAME_ITEMS + 1) + min(position[1], MAX_FRAME_ITEMS), MAX_INTEGER)


def lane_of(subject: str) -> str:
    """Of mail: "#channel", or the recipient's member id and agent."""
    match subject.split("."):
        case ["channel", name, _]:
            return f"#{name}"
        case ["link", squad, _, member_id, agent, _]:
            return f"{member_id}@{squad}.{agent}"
    return subject.partition(".")[2].rpartition(".")[0]


class Intake:
    def __init__(self, index: Index, trust: Trust) -> None:
        self.refusals: list[str] = []  # for the indexer to put on record
        self._index, self._trust = index, trust

    def take(self, found: Found) -> None:
        match found.stored.subject.partition(".")[0]:
            case "mail" | "channel" | "link":
                self._take_mail(found)
            case "seen":
                self._take_seen(found)
            case "note":
                self._take_notes(found)
            case "ledger":
                self._take_ledger(found)
        self._index.progress.sequences[found.stream] = found.stored.sequence

    def _open(self, found: Found, decoder: "msgspec.json.Decoder[Frame[Body]]") -> tuple[Frame[Body], Signer] | None:
        if found.stored.data == b"null" and found.redacted:
            return None
        self._trust.refused, others = self._index.batch.refused, self._trust.refused
        try:
            opened = found.stored.open(self._trust, decoder)
        finally:
            self._trust.refused = others
        # An old frame that fails while the index is rebuilt may have been altered, so the hub does not speak for it.
        if opened is None and found.stream != subjects.LEDGER and found.microseconds // 1000 > now_ms() - _NEW_MS:
            self.refusals.append(refusal_mark(found.stream, found.stored.sequence, found.stored.data))
        return opened

    def _fresh(self, frame: Frame[Body], signer: Signer) -> Iterator[tuple[int, str, Item[Body]]]:
        """Each item that is no repeat, with its index and id."""
        tag = session_tag(signer.key_ids[-1], frame.session)
        name = f"{tag} {frame.to}"
        last = self._index.mark(name)
        for index, item in enumerate(frame.items):
            if last is not None and item.n <= last:
                self._index.batch.refused["replayed"] += 1
                continue
            last = self._index.batch.marks[name] = item.n
            yield index, f"{tag}-{item.n}", item

    def _take_mail(self, found: Found) -> None:
        if (opened := self._open(found, MAIL_FRAME)) is None:
            return
        frame, signer = opened
        index, lane, sender = self._index, lane_of(found.stored.subject), signer.address
        if carried := reissue_in(frame, signer, self._trust):
            self._take_reissue(*carried, lane, found)
            return
        to, readers = lane, tuple[str, ...]()
        if not lane.startswith("#"):
            member_id, _, agent = lane.partition(".")
            member, at, squad = index.progress.names.get(member_id, member_id).partition("@")
            to = (member if agent == subjects.PERSON else f"{member}/{agent}") + at + squad
            readers = (member_id, signer.member_id)
        first_place = place_of((found.stored.sequence, 0))
        for number, id, item in self._fresh(frame, signer):
            mail = item.body
            notice = mail.notice
            if notice and signer.role != "hub":
                index.batch.refused["forged"] += 1
                continue
            kind = "notice" if notice else "mail"
            record = Record(
                index.next_position(found.microseconds),
                id,
                found.microseconds // 1000,
                kind,
                sender,
                event=notice.event if notice else None,
                to=to,
                text=mail.text,
                data=mail.data,
                thread=mail.thread,
                reply_to=mail.reply_to,
                asking=mail.asking,
                about=(notice.about,) if notice else (),
                cause=item.cause,
                on_behalf_of=frame.on_behalf_of,
                attachments=item.attachments,
                redacted=found.redacted,
            )
            index.add(record, *of_mail(record, readers), readers, lane, first_place + number)

    def _take_reissue(self, reissue: Reissue, wire: bytes, lane: str, found: Found) -> None:
        """Its stand-in gives the records. This says only where to look for whether they were shown."""
        frame, signer = self._trust.open(wire, reissue.subject, MAIL_FRAME, vouched=True)
        tag = session_tag(signer.key_ids[-1], frame.session)
        for number, _ in reissue.unread:
            id, marks = f"{tag}-{frame.items[number].n}", self._index.batch.marks
            marks[reissue_mark(lane, id)] = place_of((found.stored.sequence, number))
            marks[reissue_mark(lane, id, "time")] = found.microseconds // 1000

    def _take_notes(self, found: Found) -> None:
        if (opened := self._open(found, NOTE_FRAME)) is None:
            return
        frame, signer = opened
        kind, by_hub = frame.to.split(".")[1], signer.role == "hub"
        if not by_hub and (kind in _HUB_KINDS or not re.fullmatch(NAME_PATTERN, kind)):
            kind = f"note:{kind}"
        for _, id, item in self._fresh(frame, signer):
            note = item.body
            record = Record(
                self._index.next_position(found.microseconds),
                id,
                found.microseconds // 1000,
                kind,
                signer.address,
                text=note.text,
                data=note.data,
                about=note.about,
                cause=item.cause,
                on_behalf_of=frame.on_behalf_of,
                attachments=item.attachments,
                redacted=found.redacted,
            )
            kinds, parties = ((kind,), note.about) if by_hub else ((kind, "note"), ())
            text = note.text if by_hub else words_in([note.text, note.data])
            self._index.add(record, shared_terms(kinds, signer.address, parties, ()), text, ())
            if frame.to == EXPIRED_SUBJECT:
                progress = self._index.progress
                progress.expire_before = max(progress.expire_before, min(note.data["before"] * 1000, record.position))

    def _take_ledger(self, found: Found) -> None:
        if (opened := self._open(found, RECORD_FRAME)) is None:
            return
        progress, sequence = self._index.progress, found.stored.sequence
        if sequence > progress.last_record + 1:
            progress.records_skipped.append((progress.last_record + 1, sequence - 1))
        progress.last_record = sequence
        for _, _, item in self._fresh(*opened):
            callers = [_read_envelope(command)[1].on_behalf_of for command in item.body.frames]
            events = ((entry, event) for entry in item.body.entries for event in entry.events)
            for number, (entry, event) in enumerate(events):
                fields = event.fields or {}
                if event.table != Handoff.table:
                    self._learn(event.table, event.key, fields)
                to = fields.get("to")
                record = Record(
                    self._index.next_position(found.microseconds),
                    f"ledger.{item.body.number}.{number}",
                    found.microseconds // 1000,
                    event.table,
                    entry.by,
                    event=event.kind,
                    to=to if isinstance(to, str) else None,
                    text=event.text,
                    data=event.fields,
                    about=(event.key.rpartition(" ")[0], event.key) if event.table == PauseRow.table else (event.key,),
                    cause=entry.cause,
                    on_behalf_of=callers[entry.call[0]] if entry.call else None,
                    redacted=found.redacted and item.body.rules != REPAIRED,
                )
                keys, names = _keys_to_evidence(fields) if event.table == Handoff.table else ((), ())
                shared = shared_terms((event.table, "ledger"), entry.by, _parties(event), event.readers)
                text = words_in([event.text, *names, *(fields.get(name) for name in _WORDY_FIELDS)])
                self._index.add(record, " ".join([shared, *(term(ABOUT, key) for key in keys)]), text, event.readers)

    def _learn(self, table: str, key: str, fields: dict[str, Any]) -> None:
        progress = self._index.progress
        if table == Member.table and "name" in fields:
            progress.names[key] = fields["name"]
        elif table == Link.table:
            if "id" in fields:
                progress.link_ids[key] = fields["id"]
            for squad in (squad for squad, name in self._trust.linked.items() if name == key):
                members = fields.get("theirs", {}).get("members", {})
                progress.names |= {f"{id}@{squad}": f"{name}@{key}" for name, id in members.items()}

    def _take_seen(self, found: Found) -> None:
        if (opened := self._open(found, SEEN_FRAME)) is None:
            return
        frame, signer = opened
        agent, batch, time = signer.agent or subjects.PERSON, self._index.batch, found.microseconds // 1000
        if frame.to.split(".")[1] != agent:
            batch.refused["misaddressed"] += 1
            return
        inbox, reader = f"{signer.member_id}.{agent}", signer.address
        for _, _, item in self._fresh(frame, signer):
            match item.body:
                case Joined(channel, after):
                    start = MAX_INTEGER if after is None else place_of((after + 1, 0))
                    batch.marks[cursor_mark(f"#{channel}", reader)] = start
                case Cursor(positions):
                    for name, position in positions.items():
                        lane, stop = inbox if name == INBOX else name, place_of(position)
                        if (start := self._index.mark(cursor_mark(lane, reader)) or 0) < stop:
                            batch.marks[cursor_mark(lane, reader)] = stop
                            batch.shown.append(Span(lane, stop, start, reader, time))
                case Taken(taken):
                    for name, places in taken.items():
                        lane = inbox if name == INBOX else name
                        batch.shown += (Span(lane, stop, start, reader, time) for start, stop in _runs(places))


def _runs(positions: list[Position]) -> list[list[int]]:
    runs: list[list[int]] = []
    for place in sorted(map(place_of, positions)):
        if runs and runs[-1][1] == place:
            runs[-1][1] += 1
        else:
            runs.append([place, place + 1])
    return runs


def _parties(event: Event) -> tuple[str, ...]:
    if event.table == PauseRow.table:
        kind, _, name = event.key.rpartition(" ")[0].partition(":")
        return (*event.tell, name) if kind in ("agent", "member") else event.tell
    return (*event.tell, event.key) if event.table == Agent.table else event.tell


def _keys_to_evidence(fields: dict[str, Any]) -> tuple[list[str], list[str]]:
    """What else a handoff's event is about, and the words that its evidence adds."""
    proof = fields.get("proof") or ()
    commits = [one["digest"] for one in proof if one.get("kind") == "commit"]
    names = [one["attachment"]["name"] for one in proof if one.get("attachment")]
    return commits + [f"batch:{batch}" for batch in [fields.get("batch")] if batch], commits + names
