"""Checking the ledger: its chain, and that the rules give each recorded decision from its recorded command.

It drives the engine that the controller drives, so a new rule is checked with nothing added here. A record of an
earlier version is decided again under that version. It must agree in all but wording and added fields.
"""

from typing import Any, Union

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.redaction import MASK, is_masked
from squadbus.bus.rpc.calls import CALL_FRAME, Call
from squadbus.bus.rpc.server import ActionReader, Request
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Frame, Trust
from squadbus.control import upgrades
from squadbus.control.audit.past import SAVE_AFTER_CHANGES
from squadbus.control.core.engine import Engine, Round, command_digest, receipt_key
from squadbus.control.core.transaction import command, outside_input
from squadbus.control.ledger import REPAIRED, RULES_VERSION, Entry, LedgerRecord, require_known_rules
from squadbus.control.rows import Agent, Handoff
from squadbus.control.service.archive import Archive
from squadbus.control.service.publisher import squad_entry
from squadbus.identity.certificates import Signer

_encode, _decode = msgspec.json.encode, msgspec.json.decode
_NOT_BY_A_RULE = ("internal_error", "too_large")  # the code of the time failed, or the record was full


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
        self.taken_on_trust = 0  # those in records that were redacted, or that followed a loss
        self._rules, self._is_past_a_loss = 1, False
        self._trust = trust
        self._commands = ActionReader(command)
        self._read_input = msgspec.json.Decoder(Union[tuple(outside_input)]).decode  # noqa: UP007

    def check(self, record: LedgerRecord, wire: bytes, sequence: int) -> None:
        """Raises Refused at the first thing wrong, and is of no use after that."""
        engine, position = self.engine, self.engine.position
        if record.number != position.number + 1:
            raise Refused("reordered", f"It is ledger record {record.number}, where {position.number + 1} should be.")
        if record.previous != position.hash:
            raise Refused("broken_chain", f"Ledger record {record.number} does not carry the hash of the one before.")
        frames = [open_command(bytes(frame), self._trust, is_masked(wire)) for frame in record.frames]
        require_known_rules(record.rules)
        self._is_past_a_loss |= record.rules == REPAIRED
        if is_masked(wire) or self._is_past_a_loss:
            # Decisions that rested on lost records cannot be made again, until the hub has put the state right.
            self._is_past_a_loss &= not any(_is_recovery(entry) for entry in record.entries)
            engine.replay(record, wire, sequence)
            self.taken_on_trust += len(record.entries)
        else:
            if record.rules < self._rules:
                raise Refused("wrong_decision", f"Ledger record {record.number} goes back to earlier rules.")
            self._rules, engine.state.record = record.rules, record.number
            round = Round(record.time, record.locks_up, record.rules)
            for number, entry in enumerate(record.entries):
                again = self._decide(round, record, entry, frames)
                if again is None or not self._agree(again, entry, record.rules):
                    raise Refused(
                        "wrong_decision",
                        f"The rules do not give decision {number + 1} of ledger record {record.number}: "
                        f"{entry.by} got {_outcome(entry)}, and should have got "
                        f"{_outcome(again) if again else 'no new decision'}.",
                    )
                (engine.remember if record.rules == RULES_VERSION else engine.apply)(entry, record.number)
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
    ) -> Entry | None:
        """None if it had been decided before. Under earlier rules, the state is left to the recorded events."""
        key = cause = None
        try:
            if entry.call is None:
                receipt, txn = self.engine.rule_on_input(round, self._read_input(_as_today(entry.input)))
            else:
                (frame, signer), wire = frames[entry.call[0]], bytes(record.frames[entry.call[0]])
                item = frame.items[entry.call[1]]
                action = self._commands.read(replace(item.body, action=_as_today(item.body.action)))
                request = Request(signer, frame.session, item, action, wire, entry.call[1], frame.on_behalf_of)
                if self.engine.known(key := receipt_key(request)):
                    return None
                (receipt, txn), cause = self.engine.rule_on(round, request, command_digest(request)), item.cause
        except (ValueError, IndexError) as error:
            raise Refused("wrong_decision", f"Ledger record {record.number} lacks a command: {error}") from None
        again = Entry(txn.actor, receipt, tuple(txn.events), key, entry.call, entry.input, cause)
        if round.rules != RULES_VERSION:
            txn.undo()
        return again

    def _agree(self, again: Entry, recorded: Entry, rules: int) -> bool:
        masks = self.taken_on_trust > 0
        if rules == RULES_VERSION:
            ours, theirs = _encode(again), _encode(recorded)
            return ours == theirs or _same(_decode(ours), _decode(theirs), masks)
        if recorded.receipt.code is not None:
            is_refused = again.receipt.code is not None or recorded.receipt.code in _NOT_BY_A_RULE
            return is_refused and not recorded.events and (again.by, again.key) == (recorded.by, recorded.key)
        result, recorded_result = _decode(again.receipt.result), _decode(recorded.receipt.result)
        if isinstance(result, dict) and isinstance(recorded_result, dict):  # results gain and lose fields freely
            shared = result.keys() & recorded_result.keys()
            result, recorded_result = ({name: one[name] for name in shared} for one in (result, recorded_result))
        ours_in_short, theirs_in_short = _substance(again, rules), _substance(recorded, rules)
        return _same(ours_in_short, theirs_in_short, masks) and _same(result, recorded_result, masks)


def _is_recovery(entry: Entry) -> bool:
    return entry.call is None and (_decode(entry.input) or {}).get("action") in ("restore", "repair")


def _as_today(command: Raw) -> Raw:
    if not upgrades.MOVED:
        return command
    fields = msgspec.json.decode(command, type=dict[str, Any])
    return Raw(_encode(upgrades.renamed(str(fields.get("action")), fields)))


def _substance(entry: Entry, rules: int) -> Any:
    """Who did what to which rows, without the wording of notices."""
    changes = []
    for event in entry.events:
        added = upgrades.added_since(rules, event.table)
        fields = {name: value for name, value in upgrades.upgraded(event).items() if name not in added}
        changes.append((event.kind, event.table, event.key, None if event.fields is None else fields))
    return _decode(_encode((entry.by, entry.key, entry.cause, entry.receipt.code, changes)))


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
