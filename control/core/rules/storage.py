"""What a restore or a repair does to the squad, and who may let history expire."""

from datetime import UTC, datetime
from typing import Any

from squadbus.bus.directory import SQUAD_SCOPE
from squadbus.control.core.rules.budgets import count_change
from squadbus.control.core.rules.expiry import after_restore
from squadbus.control.core.rules.links import withdraw_link_invites
from squadbus.control.core.rules.moves import move
from squadbus.control.core.rules.pauses import claims_in
from squadbus.control.core.transaction import Transaction, command, outside_input, question
from squadbus.control.rows import Invitation, PauseRow
from squadbus.control.storage_state import (
    DiskSpace,
    GetRetention,
    Repair,
    Restore,
    Restored,
    Retention,
    SetRetention,
)

# Nobody knows how many handoffs were offered after the backup. Skipping this many, and one for each millisecond since,
# clears any squad that averaged under 1,000 offers a second, also if the same backup is restored again later.
_NUMBERS_SKIPPED = 1_000_000


@outside_input
def restore(txn: Transaction, action: Restore) -> Restored:
    when = datetime.fromtimestamp(action.backed_up / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    why = f"restored from the backup of {when}"
    return _go_back(txn, action.backed_up, why, f"{why}; later changes, revocations among them, are lost")


@outside_input
def repair(txn: Transaction, action: Repair) -> Restored:
    why = f"repaired after the loss of {action.lost}"
    count_change(txn)
    if action.ledger_since is None:
        _pause(txn, why)
        return Restored(0, 0)
    return _go_back(
        txn, action.ledger_since, why, why + "; revocations may be among what is lost" * action.changes_lost
    )


def _go_back(txn: Transaction, since: int, why: str, reason: str) -> Restored:
    """Whatever may have been used after this time must not be used again."""
    state = txn.state
    numbers_used = state.last_number + _NUMBERS_SKIPPED + max(0, txn.now - since)
    restored = max(txn.now, state.storage.restored + 1)
    _set(txn, "restored", f"{state.squad} was {why}", restored=restored, numbers_used=numbers_used, disk_full=False)
    claims = claims_in(state, SQUAD_SCOPE)
    for handoff in claims:
        # Never reopened, whatever its attempts: its owner may have finished it since.
        move(txn, handoff, "orphaned", [handoff.offerer, handoff.owner], result=f"the squad was {why}")
    after_restore(txn)
    # An invite may have been used since, and must not work twice.
    unused = [invitation for _, invitation in sorted(state.open(Invitation).items()) if invitation.device is None]
    for invitation in unused:
        txn.remove("withdrawn", invitation)
    withdraw_link_invites(txn)
    _pause(txn, reason)
    return Restored(len(claims), len(unused))


def _pause(txn: Transaction, reason: str) -> None:
    pause = PauseRow(SQUAD_SCOPE, txn.actor, txn.now, reason)
    txn.create("paused", pause, sorted(txn.state.members), f"{SQUAD_SCOPE} is paused: {reason}")


@outside_input
def disk_space(txn: Transaction, action: DiskSpace) -> None:
    operators = txn.state.operators
    if action.full:
        text = "The hub's disk is full. New mail, files and offers are refused until space is freed there."
        _set(txn, "disk_full", text, operators, disk_full=True)
    else:
        _set(txn, "disk_freed", "The hub's disk has room again.", operators, disk_full=False)
    if txn.rules > 1:
        count_change(txn)


@command
def set_retention(txn: Transaction, action: SetRetention) -> Retention:
    txn.require_operator("set retention")
    _set(txn, "retention", describe(action.retention), retention=action.retention)
    return action.retention


@question
def retention(txn: Transaction, action: GetRetention) -> Retention:
    return txn.state.storage.retention


def describe(retention: Retention) -> str:
    mail, files = (f"for {days:g} days" if days else "for ever" for days in (retention.mail_days, retention.file_days))
    return f"Mail is kept {mail}, and attached files {files}."


def _set(txn: Transaction, kind: str, text: str, tell: list[str] | None = None, **fields: Any) -> None:
    txn.change(kind, txn.state.storage, tell or (), text, **fields)
