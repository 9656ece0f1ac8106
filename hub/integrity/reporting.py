"""Telling of a loss: the operators, and the reader and sender of each lost message that history's index knew."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping

from squadbus.bus.directory import Member
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Model
from squadbus.bus.wire.limits import MAX_FRAME_ITEMS, MAX_INTEGER
from squadbus.bus.wire.mail import Mail
from squadbus.control.audit.gaps import Missing
from squadbus.hub.alerts import Announcer, operator_ids
from squadbus.hub.history.deliveries import yet_to_be_shown
from squadbus.hub.history.index import Index
from squadbus.hub.integrity.scan import describe

ABOUT = "storage"  # what alerts of a loss are about
_MOST_LISTED = 200


class LostMail(Model, frozen=True):
    id: str
    sender: str
    to: str
    unread_by: tuple[str, ...]


def lost_mail(index: Index, loss: Missing) -> Iterator[LostMail]:
    for entry in index.entries():
        if entry.lane and _stream_of(entry.lane) == loss.stream:
            sequence = entry.place // (MAX_FRAME_ITEMS + 1)
            span = bisect_right(loss.spans, (sequence, MAX_INTEGER)) - 1
            if span >= 0 and sequence <= loss.spans[span][1]:
                mail = entry.record
                yield LostMail(
                    mail.id, mail.sender, mail.to or "", yet_to_be_shown(index, mail.id, entry.lane, entry.place)
                )


async def report(announcer: Announcer, members: Mapping[str, Member], loss: Missing, mail: list[LostMail]) -> None:
    """The note comes last, so that a crash makes it tell twice rather than not at all."""
    concerning = defaultdict(list)
    for one in (one for one in mail if one.unread_by):
        for address in {one.sender, *one.unread_by}:
            concerning[address].append(one)
    for address, lost in concerning.items():
        name, _, agent = address.partition("/")
        if name in members and "@" not in address:
            listed = ", ".join(f"{one.id} from {one.sender} to {one.to}" for one in lost[:_MOST_LISTED])
            more = f", and {len(lost) - _MOST_LISTED:,} more" * (len(lost) > _MOST_LISTED)
            text = f"The hub's disk has lost unread mail, which its sender must send again: {listed}{more}."
            data = {"undelivered": [one.id for one in lost[:_MOST_LISTED]]}
            await announcer.mail(members[name].id, agent or None, Mail(text, data))
    what = f"The hub's disk has lost {describe(loss, members)}."
    told = operator_ids(members) + [one.id for one in members.values() if subjects.inbox_stream(one.id) == loss.stream]
    advice = "An operator should check that disk, and run `squadbus repair` there to see exactly what is lost."
    await announcer.alert(told, "storage_damaged", ABOUT, f"{what} {advice}")
    await announcer.account_for("lost", loss, what)


def _stream_of(lane: str) -> str:
    if lane.startswith("#"):
        return subjects.CHANNELS
    return subjects.LINKS if "@" in lane else subjects.inbox_stream(lane.partition(".")[0])
