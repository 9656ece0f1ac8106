"""Who was shown which mail, and who answered it, as the index has it."""

from squadbus.bus.wire.history import Delivery
from squadbus.hub.history import terms
from squadbus.hub.history.index import Index, Located
from squadbus.hub.history.terms import term

_IS_MAIL = f"({term(terms.KIND, 'mail')} OR {term(terms.KIND, 'notice')})"


def cursor_mark(lane: str, reader: str) -> str:
    return f"{lane} {reader}"


def reissue_mark(lane: str, id: str, what: str = "place") -> str:
    """Holds the place or the time at which a redacted message was sent again."""
    return f"reissued {what} {lane} {id}"


def track(index: Index, id: str, reader: str | None) -> Delivery | None:
    if (found := next(index.matching(terms.match(reader, term(terms.ID, id), _IS_MAIL)), None)) is None:
        return None
    mail, to, answers = found.record, found.record.to or "", term(terms.ANSWERS, id)
    if to.startswith("#"):
        conditions = [f"({answers} NOT {term(terms.SENDER, mail.sender)})"]
    else:
        conditions = [answers, term(terms.SENDER, to)]
    answer = next(index.matching(terms.match(reader, *conditions)), None)
    return Delivery(id, to, mail.time, _shown(index, found), answer.record.time if answer else None)


def track_from(index: Index, id: str, squad: str) -> Delivery | None:
    """Mail that came from a linked squad, for that squad's eyes."""
    copies = index.matching(terms.match(None, term(terms.ID, id), _IS_MAIL))
    found = next((copy for copy in copies if copy.record.sender.endswith(f"@{squad}")), None)
    return found and Delivery(id, found.record.to or "", found.record.time, _shown(index, found))


def _shown(index: Index, found: Located) -> int | None:
    author = found.record.sender if found.lane.startswith("#") else ""
    shown = index.first_shown(found.lane, found.place, other_than=author)
    reissued = index.mark(reissue_mark(found.lane, found.record.id, "time"))
    if reissued is None or (shown is not None and shown < reissued):
        return shown
    return index.first_shown(found.lane, _place(index, found), other_than=author)  # cursors skip what was erased


def yet_to_be_shown(index: Index, id: str, lane: str, place: int) -> tuple[str, ...]:
    """The readers for whom the copy of a message at this place is still pending."""
    copies = index.matching(terms.match(None, term(terms.ID, id), _IS_MAIL))
    found = next((copy for copy in copies if copy.lane == lane), None)
    if found is None or _place(index, found) != place:
        return ()
    if not lane.startswith("#"):
        return () if index.first_shown(lane, place) else (found.record.to or "",)
    behind = (name for name, cursor in index.marks_from(cursor_mark(lane, "")) if cursor <= place)
    return tuple(name for name in behind if name != found.record.sender and not index.was_taken(lane, place, name))


def _place(index: Index, found: Located) -> int:
    return index.mark(reissue_mark(found.lane, found.record.id)) or found.place
