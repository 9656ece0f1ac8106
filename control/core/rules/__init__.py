"""The rules. Importing a module files its handlers in the tables of `transaction`."""

from squadbus.control.core.rules import (
    approvals,
    batches,
    budgets,
    claims,
    clocks,
    expiry,
    links,
    members,
    offers,
    pauses,
    policy,
    proof,
    reservations,
    status,
    storage,
    waking,
)

__all__ = [
    "approvals",
    "batches",
    "budgets",
    "claims",
    "clocks",
    "expiry",
    "links",
    "members",
    "offers",
    "pauses",
    "policy",
    "proof",
    "reservations",
    "status",
    "storage",
    "waking",
]
