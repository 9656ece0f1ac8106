"""Open work that nobody is taking. Only a person can start an agent for it, so it must be shown to one.

Work that waits its turn behind busy agents is not untaken, and nor is work that a person has paused.
"""

from squadbus.bus.directory import SQUAD_SCOPE, scopes_of
from squadbus.control.core.queues import NO_BATCH
from squadbus.control.core.rules.seeking import seeker_for
from squadbus.control.core.state import State
from squadbus.control.rows import Handoff

PATIENCE_MS = 60_000


class UntakenWork:
    def __init__(self, state: State) -> None:
        self._state = state
        self._unattended: dict[tuple[str, str], tuple[str, int]] = {}  # (batch, audience) -> its best offer, since when

    def look(self, now: int) -> bool:
        """Brings `state.untaken` up to date, and says whether that changed it."""
        state, before = self._state, self._unattended
        heads = {} if SQUAD_SCOPE in state.pauses else state.queues.heads()
        attended = self._attended() if heads else set()
        self._unattended = {}
        for key, head in heads.items():
            if key not in attended and not (state.pauses and state.pauses_in(scopes_of(key[1]))):
                earlier_head, since = before.get(key, ("", now))
                still_there = (lying := state.open(Handoff).get(earlier_head)) and lying.state == "offered"
                self._unattended[key] = (earlier_head, min(since, now)) if still_there else (head, now)
        untaken = {key: since for key, (_, since) in self._unattended.items() if now - since >= PATIENCE_MS}
        changed, state.untaken = untaken != state.untaken, untaken
        return changed

    def _attended(self) -> set[tuple[str, str]]:
        """An agent that works in a batch may be expected to take more of it."""
        state, keys = self._state, set[tuple[str, str]]()
        for owner in state.owned.keys():  # noqa: SIM118
            batches = {state.open(Handoff)[id].batch or NO_BATCH for id in state.owned[owner]}
            keys.update((batch, audience) for batch in batches for audience in seeker_for(state, owner).audiences)
        return keys
