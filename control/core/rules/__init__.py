"""The rules. Importing a module files its handlers in the tables of `transaction`."""

from squadbus.control.core.rules import (
    approvals,
    batches,
    claims,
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
)

__all__ = [
    "approvals",
    "batches",
    "claims",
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
]
