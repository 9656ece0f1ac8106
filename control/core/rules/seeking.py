"""Which handoffs an agent could take. Claims, counts, `status`, dispatch and waking all ask here."""

from collections.abc import Iterable, Iterator

from squadbus.control.core.queues import ANYONE, Seeker
from squadbus.control.core.rules.moves import batch_name
from squadbus.control.core.state import State
from squadbus.control.rows import Agent, Handoff


def seeker_for(
    state: State,
    address: str,
    batch: str | None = None,
    only_from: Iterable[str] | None = None,
    not_from: Iterable[str] = (),
    *,
    mine: bool = False,
    addressed: bool = False,
) -> Seeker:
    audiences = [address] if mine or addressed else [address, ANYONE]
    if not mine and (agent := state.open(Agent).get(address)) and agent.capabilities:
        audiences += [f"capability:{capability}" for capability in agent.capabilities]
    if only_from is None and not not_from:
        return Seeker(address, audiences, batch_name(batch))
    wanted = None if only_from is None else _in_our_words(state, address, only_from)
    return Seeker(address, audiences, batch_name(batch), wanted, _in_our_words(state, address, not_from))


def _in_our_words(state: State, asker: str, members: Iterable[str]) -> frozenset[str]:
    """A linked squad's agent names members as they look from its own squad."""
    home = asker.partition("@")[2] or state.squad
    parts = (typed.strip().lower().partition("@") for typed in members)
    return frozenset(name if (squad or home) == state.squad else f"{name}@{squad or home}" for name, _, squad in parts)


def on_offer(state: State, seeker: Seeker) -> Iterator[Handoff]:
    """Best first, leaving out paused batches."""
    return map(state.open(Handoff).__getitem__, state.queues.ids(seeker))


def transfers(state: State, seeker: Seeker) -> list[Handoff]:
    """Those that their owners have asked this agent to take over, oldest first."""
    if seeker.address not in state.transfers:
        return []
    asked = (state.open(Handoff)[id] for id in state.transfers[seeker.address])
    return [
        handoff
        for handoff in sorted(asked, key=lambda handoff: handoff.number)
        if seeker.batch in (None, handoff.batch)
        and f"batch:{handoff.batch}" not in state.pauses
        and handoff.approval_id is None
        and seeker.hears(handoff.authors)
    ]


def claimable(state: State, seeker: Seeker) -> Iterator[Handoff]:
    """A transfer comes first, since another agent is waiting for the answer."""
    yield from transfers(state, seeker)
    yield from on_offer(state, seeker)


def count_claimable(state: State, seeker: Seeker) -> int:
    return len(transfers(state, seeker)) + state.queues.count(seeker)
