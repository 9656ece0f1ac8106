"""Who may pause what, and who may lift it."""

from squadbus.base.errors import Refused
from squadbus.bus import directory
from squadbus.bus.directory import SQUAD_SCOPE, scopes_of
from squadbus.control import squad_actions as actions
from squadbus.control.core.rules.moves import batch_name
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction, command
from squadbus.control.rows import Handoff, PauseRow
from squadbus.identity.names import member_of


def claims_in(state: State, scope: str) -> list[Handoff]:
    handoffs = state.open(Handoff)
    claims = (handoffs[handoff_id] for owner in sorted(state.owned.keys()) for handoff_id in state.owned[owner])
    return [handoff for handoff in claims if scope in scopes_of(handoff.owner or "", handoff.batch)]


@command
def pause(txn: Transaction, action: actions.Pause) -> directory.Pause:
    scope, target = _scope(txn, action.target, action.batch)
    if target is None or member_of(target) != txn.member:
        txn.require_operator(f"pause {scope}")
    row = PauseRow(scope, txn.actor, txn.now, action.reason, action.now)
    tell, text = _concerned(txn.state, scope), f"{scope} is paused" + (f": {action.reason}" if action.reason else "")
    if (earlier := txn.state.open(PauseRow).get(row.key)) is None:
        return txn.create("paused", row, tell, text).entry
    if not txn.is_person and "/" not in earlier.by:  # an agent's words must not replace its person's
        return earlier.entry
    return txn.change(
        "paused", earlier, tell, text, by=row.by, at=row.at, reason=row.reason, now=row.now or earlier.now
    ).entry


@command
def resume(txn: Transaction, action: actions.Resume) -> actions.Resumed:
    if not txn.is_person:
        raise Refused("not_operator", "An agent never lifts a pause. Ask a person to.")
    scope, target = _scope(txn, action.target, action.batch)
    pauses = txn.state.pauses_in([scope])
    lifted = [pause for pause in pauses if txn.is_operator or member_of(pause.by) == txn.member]
    if not lifted and (pauses or target is None or member_of(target) != txn.member):
        txn.require_operator(f"lift another's pause of {scope}")
    for pause in lifted:
        last = len(txn.state.pauses[scope]) == 1
        txn.remove("resumed", pause, _concerned(txn.state, scope) if last else (), f"{scope} is resumed")
    remaining = txn.state.pauses_in(scopes_of(target) if target else {SQUAD_SCOPE: None, scope: None})
    if scope == SQUAD_SCOPE:
        remaining = txn.state.pauses_in(sorted(txn.state.pauses.keys()))
    return actions.Resumed(scope, len(lifted), tuple(pause.entry for pause in remaining))


def _scope(txn: Transaction, target: str | None, batch: str | None) -> tuple[str, str | None]:
    if target is not None and batch is not None:
        raise Refused("invalid", "Name an agent or member, or a batch, not both.")
    if target is None:
        return (SQUAD_SCOPE if batch is None else f"batch:{batch_name(batch)}"), None
    # A pause outlives its agent's place in the roster, and must still be liftable.
    address = target if f"agent:{target}" in txn.state.pauses else txn.resolve(target)
    return f"{'agent' if '/' in address else 'member'}:{address}", address


def _concerned(state: State, scope: str) -> list[str | None]:
    kind, _, name = scope.partition(":")
    return [name if kind == "agent" else None, *(handoff.owner for handoff in claims_in(state, scope))]
