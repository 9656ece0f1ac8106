"""Agents that have asked for work, and are woken for it: one agent for each handoff."""

from collections.abc import Callable

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.directory import scopes_of
from squadbus.control.core.queues import ANY_BATCH
from squadbus.control.core.rules.moves import batch_name, describe
from squadbus.control.core.rules.seeking import on_offer, seeker_for
from squadbus.control.core.state import State
from squadbus.control.core.transaction import MOST_EVENTS, Transaction, command, outside_input
from squadbus.control.handoff_actions import AskForWork
from squadbus.control.inputs import Wake
from squadbus.control.rows import Handoff, Standby

ANSWER_MS = 60_000  # for a woken agent to claim; after that, the next is woken
STANDBY_MS = 86_400_000
_MOST_BATCHES = 20


@command
def ask_for_work(txn: Transaction, action: AskForWork) -> None:
    row = Standby(txn.actor, batch_name(action.batch), txn.now, txn.now + STANDBY_MS, action.only_from, action.not_from)
    earlier = txn.state.open(Standby).get(row.key)
    if action.stop:
        if earlier is not None:
            txn.remove("stood_down", earlier)
    elif earlier is None:
        if len(txn.state.standbys[txn.actor]) >= _MOST_BATCHES:
            raise Refused("too_many_batches", f"You wait for work in {_MOST_BATCHES} batches. Stop asking in some.")
        txn.create("stood_by", row)
    elif (
        replace(row, since=earlier.since, expires=earlier.expires) != earlier
        or earlier.expires < txn.now + STANDBY_MS // 2
    ):
        txn.change(
            "stood_by", earlier, expires=row.expires, woken_for=None, only_from=row.only_from, not_from=row.not_from
        )


def renew_standby(txn: Transaction, row: Standby) -> None:
    """It goes to the back of the line."""
    txn.change("stood_by", row, since=txn.now, expires=txn.now + STANDBY_MS, woken_for=None)


def expire_standby(txn: Transaction, row: Standby) -> None:
    """An agent that lets work lie has probably gone. One that was beaten to it, or paused, has done nothing wrong."""
    handoff = txn.state.open(Handoff).get(row.woken_for or "")
    is_lying = handoff and handoff.state == "offered" and not txn.state.pauses_in(scopes_of(row.agent, handoff.batch))
    if is_lying or row.woken_for is None:
        txn.remove("stood_down", row)
    else:
        renew_standby(txn, row)


def whom_to_wake(state: State, is_connected: Callable[[str], bool]) -> dict[str, str]:
    """Those that are connected come first, and then those that have waited longest."""
    if not state.open_counts.get(ANY_BATCH, {"offered": 0})["offered"]:
        return {}
    standbys, handoffs = state.open(Standby).values(), state.open(Handoff)
    called = [row for row in standbys if (one := handoffs.get(row.woken_for or "")) and one.state == "offered"]
    spoken_for, busy = {row.woken_for for row in called}, {row.agent for row in called}
    hopeful = [row for row in standbys if row.agent not in state.owned and row.agent not in busy]
    chosen: dict[str, str] = {}
    for row in sorted(hopeful, key=lambda row: (not is_connected(row.agent), row.since, row.key)):
        if row.agent in busy or state.pauses_in(scopes_of(row.agent)) or len(chosen) == MOST_EVENTS:
            continue
        offers = on_offer(state, seeker_for(state, row.agent, row.batch, row.only_from, row.not_from))
        if handoff := next((one for one in offers if one.id not in spoken_for), None):
            chosen[row.key] = handoff.id
            spoken_for.add(handoff.id)
            busy.add(row.agent)
    return chosen


@outside_input
def wake(txn: Transaction, action: Wake) -> None:
    for key, id in action.standbys.items():
        row, handoff = txn.state.open(Standby)[key], txn.state.open(Handoff)[id]
        txn.change("wake", row, [row.agent], describe(handoff, "offered"), woken_for=id, expires=txn.now + ANSWER_MS)
