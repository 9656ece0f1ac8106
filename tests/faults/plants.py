"""Bugs put into the real product on purpose, one for each kind of violation, to prove that the checker finds them."""

import itertools

from msgspec.structs import replace

from squadbus.bus.mailbox.read_progress import Progress
from squadbus.bus.nats import group_commit
from squadbus.bus.outbox import Outbox
from squadbus.control.core import rules  # noqa: F401  (files the handlers)
from squadbus.control.core.rules.claims import _seeker, grant
from squadbus.control.core.state import Groups
from squadbus.control.core.transaction import command
from squadbus.control.handoff_actions import Claim, Complete
from squadbus.control.rows import Handoff


def lost_write():
    """Every tenth frame of mail is acknowledged and not stored."""
    store, count = group_commit.store, itertools.count(1)

    async def forgetful(connection, stream, subject, wire, **options):
        is_dropped = subject.startswith("mail.") and next(count) % 10 == 0
        return 0 if is_dropped else await store(connection, stream, subject, wire, **options)

    group_commit.store = forgetful


def duplicate():
    """Senders retry although they were acknowledged, and readers do not notice."""
    put, admit = Outbox.put, Progress.admit

    def twice(self, *sending):
        put(self, *sending).cancel()
        return put(self, *sending)

    Outbox.put = twice
    Progress.admit = lambda self, letter: admit(self, letter) or True


def two_owners():
    """A claim takes work that another agent owns."""
    claim = command[Claim]

    def steal(txn, action):
        owned = [one for one in txn.state.open(Handoff).values() if one.owner not in (None, txn.actor)]
        return grant(txn, owned[0], _seeker(txn, action)) if owned and txn.now % 5 == 0 else claim(txn, action)

    command[Claim] = steal


def stale_fence():
    """Completing needs only some claim on the handoff, anybody's."""
    complete = command[Complete]

    def careless(txn, action):
        handoff = txn.state.get(Handoff, action.id)
        txn.actor = handoff.owner or txn.actor
        return complete(txn, replace(action, fence=handoff.fence))

    command[Complete] = careless


def broken_pause():
    """A claim does not look at the pauses."""
    claim = command[Claim]

    def heedless(txn, action):
        pauses, txn.state.pauses = txn.state.pauses, Groups()
        try:
            return claim(txn, action)
        finally:
            txn.state.pauses = pauses

    command[Claim] = heedless


PLANTS = {plant.__name__: plant for plant in (lost_write, duplicate, two_owners, stale_fence, broken_pause)}
