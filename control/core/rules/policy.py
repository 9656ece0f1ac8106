"""Limits on what one member, with all its agents, may take on."""

import math

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.control.core.rules.budgets import require_room
from squadbus.control.core.transaction import Transaction, command, question
from squadbus.control.governance_actions import ListPolicies, ReportSpend, SetPolicy
from squadbus.control.rows import Policy
from squadbus.identity.names import member_name

_MINUTE_MS = 60_000


def require_room_to_grow(txn: Transaction) -> None:
    """For what an agent could repeat without end. Under version 1, only offers needed room."""
    if txn.rules > 1:
        require_room(txn)


def charge_rate(txn: Transaction) -> None:
    """Counts one offer or claim. A member may use a minute's allowance at once, and it comes back evenly."""
    policies = txn.state.open(Policy)
    if not policies or (policy := policies.get(txn.member)) is None or policy.rate is None:
        return
    rested_at = max(policy.rested_at, txn.now) + _MINUTE_MS // policy.rate
    if (early := rested_at - txn.now - _MINUTE_MS) > 0:
        limit = f"{policy.member} may make {policy.rate} offers and claims a minute."
        raise Refused("rate_limit", f"{limit} Try again in {math.ceil(early / 1000)} s.")
    txn.change("counted", policy, rested_at=rested_at)


def charge_claim(txn: Transaction) -> None:
    require_room_to_grow(txn)
    policies = txn.state.open(Policy)
    if not policies or (policy := policies.get(txn.member)) is None:
        return
    if policy.spend is not None and policy.spent >= policy.spend:
        spent = f"{policy.member} has spent ${policy.spent:.2f} of ${policy.spend:.2f}."
        raise Refused("spend_limit", f"{spent} Ask an operator to raise the limit.")
    if policy.claims is not None and txn.state.claim_counts[policy.member] >= policy.claims:
        raise Refused("claim_limit", f"{policy.member} may hold {policy.claims} claims at once. Finish one first.")
    charge_rate(txn)


@command
def set_policy(txn: Transaction, action: SetPolicy) -> Policy:
    txn.require_operator("set limits")
    name = member_name(action.member)
    if name not in txn.state.members:
        raise Refused("unknown_member", f"No member is called {name}. `squadbus status --full` lists them.")
    policy = _policy(txn, name)
    kept = replace(policy, claims=None, rate=None, spend=None) if action.clear else policy
    limits = {
        limit: getattr(kept if getattr(action, limit) is None else action, limit)
        for limit in ("claims", "rate", "spend")
    }
    listed = ", ".join(f"{limit} {value:g}" for limit, value in limits.items() if value is not None)
    spent = 0.0 if action.reset_spent else policy.spent
    text = f"{name}'s limits: {listed or 'none'}"
    return txn.change("limited", policy, [name], text, spent=spent, rested_at=0, **limits)


@command
def report_spend(txn: Transaction, action: ReportSpend) -> Policy:
    policy = _policy(txn, txn.member)
    spent = round(policy.spent + action.dollars, 6)
    if policy.spend is not None and policy.spent < policy.spend <= spent:
        text = f"{policy.member} has spent its ${policy.spend:.2f}, and gets no new claims"
        return txn.change("spent", policy, [policy.member], text, spent=spent)
    return txn.change("spent", policy, (), f"{policy.member} has spent ${spent:.2f} in all", spent=spent)


@question
def policies(txn: Transaction, action: ListPolicies) -> list[Policy]:
    return [policy for _, policy in sorted(txn.state.open(Policy).items())]


def _policy(txn: Transaction, member: str) -> Policy:
    return txn.state.open(Policy).get(member) or txn.create("accounted", Policy(member))
