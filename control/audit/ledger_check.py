"""Checking the ledger: its chain, and that today's rules give each recorded decision from its recorded command.

It drives the engine that the controller drives, so a new rule is checked with nothing added here.
"""

from typing import Any, Union

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.redaction import MASK, is_masked
from squadbus.bus.rpc.calls import CALL_FRAME, Call
from squadbus.bus.rpc.server import ActionReader, Request
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Frame, Trust
from squadbus.control.audit.past import SAVE_AFTER_CHANGES
from squadbus.control.core.engine import Engine, Round
from squadbus.control.core.transaction import command, outside_input
from squadbus.control.ledger import RULES_VERSION, Entry, LedgerRecord
from squadbus.control.rows import Agent, Handoff
from squadbus.control.service.archive import Archive
from squadbus.control.service.publisher import squad_entry
from squadbus.identity.certificates import Signer

_encode = msgspec.json.encode


def signed_subject(frame: Frame[Any], trust: Trust) -> str:
    return frame.to if frame.squad == trust.squad else subjects.arrival(frame.to, frame.squad)


def open_command(wire: bytes, trust: Trust, vouched: bool) -> tuple[Frame[Call], Signer]:
    """A frame that a ledger record embeds."""
    try:
        subject = signed_subject(msgspec.json.decode(wire, type=tuple[str, Frame[Call]])[1], trust)
    except ValueError as error:
        raise Refused("malformed", f"The frame is malformed: {error}") from None
    return trust.open(wire, subject, CALL_FRAME, vouched and is_masked(wire))


class Audit:
    """It keeps `trust` up with the links and revocations that the ledger records."""

    def __init__(self, squad: str, trust: Trust, archive: Archive) -> None:
        self.engine = Engine(squad, archive)
        self.decisions = 0  # that were made again, and came out the same
        self.taken_on_trust = 0  # those in records that were redacted, or that other rules wrote
        self._trust = trust
        self._commands = ActionReader(command)
        self._read_input = msgspec.json.Decoder(Union[tuple(outside_input)]).decode  # noqa: UP007

    def check(self, record: LedgerRecord, wire: bytes, sequence: int) -> None:
        """Raises Refused at the first thing wrong, and is of no use after that."""
        engine, place = self.engine, self.engine.place
        if record.number != place.number + 1:
            raise Refused("reordered", f"It is ledger record {record.number}, where {place.number + 1} should be.")
        if record.previous != place.hash:
            raise Refused("broken_chain", f"Ledger record {record.number} does not carry the hash of the one before.")
        frames = [open_command(bytes(frame), self._trust, is_masked(wire)) for frame in record.frames]
        if is_masked(wire) or record.rules != RULES_VERSION:
            engine.replay(record, wire, sequence)
            self.taken_on_trust += len(record.entries)
        else:
            round = engine.begin(record.time, record.locks_up)
            for number, entry in enumerate(record.entries):
                self._decide(round, record, entry, frames)
                if len(round.entries) != number + 1 or not self._agree(round.entries[-1], entry):
                    raise Refused(
                        "wrong_decision",
                        f"The rules do not give decision {number + 1} of ledger record {record.number}: "
                        f"{entry.by} got {_outcome(entry)}, and should have got "
                        f"{_outcome(round.entries[-1]) if len(round.entries) > number else 'no new decision'}.",
                    )
            engine.commit(record, wire, sequence)
            self.decisions += len(record.entries)
        if any(event.table not in (Handoff.table, Agent.table) for entry in record.entries for event in entry.events):
            squad = squad_entry(engine.state, 0)
            self._trust.revoked = squad.revoked
            for link in squad.links.values():
                self._trust.link(link.name, link.root)
        if engine.unsaved > SAVE_AFTER_CHANGES:
            engine.save()

    def _decide(
        self, round: Round, record: LedgerRecord, entry: Entry, frames: list[tuple[Frame[Call], Signer]]
    ) -> None:
        try:
            if entry.call is None:
                self.engine.give(round, self._read_input(entry.input))
                return
            (frame, signer), wire = frames[entry.call[0]], bytes(record.frames[entry.call[0]])
            item = frame.items[entry.call[1]]
        except (ValueError, IndexError) as error:
            raise Refused("wrong_decision", f"Ledger record {record.number} lacks a command: {error}") from None
        action = self._commands.read(item.body)
        self.engine.submit(round, Request(signer, frame.session, item, action, wire, entry.call[1], frame.on_behalf_of))

    def _agree(self, again: Entry, recorded: Entry) -> bool:
        ours, theirs = _encode(replace(again, call=recorded.call)), _encode(recorded)
        return ours == theirs or _same(msgspec.json.decode(ours), msgspec.json.decode(theirs), self.taken_on_trust > 0)


def _same(ours: Any, theirs: Any, masks: bool) -> bool:
    """A quotation that was cut short can keep a secret's first few characters, where our state has the mask."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(_same(ours[key], theirs[key], masks) for key in ours)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(_same(*pair, masks) for pair in zip(ours, theirs, strict=True))
    if masks and isinstance(ours, str) and isinstance(theirs, str) and len(ours) == len(theirs):
        return all(mine in (MASK, other) for mine, other in zip(ours, theirs, strict=True))
    return bool(ours == theirs)


def _outcome(entry: Entry) -> str:
    if entry.receipt.code is not None:
        return f"the refusal {entry.receipt.code}"
    return ", ".join(f"{event.key} {event.kind}" for event in entry.events[:3]) or "no change"
