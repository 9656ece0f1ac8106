"""Turns a round of commands into one ledger record and its replies. No network and no clock.

The caller's duty: store the record, then `commit` it, and only then send the replies. If the record cannot be stored,
throw the engine away and load another, because its state has already moved on.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.bus.rpc.calls import Action, Reply
from squadbus.bus.rpc.server import Request
from squadbus.control.core import rules  # noqa: F401  (files the handlers)
from squadbus.control.core.refusals import Refusals
from squadbus.control.core.rules.claims import WORTH_WAITING
from squadbus.control.core.rules.waking import whom_to_wake
from squadbus.control.core.state import ClosedRows, IndexFailure, State
from squadbus.control.core.transaction import Handler, Transaction, command, outside_input, question
from squadbus.control.core.waiting import WaitingClaims
from squadbus.control.handoff_actions import Claim, Offer, Renew
from squadbus.control.inputs import Wake
from squadbus.control.ledger import RULES_VERSION, Entry, LedgerRecord, Position, Receipt, check_follows, record_hash
from squadbus.control.linking import is_current_member
from squadbus.control.rows import Row
from squadbus.identity.names import HUB

log = logging.getLogger(__name__)

# A full round, one more frame and one more command's events still fit in the server's largest message.
_ROUND_BYTES = 1_000_000
_EVENTS_BYTES = 5_000_000
_encode = msgspec.json.encode
_canonical = msgspec.json.Encoder(order="sorted").encode


class Snapshot(ClosedRows, Protocol):
    """Where the ledger's effect so far is kept."""

    def position(self) -> Position: ...

    def open_rows(self) -> Iterator[Row]: ...

    def receipt(self, key: str) -> tuple[Receipt, int] | None: ...

    def save(
        self, position: Position, rows: dict[tuple[str, str], Row | None], receipts: dict[str, tuple[Receipt, int]]
    ) -> None: ...


@dataclass(slots=True)
class Round:
    time: int
    locks_up: bool
    rules: int = RULES_VERSION
    entries: list[Entry] = field(default_factory=list)
    frames: dict[bytes, int] = field(default_factory=dict)
    replies: list[tuple[Request, Reply]] = field(default_factory=list)
    offers: list[tuple[Request, str]] = field(default_factory=list)  # whose senders will want the outcome
    size: int = 0
    has_unrecorded: bool = False  # an answer, which is true only if no other controller has written since

    @property
    def is_full(self) -> bool:
        return self.size > _ROUND_BYTES


def receipt_key(request: Request) -> str:
    signer = request.signer
    return f"{signer.member_id}/{signer.agent or ''} {request.item.body.request}"


def command_digest(request: Request) -> str:
    files = [(file.name, file.sha256) for file in request.item.attachments] if request.item.attachments else ()
    return hashlib.sha256(_canonical((request.action, files))).hexdigest()[:32]


def run_rule(round: Round, txn: Transaction, handler: Handler, action: Action[Any], digest: str) -> Receipt:
    def decide(txn: Transaction, action: object) -> bytes:
        result = _encode(handler(txn, action))
        size = len(result) + len(_encode(txn.events))
        if size > _EVENTS_BYTES and round.rules == RULES_VERSION:  # an old record's events were smaller
            raise Refused("too_large", "This would change too much at once. Do it in smaller parts.")
        round.size += size
        return result

    try:
        return Receipt(digest, Raw(txn.run(decide, action)))
    except Refused as refusal:
        return Receipt(digest, code=refusal.code, message=refusal.message)
    except IndexFailure:
        raise
    except Exception:
        # The sender will send it again, so a command that trips a rule must not stop the controller each time.
        log.exception("A rule failed on %s", type(action).__name__)
        return Receipt(digest, code="internal_error", message="The hub failed on this, and changed nothing.")


