"""Refusals change nothing, so they must not fill the disk, however often an agent asks.

A refusal under a request id that the SDK made up is remembered only in memory, for the moments in which copies of its
call can still arrive. One under an id that the caller chose is a receipt in the ledger, within a daily allowance. Past
that, the caller is told plainly that it got no receipt. A command that succeeds and changes nothing is likewise
recorded only under a chosen id.
"""

from cachetools import LRUCache

from squadbus.bus.rpc.server import Request
from squadbus.bus.wire.frames import session_tag
from squadbus.control.ledger import Receipt
from squadbus.control.squad_actions import RefusedCaller

AGENT_BYTES_A_DAY = 2_000_000
MEMBER_BYTES_A_DAY = 10_000_000
SQUAD_BYTES_A_DAY_ON_A_FULL_DISK = 100_000
_DAY_MS = 86_400_000
_RECORD_BYTES = 1700  # what a ledger record adds to a command
_REMEMBERED_BYTES = 25_000_000
_MOST_ALLOWANCES = 50_000
_QUIET_MS = 600_000  # after which a caller's count starts again


def has_chosen_id(request: Request) -> bool:
    return request.item.body.request != f"{session_tag(request.signer.key_ids[-1], request.session)}-{request.item.n}"


def _memory_for(receipt: Receipt) -> int:
    return 500 + len(receipt.result) + len(receipt.message)


class Refusals:
    def __init__(self) -> None:
        self.unrecorded = LRUCache[str, Receipt](_REMEMBERED_BYTES, _memory_for)  # by receipt key
        self._callers = LRUCache[str, RefusedCaller](1000)
        self._spent = LRUCache[str, tuple[float, int]](_MOST_ALLOWANCES)  # bytes of an allowance, and when

    def set_aside(self, request: Request, key: str, receipt: Receipt, now: int, disk_full: bool) -> Receipt | None:
        """The answer to give without a record; None if it is to be recorded."""
        address = request.signer.address
        if receipt.code not in (None, "withdrawn"):
            earlier = self.about(address, now) or RefusedCaller(address, 0, "", now, now)
            self._callers[address] = RefusedCaller(address, earlier.count + 1, receipt.code or "", earlier.since, now)
        if has_chosen_id(request):
            if receipt.code is None or self._charge(request, now, disk_full):
                return None
            message = (
                f"{address} has been refused too often for this refusal to be kept, so its request id proves nothing. "
                f"Do not ask in a loop: wait, or mend the cause. It is {receipt.code}: {receipt.message}"
            )
            receipt = Receipt(receipt.digest, code="too_many_refusals", message=message)
        self.unrecorded[key] = receipt
        return receipt

    def about(self, address: str, now: int) -> RefusedCaller | None:
        caller = self._callers.get(address)
        return caller if caller and abs(now - caller.last) < _QUIET_MS else None

    def most_refused(self, now: int, limit: int) -> tuple[RefusedCaller, ...]:
        recent = filter(None, [self.about(address, now) for address in list(self._callers)])
        return tuple(sorted(recent, key=lambda caller: -caller.count)[:limit])

    def _charge(self, request: Request, now: int, disk_full: bool) -> bool:
        signer, cost, after = request.signer, len(request.item.body.action) + _RECORD_BYTES, {}
        allowances = {f"{signer.member_id}/{signer.agent or ''}": AGENT_BYTES_A_DAY}
        if signer.agent:  # its agents cannot use up a person's own
            allowances[signer.member_id] = MEMBER_BYTES_A_DAY
        if disk_full:
            allowances[""] = SQUAD_BYTES_A_DAY_ON_A_FULL_DISK
        for who, allowance in allowances.items():
            spent, then = self._spent.get(who, (0.0, now))
            spent = max(0, spent - allowance * max(0, now - then) / _DAY_MS) + cost
            if spent > allowance:
                return False
            after[who] = spent, now
        self._spent.update(after)
        return True
