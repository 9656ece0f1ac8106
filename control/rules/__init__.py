"""The rules. Importing a module files its handlers in `turn.command`, `turn.outside_input` and `turn.question`."""

from squadbus.control.rules import (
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
    upkeep,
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
    "upkeep",
]
