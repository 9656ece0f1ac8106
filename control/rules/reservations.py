"""Leased, fenced locks on named resources and on paths. One agent's reservations may overlap each other."""

from collections.abc import Iterator

from squadbus.bus.text import shorten
from squadbus.control import governance_actions as actions
from squadbus.control.globs import covers, normal_glob, overlap
from squadbus.control.rows import Reservation
from squadbus.control.rules.claims import next_fence, require_unpaused
from squadbus.control.turn import Turn, command, question
from squadbus.identity.errors import Refused
from squadbus.identity.keys import fingerprint
from squadbus.identity.names import member_of

MAX_HELD_PER_MEMBER = 1000  # paths and resources
_PAGE = 25


@command
def reserve(turn: Turn, action: actions.Reserve) -> Reservation:
    require_unpaused(turn, None)
    try:
        paths = tuple(dict.fromkeys(map(normal_glob, action.paths)))
    except ValueError as error:
        raise Refused("bad_path", str(error)) from None
    resources = tuple(dict.fromkeys(name.strip().casefold() for name in action.resources))
    if not (paths or resources) or (paths and not action.repository):
        raise Refused("invalid", "Name a resource, or a path and its repository.")
    rows = turn.state.open(Reservation)
    held = sum(len(rows[id].paths) + len(rows[id].resources) for id in turn.state.reserved[turn.member])
    if held + len(paths) + len(resources) > MAX_HELD_PER_MEMBER:
        raise Refused("too_many_reservations", f"A member may hold {MAX_HELD_PER_MEMBER:,} paths. Use wider globs.")
    for other in _others(turn):
        clashes = [name for name in other.resources if name in resources]
        if not set(other.repository).isdisjoint(action.repository):
            clashes += (theirs for theirs in other.paths if any(overlap(theirs, ours) for ours in paths))
        if clashes:
            why = f" ({shorten(other.reason, 100)})" if other.reason else ""
            raise Refused("reserved", f"{other.holder} holds {clashes[0]}{why} as {other.id}. Ask it, or wait.")
    fence = next_fence(turn)
    id = "lock-" + fingerprint(str(fence), 8)
    expires = turn.now + round(action.lease * 1000)
    row = Reservation(id, turn.actor, fence, action.lease, expires, resources, action.repository, paths, action.reason)
    return turn.create("reserved", row, text=f"{turn.actor} reserved {shorten(row.subject, 200)}")


@command
def renew_reservation(turn: Turn, action: actions.RenewReservation) -> Reservation:
    row = turn.state.open(Reservation).get(action.id)
    if row is None or row.fence != action.fence:
        raise Refused("stale_fence", f"The reservation {action.id} is over. Stop, and reserve again.")
    if row.holder != turn.actor:
        raise Refused("not_owner", f"{row.holder} holds {row.id}, and only its holder may renew it.")
    return extend(turn, row)


@command
def unreserve(turn: Turn, action: actions.Unreserve) -> list[str]:
    rows = turn.state.open(Reservation)
    if action.id is None:
        ending = [rows[id] for id in turn.state.reserved[turn.member] if rows[id].holder == turn.actor]
    elif action.id in rows:
        ending = [rows[action.id]]
    else:
        raise Refused("unknown_reservation", f"{action.id} is not held. `squadbus reservation list` shows what is.")
    for row in ending:
        if turn.actor not in (row.holder, member_of(row.holder)):
            turn.require_operator(f"end {row.holder}'s reservation")
        end_reservation(turn, row, f"{turn.actor} released it")
    return [row.id for row in ending]


def extend(turn: Turn, row: Reservation) -> Reservation:
    return turn.change("renewed", row, expires=turn.now + round(row.lease * 1000))


def end_reservation(turn: Turn, row: Reservation, why: str) -> None:
    turn.remove("unreserved", row, [row.holder], f"{row.holder} no longer holds {shorten(row.subject, 200)}: {why}")


@question
def reservations(turn: Turn, action: actions.ListReservations) -> list[Reservation]:
    rows = turn.state.open(Reservation)
    return [rows[id] for id in sorted(rows) if id > (action.after or "")][:_PAGE]


@question
def find_reservation(turn: Turn, action: actions.FindReservation) -> Reservation | None:
    for other in _others(turn):
        if set(other.repository) & set(action.repository) and any(covers(glob, action.path) for glob in other.paths):
            return other
    return None


def _others(turn: Turn) -> Iterator[Reservation]:
    return (row for _, row in sorted(turn.state.open(Reservation).items()) if row.holder != turn.actor)
