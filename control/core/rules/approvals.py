"""Permission for one exact action: bound to its digest, given by a person, short-lived, and used once.

An operator decides an "action". The other kinds are personal. The asker's own person decides them, and no other member
is shown them, since the command in a permission prompt may hold a secret.
"""

from typing import Any

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.control import governance_actions as actions
from squadbus.control.core.rules.claims import require_unpaused
from squadbus.control.core.rules.gates import ask_approval, digest_of, stall
from squadbus.control.core.rules.moves import describe, find, move
from squadbus.control.core.rules.policy import require_room_to_grow
from squadbus.control.core.transaction import Transaction, command, question
from squadbus.control.rows import Approval, ApprovalState, Handoff
from squadbus.identity.names import member_of

MAX_OPEN_PER_MEMBER = 200
MAX_DETAILS_BYTES = 64 * 1024


@command
def request_approval(txn: Transaction, action: actions.RequestApproval) -> Approval:
    if len(msgspec.json.encode(action.details)) > MAX_DETAILS_BYTES:
        raise Refused("too_large", f"A person must read the details, so they may be {MAX_DETAILS_BYTES:,} bytes.")
    digest, requests = digest_of(action.deed, action.details), txn.state.requests[txn.member]
    for _, id in requests:
        # Asking again, after a restart say, must not put a second question to the person.
        earlier = txn.state.open(Approval)[id]
        if (earlier.digest, earlier.kind) == (digest, action.kind) and _is_for(txn, earlier):
            return earlier
    if len(requests) >= MAX_OPEN_PER_MEMBER:
        raise Refused(
            "too_many_approvals",
            f"{txn.member} has {len(requests)} open approvals. Withdraw some, or wait for answers.",
        )
    require_room_to_grow(txn)
    return ask_approval(txn, txn.actor, action.deed, action.details, action.seconds, None, action.kind)


@command
def approve(txn: Transaction, action: actions.Approve) -> Approval:
    _require_decider(txn, action.id, "approve")
    approval = _in_state(txn, action.id, "pending")
    if action.lasting and approval.kind == "action":
        raise Refused("not_lasting", f"{approval.id} is for one action, used once. Approve it without --for-run.")
    if action.digest not in (None, approval.digest):
        raise Refused("wrong_digest", f"{approval.id} is for another action. Look at it again.")
    approval = _settle(txn, approval, "approved", decided_by=txn.actor, lasting=action.lasting)
    if approval.handoff is None:
        return approval
    handoff = find(txn, approval.handoff)
    if handoff.state == "claimed":
        move(txn, handoff, "transfer_offered", [handoff.transfer_to], approval_id=None)
    else:
        move(txn, handoff, "promoted", approval_id=None)
    return txn.change("used", approval, state="used")


@command
def deny(txn: Transaction, action: actions.Deny) -> Approval:
    _require_decider(txn, action.id, "deny")
    approval = _in_state(txn, action.id, "pending", "approved")
    return end_approval(txn, approval, "denied", decided_by=txn.actor, reason=action.reason)


@command
def withdraw_approval(txn: Transaction, action: actions.WithdrawApproval) -> Approval:
    approval = _in_state(txn, action.id, "pending", "approved")
    if txn.actor not in (approval.asker, member_of(approval.asker)):
        raise Refused(
            "not_asker", f"{approval.asker} asked for {approval.id}, and only it or its person may withdraw it."
        )
    return end_approval(txn, approval, "withdrawn", reason=action.reason)


@command
def use_approval(txn: Transaction, action: actions.UseApproval) -> Approval:
    approval = _in_state(txn, action.id, "approved")
    if not _is_for(txn, approval):
        raise Refused("not_owner", f"{approval.id} was given to {approval.asker}. Ask for your own.")
    if digest_of(action.deed, action.details) != approval.digest:
        raise Refused("wrong_digest", f"{approval.id} is for another action. Do exactly that, or ask again.")
    if approval.kind != "sender":  # a pause stops work, not mail
        require_unpaused(txn, None)
    return txn.change("used", approval, (), f"{approval.id} is used", state="used")


def end_approval(txn: Transaction, approval: Approval, state: ApprovalState, **fields: Any) -> Approval:
    approval = _settle(txn, approval, state, **fields)
    if approval.handoff is not None:
        why = f"its approval was {state}" + (f": {approval.reason}" if approval.reason else "")
        why, handoff = why.replace("was expired", "expired"), txn.state.open(Handoff)[approval.handoff]
        if handoff.state == "claimed":
            text = describe(handoff, "transfer_dropped", why)
            txn.change("transfer_dropped", handoff, [handoff.owner], text, approval_id=None, transfer_to=None)
        else:
            stall(txn, handoff, why)
    return approval


@question
def show_approval(txn: Transaction, action: actions.ShowApproval) -> Approval:
    if (approval := txn.state.get(Approval, action.id.strip().lower())) is None or not _may_read(txn, approval):
        raise Refused("unknown_approval", f"There is no approval {action.id}. `squadbus approval list` shows them.")
    return approval


@question
def approvals(txn: Transaction, action: actions.ListApprovals) -> list[Approval]:
    rows = txn.state.open(Approval)
    return [rows[id] for id in sorted(rows) if id > (action.after or "") and _may_read(txn, rows[id])][: action.limit]


def _is_for(txn: Transaction, approval: Approval) -> bool:
    """Whether to hear a sender is one question for all of a member's agents."""
    return approval.asker == txn.actor or (approval.kind == "sender" and member_of(approval.asker) == txn.member)


def _may_read(txn: Transaction, approval: Approval) -> bool:
    member = txn.state.members.get(txn.member)
    return not approval.readers or (member is not None and member.id in approval.readers)


def _require_decider(txn: Transaction, id: str, doing: str) -> None:
    approval = txn.state.get(Approval, id.strip().lower())
    if approval is None:
        return
    if approval.kind == "action":
        txn.require_operator(doing)
    elif not approval.is_decided_by(txn.actor, txn.is_operator):
        raise Refused(
            "not_decider",
            f"Only {member_of(approval.asker)}, as a person and not as an agent, may {doing} {approval.id}.",
        )


def _in_state(txn: Transaction, id: str, *states: ApprovalState) -> Approval:
    approval = show_approval(txn, actions.ShowApproval(id))
    state = "expired" if approval.is_open and approval.expires <= txn.now else approval.state
    if state not in states:
        advice = "Wait for the answer." if state == "pending" else approval.reason
        raise Refused(f"approval_{state}", f"{approval.id} is {state}. {advice}".strip())
    return approval


def _settle(txn: Transaction, approval: Approval, state: ApprovalState, **fields: Any) -> Approval:
    reason = f": {shorten(fields['reason'], 300)}" if fields.get("reason") else ""
    text = f'{approval.id} "{shorten(approval.deed, 100)}": {state}{reason}'
    # An adapter waits for the answer to a personal one, and a notice would cost its model a turn.
    tell = [approval.asker] if approval.handoff is None and approval.kind == "action" else []
    return txn.change(state, approval, tell, text, state=state, **fields)
