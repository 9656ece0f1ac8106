"""Who may pause what, and who may lift it."""

from squadbus.bus import directory
from squadbus.bus.directory import SQUAD_SCOPE, scopes_of
from squadbus.control import squad_actions as actions
from squadbus.control.rows import Handoff, Pause
from squadbus.control.rules.moves import batch_name
from squadbus.control.state import State
from squadbus.control.turn import Turn, command
from squadbus.identity.errors import Refused
from squadbus.identity.names import member_of


def claims_in(state: State, scope: str) -> list[Handoff]:
    handoffs = state.open(Handoff)
    claims = (handoffs[handoff_id] for owner in sorted(state.owned.keys()) for handoff_id in state.owned[owner])
    return [handoff for handoff in claims if scope in scopes_of(handoff.owner or "", handoff.batch)]


@command
def pause(turn: Turn, action: actions.Pause) -> directory.Pause:
    scope, target = _scope(turn, action.target, action.batch)
    if target is None or member_of(target) != turn.member:
        turn.require_operator(f"pause {scope}")
    row = Pause(scope, turn.actor, turn.now, action.reason)
    tell, text = _concerned(turn.state, scope), f"{scope} is paused" + (f": {action.reason}" if action.reason else "")
    if (earlier := turn.state.open(Pause).get(row.key)) is None:
        return turn.create("paused", row, tell, text).entry
    if not turn.is_person and "/" not in earlier.by:  # an agent's words must not replace its person's
        return earlier.entry
    return turn.change("paused", earlier, tell, text, by=row.by, at=row.at, reason=row.reason).entry


@command
def resume(turn: Turn, action: actions.Resume) -> actions.Resumed:
    if not turn.is_person:
        raise Refused("not_operator", "An agent never lifts a pause. Ask a person to.")
    scope, target = _scope(turn, action.target, action.batch)
    pauses = turn.state.pauses_in([scope])
    lifted = [pause for pause in pauses if turn.is_operator or member_of(pause.by) == turn.member]
    if not lifted and (pauses or target is None or member_of(target) != turn.member):
        turn.require_operator(f"lift another's pause of {scope}")
    for pause in lifted:
        last = len(turn.state.pauses[scope]) == 1
        turn.remove("resumed", pause, _concerned(turn.state, scope) if last else (), f"{scope} is resumed")
    remaining = turn.state.pauses_in(scopes_of(target) if target else {SQUAD_SCOPE: None, scope: None})
    if scope == SQUAD_SCOPE:
        remaining = turn.state.pauses_in(sorted(turn.state.pauses.keys()))
    return actions.Resumed(scope, len(lifted), tuple(pause.entry for pause in remaining))


def _scope(turn: Turn, target: str | None, batch: str | None) -> tuple[str, str | None]:
    if target is not None and batch is not None:
        raise Refused("invalid", "Name an agent or member, or a batch, not both.")
    if target is None:
        return (SQUAD_SCOPE if batch is None else f"batch:{batch_name(batch)}"), None
    # A pause outlives its agent's place in the roster, and must still be liftable.
    address = target if f"agent:{target}" in turn.state.pauses else turn.resolve(target)
    return f"{'agent' if '/' in address else 'member'}:{address}", address


def _concerned(state: State, scope: str) -> list[str | None]:
    kind, _, name = scope.partition(":")
    return [name if kind == "agent" else None, *(handoff.owner for handoff in claims_in(state, scope))]