class Engine:
    def __init__(self, squad: str, archive: Snapshot) -> None:
        self.position = archive.position()
        self.state = State(squad, archive, archive.open_rows(), self.position.counters)
        self.waiting = WaitingClaims()
        self.refusals = Refusals()
        self.replayed = 0
        self._archive = archive
        self._receipts: dict[str, tuple[Receipt, int]] = {}  # those not yet in the archive

    def begin(self, now: int, locks_up: bool) -> Round:
        self.state.record = self.position.number + 1
        return Round(max(now, self.position.time), locks_up)

    def submit(self, round: Round, request: Request) -> None:
        key, digest, call = receipt_key(request), command_digest(request), request.item.body
        if known := self.known(key):
            self.replayed += 1
            self._reply(round, request, digest, *known, replayed=True)
            return
        parked = self.waiting.get(key)
        if parked and parked[1] != digest:
            self._reply(round, request, digest, Receipt(parked[1]), 0)
            return
        if not self._decide(round, request, key, digest, may_wait=call.mode == "wait"):
            self.waiting.park(key, request, digest)

    def known(self, key: str) -> tuple[Receipt, int] | None:
        """The first answer to a request, and the number of the record that holds it."""
        if key in self.refusals.unrecorded:
            return self.refusals.unrecorded[key], 0
        return self._receipts.get(key) or self._archive.receipt(key)

    def give(self, round: Round, action: Action[Any]) -> Receipt:
        """Decides an outside input."""
        receipt, txn = self.rule_on_input(round, action)
        round.entries.append(Entry(HUB, receipt, tuple(txn.events), input=Raw(_encode(action))))
        return receipt

    def serve_waiting(self, round: Round) -> bool:
        """Grants what it can to claims that wait. False if the record filled up first."""
        for key, request, digest in self.waiting.hopeful(self.state, round.entries, round.time):
            if round.is_full:
                self.waiting.try_all_again()
                return False
            self._decide(round, request, key, digest, may_wait=True)
        return True

    def wake(self, round: Round, is_connected: Callable[[str], bool]) -> None:
        """Call it last: a claim that is waiting takes work before anyone is woken for it."""
        if self.state.standbys and round.entries and (chosen := whom_to_wake(self.state, is_connected)):
            self.give(round, Wake(chosen))

    def ask(self, request: Request, now: int) -> Any:
        """Answers a question from committed state, so call it between rounds."""
        self.save()
        return question[type(request.action)](Transaction(self.state, now, request.signer.address), request.action)

    def record(self, round: Round) -> LedgerRecord:
        position, frames = self.position, [Raw(wire) for wire in round.frames]
        return LedgerRecord(
            position.number + 1,
            position.hash,
            round.time,
            round.rules,
            round.locks_up,
            position.told,
            frames,
            round.entries,
        )

    def commit(self, record: LedgerRecord, wire: bytes, sequence: int) -> None:
        position = self.position
        position.number, position.hash, position.sequence, position.time = (
            record.number,
            record_hash(wire),
            sequence,
            record.time,
        )
        position.bytes_read += len(wire)
        if events := sum(len(entry.events) for entry in record.entries):
            position.last_event = f"ledger.{record.number}.{events - 1}"

    def replay(self, record: LedgerRecord, wire: bytes, sequence: int) -> None:
        """Takes in a record that was stored earlier, or by another controller."""
        check_follows(record, self.position.number, self.position.hash)
        for entry in record.entries:
            self.apply(entry, record.number)
        self.commit(record, wire, sequence)
        self.position.clock = None

    def apply(self, entry: Entry, record: int) -> None:
        for event in entry.events:
            self.state.apply(event)
        self.remember(entry, record)

    def remember(self, entry: Entry, record: int) -> None:
        if entry.key is not None:
            self._receipts[entry.key] = (entry.receipt, record)

    @property
    def unsaved(self) -> int:
        return len(self._receipts) + len(self.state.unsaved)

    def save(self, even_if_unchanged: bool = False) -> None:
        """Call it only between rounds: the archive must hold nothing that the ledger does not."""
        if self.unsaved or even_if_unchanged:
            self.position.counters = self.state.last_number, self.state.last_fence
            self.position.open_rows = self.state.open_rows
            self._archive.save(self.position, self.state.unsaved, self._receipts)
            self.state.unsaved.clear()
            self._receipts.clear()

    def rule_on(self, round: Round, request: Request, digest: str) -> tuple[Receipt, Transaction]:
        """Runs a command's rule, and no more."""
        item, signer = request.item, request.signer
        txn = Transaction(
            self.state, round.time, signer.address, round.locks_up, item.trace, item.attachments, round.rules
        )
        if not is_current_member(self.state, signer):
            return Receipt(digest, code="revoked", message="You are no longer a member of this squad."), txn
        if item.body.mode == "withdraw":
            return Receipt(digest, code="withdrawn", message="You withdrew this request. Use a new request id."), txn
        return run_rule(round, txn, command[type(request.action)], request.action, digest), txn

    def rule_on_input(self, round: Round, action: Action[Any]) -> tuple[Receipt, Transaction]:
        txn = Transaction(self.state, round.time, HUB, round.locks_up, rules=round.rules)
        return run_rule(round, txn, outside_input[type(action)], action, ""), txn

    def _decide(self, round: Round, request: Request, key: str, digest: str, may_wait: bool) -> bool:
        """False if the command should wait."""
        item, signer = request.item, request.signer
        receipt, txn = self.rule_on(round, request, digest)
        if may_wait and receipt.code in WORTH_WAITING and isinstance(request.action, Claim):
            return False
        self.waiting.drop(key)
        # A renewal comes here only while Redis is down, and then its record is what proves that we still lead.
        is_idle = receipt.code or not (txn.events or isinstance(request.action, Renew))
        if is_idle and (
            answer := self.refusals.set_aside(request, key, receipt, round.time, self.state.storage.disk_full)
        ):
            round.has_unrecorded = True
            self._reply(round, request, digest, answer, 0)
            return True
        if request.wire not in round.frames:
            round.frames[request.wire] = len(round.frames)
            round.size += len(request.wire)
        call = (round.frames[request.wire], request.index)
        round.entries.append(Entry(signer.address, receipt, tuple(txn.events), key, call, cause=item.cause))
        self._receipts[key] = (receipt, self.position.number + 1)
        self._reply(round, request, digest, receipt, self.position.number + 1)
        if isinstance(request.action, Offer) and txn.events:
            round.offers.append((request, txn.events[0].key))
        return True

    def _reply(
        self, round: Round, request: Request, digest: str, receipt: Receipt, record: int, replayed: bool = False
    ) -> None:
        if receipt.digest == digest:
            reply = Reply(request.item.n, receipt.result, receipt.code, receipt.message, record, replayed)
        else:
            message = f"Request id {request.item.body.request} was used for a different command. Use a new one."
            reply = Reply(request.item.n, code="request_id_reused", message=message)
        round.replies.append((request, reply))
