"""Turns a round of commands into one ledger record and its replies. No network and no clock.

The caller's duty: store the record, then `commit` it, and only then send the replies. If the record cannot be stored,
throw the engine away and load another, because its state has already moved on.
"""

import hashlib
import logging
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.bus.rpc.calls import Action, Reply
from squadbus.bus.rpc.server import Request
from squadbus.control.core import rules  # noqa: F401  (files the handlers)
from squadbus.control.core.rules.claims import WORTH_WAITING
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Handler, Transaction, command, outside_input, question
from squadbus.control.handoff_actions import Claim, Offer
from squadbus.control.ledger import RULES_VERSION, Entry, LedgerRecord, Receipt, check_follows, record_hash
from squadbus.control.linking import is_in_good_standing
from squadbus.control.service.archive import Archive
from squadbus.control.service.waiting import WaitingClaims
from squadbus.identity.names import HUB

log = logging.getLogger(__name__)

# A full round, one more frame and one more command's events still fit in the server's largest message.
_ROUND_BYTES = 1_000_000
_EVENTS_BYTES = 5_000_000
_encode = msgspec.json.encode
_canonical = msgspec.json.Encoder(order="sorted").encode


@dataclass(slots=True)
class Round:
    time: int
    locks_up: bool
    entries: list[Entry] = field(default_factory=list)
    frames: dict[bytes, int] = field(default_factory=dict)
    replies: list[tuple[Request, Reply]] = field(default_factory=list)
    offers: list[tuple[Request, str]] = field(default_factory=list)  # whose senders will want the outcome
    size: int = 0

    @property
    def is_full(self) -> bool:
        return self.size > _ROUND_BYTES


def receipt_key(request: Request) -> str:
    signer = request.signer
    return f"{signer.member_id}/{signer.agent or ''} {request.item.body.request}"


def _digest(request: Request) -> str:
    files = [(file.name, file.sha256) for file in request.item.attachments] if request.item.attachments else ()
    return hashlib.sha256(_canonical((request.action, files))).hexdigest()[:32]


def _receipt(round: Round, txn: Transaction, handler: Handler, action: Action[Any], digest: str) -> Receipt:
    def decide(txn: Transaction, action: object) -> bytes:
        result = _encode(handler(txn, action))
        size = len(result) + len(_encode(txn.events))
        if size > _EVENTS_BYTES:
            raise Refused("too_large", "This would change too much at once. Do it in smaller parts.")
        round.size += size
        return result

    try:
        return Receipt(digest, Raw(txn.run(decide, action)))
    except Refused as refusal:
        return Receipt(digest, code=refusal.code, message=refusal.message)
    except Exception:
        # The sender will send it again, so a command that trips a rule must not stop the controller each time.
        log.exception("A rule failed on %s", type(action).__name__)
        return Receipt(digest, code="internal_error", message="The hub failed on this, and changed nothing.")


class Engine:
    def __init__(self, squad: str, archive: Archive) -> None:
        self.place = archive.place()
        self.state = State(squad, archive, archive.open_rows(), self.place.counters)
        self.waiting = WaitingClaims()
        self.replayed = 0
        self._archive = archive
        self._receipts: dict[str, tuple[Receipt, int]] = {}  # those not yet in the archive

    def begin(self, now: int, locks_up: bool) -> Round:
        self.state.record = self.place.number + 1
        return Round(max(now, self.place.time), locks_up)

    def submit(self, round: Round, request: Request) -> None:
        key, digest, call = receipt_key(request), _digest(request), request.item.body
        if known := self._receipts.get(key) or self._archive.receipt(key):
            self.replayed += 1
            self._reply(round, request, digest, *known, replayed=True)
            return
        parked = self.waiting.get(key)
        if parked and parked[1] != digest:
            self._reply(round, request, digest, Receipt(parked[1]), 0)
            return
        if not self._decide(round, request, key, digest, may_wait=call.mode == "wait"):
            self.waiting.park(key, request, digest)

    def give(self, round: Round, action: Action[Any]) -> Receipt:
        """Decides an outside input."""
        txn = Transaction(self.state, round.time, HUB, round.locks_up)
        receipt = _receipt(round, txn, outside_input[type(action)], action, "")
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

    def ask(self, request: Request, now: int) -> Any:
        """Answers a question from committed state, so call it between rounds."""
        self.save()
        return question[type(request.action)](Transaction(self.state, now, request.signer.address), request.action)

    def record(self, round: Round) -> LedgerRecord:
        place, frames = self.place, [Raw(wire) for wire in round.frames]
        return LedgerRecord(
            place.number + 1, place.hash, round.time, RULES_VERSION, round.locks_up, place.told, frames, round.entries
        )

    def commit(self, record: LedgerRecord, wire: bytes, sequence: int) -> None:
        place = self.place
        place.number, place.hash, place.sequence, place.time = record.number, record_hash(wire), sequence, record.time

    def replay(self, record: LedgerRecord, wire: bytes, sequence: int) -> None:
        """Takes in a record that was stored earlier, or by another controller."""
        check_follows(record, self.place.number, self.place.hash)
        for entry in record.entries:
            for event in entry.events:
                self.state.apply(event)
            if entry.key is not None:
                self._receipts[entry.key] = (entry.receipt, record.number)
        self.commit(record, wire, sequence)

    @property
    def unsaved(self) -> int:
        return len(self._receipts) + len(self.state.unsaved)

    def save(self, even_if_unchanged: bool = False) -> None:
        """Call it only between rounds: the archive must hold nothing that the ledger does not."""
        if self.unsaved or even_if_unchanged:
            self.place.counters = self.state.last_number, self.state.last_fence
            self._archive.save(self.place, self.state.unsaved, self._receipts)
            self.state.unsaved.clear()
            self._receipts.clear()

    def _decide(self, round: Round, request: Request, key: str, digest: str, may_wait: bool) -> bool:
        """False if the command should wait."""
        item, signer = request.item, request.signer
        txn = Transaction(self.state, round.time, signer.address, round.locks_up, item.trace, item.attachments)
        if not is_in_good_standing(self.state, signer):
            receipt = Receipt(digest, code="revoked", message="You are no longer a member of this squad.")
        elif item.body.mode == "withdraw":
            receipt = Receipt(digest, code="withdrawn", message="You withdrew this request. Use a new request id.")
        else:
            receipt = _receipt(round, txn, command[type(request.action)], request.action, digest)
        if may_wait and receipt.code in WORTH_WAITING and isinstance(request.action, Claim):
            return False
        if request.wire not in round.frames:
            round.frames[request.wire] = len(round.frames)
            round.size += len(request.wire)
        call = (round.frames[request.wire], request.index)
        round.entries.append(Entry(signer.address, receipt, tuple(txn.events), key, call, cause=item.cause))
        self._receipts[key] = (receipt, self.place.number + 1)
        self._reply(round, request, digest, receipt, self.place.number + 1)
        self.waiting.drop(key)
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
