"""What a claim shows of the handoffs that it came after."""

from squadbus.base.text import shorten
from squadbus.bus.wire.links import BATCH
from squadbus.control.core.queues import Seeker
from squadbus.control.core.rules.moves import find
from squadbus.control.core.transaction import Transaction
from squadbus.control.handoff_actions import Grant, Predecessor
from squadbus.control.linking import live_link
from squadbus.control.rows import Handoff

_PREDECESSORS_CHARACTERS = 16_000
_MOST_COMMITS = 20


def grant_of(txn: Transaction, handoff: Handoff, seeker: Seeker) -> Grant:
    if not handoff.after:
        return Grant.of(handoff)
    done = [one for id in handoff.after if (one := find(txn, id)).state == "done"]
    if link := live_link(txn.state, txn.actor.partition("@")[2]):
        done = [one for one in done if f"{BATCH}{one.batch or ''}" in link.shares]
    room = _PREDECESSORS_CHARACTERS // max(len(done), 4)
    return Grant.of(handoff, tuple(_predecessor(one, seeker, room) for one in done))


def _predecessor(done: Handoff, seeker: Seeker, room: int) -> Predecessor:
    """The claim's filters hold here too: it has no word of a member that the claimer leaves."""
    by = done.last_owner or done.offerer
    commits = tuple(one.digest for one in done.current_proof if one.kind == "commit")[-_MOST_COMMITS:]
    title = shorten(done.title, 100) if seeker.hears(done.authors) else ""
    if not seeker.hears([by]):
        return Predecessor(done.id, title, "", by, None, commits)
    return Predecessor(done.id, title, shorten(done.result, room), by, done.branch, commits)
