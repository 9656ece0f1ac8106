"""Leased, fenced locks on named resources and on paths. One agent's reservations may overlap each other."""

from collections.abc import Iterator

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.control import governance_actions as actions
from squadbus.control.core.globs import covers, normal_glob, overlap
from squadbus.control.core.rules.claims import next_fence, require_unpaused
from squadbus.control.core.rules.moves import end_reservation, find
from squadbus.control.core.rules.policy import require_room_to_grow
from squadbus.control.core.transaction import Transaction, command, question
from squadbus.control.rows import Reservation
from squadbus.identity.keys import fingerprint
from squadbus.identity.names import member_of

MAX_HELD_PER_MEMBER = 1000  # paths and resources
_MOST_TASKS = 100


@command
def reserve(txn: Transaction, action: actions.Reserve) -> Reservation:
    require_unpaused(txn, None)
    try:
        paths = tuple(dict.fromkeys(map(normal_glob, action.paths)))
    except ValueError as error:
        raise Refused("bad_path", str(error)) from None
    resources = tuple(dict.fromkeys(name.strip().casefold() for name in action.resources))
    if not (paths or resources) or (paths and not action.repository):
        raise Refused("invalid", "Name a resource, or a path and its repository.")
    rows = txn.state.open(Reservation)
    held = sum(len(rows[id].paths) + len(rows[id].resources) for id in txn.state.reserved[txn.member])
    if held + len(paths) + len(resources) > MAX_HELD_PER_MEMBER:
        raise Refused("too_many_reservations", f"A member may hold {MAX_HELD_PER_MEMBER:,} paths. Use wider globs.")
    for other in _others(txn):
        clashes = [name for name in other.resources if name in resources]
        if not set(other.repository).isdisjoint(action.repository):
            clashes += (theirs for theirs in other.paths if any(overlap(theirs, ours) for ours in paths))
        if clashes:
            why = f" ({shorten(other.reason, 100)})" if other.reason else ""
            raise Refused("reserved", f"{other.holder} holds {clashes[0]}{why} as {other.id}. Ask it, or wait.")
    require_room_to_grow(txn)
    fence = next_fence(txn)
    id = "lock-" + fingerprint(str(fence), 8)
    expires = txn.now + round(action.lease * 1000)
    row = Reservation(
        id,
        txn.actor,
        fence,
        action.lease,
        expires,
        resources,
        action.repository,
        paths,
        action.reason,
        _tasks(txn, action),
    )
    return txn.create("reserved", row, text=f"{txn.actor} reserved {shorten(row.subject, 200)}")


def _tasks(txn: Transaction, action: actions.Reserve) -> tuple[str, ...]:
    if action.handoff is None:
        return tuple(txn.state.owned[txn.actor][:_MOST_TASKS]) if action.with_claims else ()
    if (handoff := find(txn, action.handoff)).owner != txn.actor:
        raise Refused("not_owner", f"You do not own {handoff.id}. Claim it before you reserve anything for it.")
    return (handoff.id,)


@command
def renew_reservation(txn: Transaction, action: actions.RenewReservation) -> Reservation:
    row = txn.state.open(Reservation).get(action.id)
    if row is None or row.fence != action.fence:
        raise Refused("stale_fence", f"The reservation {action.id} is over. Stop, and reserve again.")
    if row.holder != txn.actor:
        raise Refused("not_owner", f"{row.holder} holds {row.id}, and only its holder may renew it.")
    if action.adopt:
        row = txn.change("adopted", row, (), f"{row.id} has a new fence", fence=next_fence(txn))
        txn.tell_actor()
    return extend(txn, row)


@command
def unreserve(txn: Transaction, action: actions.Unreserve) -> list[str]:
    rows = txn.state.open(Reservation)
    if action.id is None:
        ending = [rows[id] for id in txn.state.reserved[txn.member] if rows[id].holder == txn.actor]
    elif action.id in rows:
        ending = [rows[action.id]]
    else:
        raise Refused("unknown_reservation", f"{action.id} is not held. `squadbus reservation list` shows what is.")
    for row in ending:
        if txn.actor not in (row.holder, member_of(row.holder)):
            txn.require_operator(f"end {row.holder}'s reservation")
        end_reservation(txn, row, f"{txn.actor} released it")
    return [row.id for row in ending]


def extend(txn: Transaction, row: Reservation) -> Reservation:
    return txn.change("renewed", row, expires=txn.now + round(row.lease * 1000))


@question
def reservations(txn: Transaction, action: actions.ListReservations) -> list[Reservation]:
    rows = txn.state.open(Reservation)
    return [rows[id] for id in sorted(rows) if id > (action.after or "")][: action.limit]


@question
def find_reservation(txn: Transaction, action: actions.FindReservation) -> Reservation | None:
    for other in _others(txn):
        if set(other.repository) & set(action.repository) and any(covers(glob, action.path) for glob in other.paths):
            return other
    return None


def _others(txn: Transaction) -> Iterator[Reservation]:
    return (row for _, row in sorted(txn.state.open(Reservation).items()) if row.holder != txn.actor)
