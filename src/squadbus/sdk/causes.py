"""Following what an agent did back to the person or the offer that started it."""

from collections.abc import Awaitable, Callable
from typing import Literal

from squadbus.bus.wire.frames import Model
from squadbus.bus.wire.history import Record
from squadbus.identity.names import HUB, member_of

Find = Callable[..., Awaitable[list[Record]]]
Origin = Literal["person", "offer", "unrecorded", "unreadable", "too_far"]
_MOST_STEPS = 200


class Step(Model, frozen=True):
    record: Record
    inferred: bool = False  # the step after it named no cause, but its agent had claimed this


class Chain(Model, frozen=True, omit_defaults=False):
    steps: list[Step]  # from the agent's act back to its origin
    origin: Origin
    person: str | None = None


async def trace(find: Find, act: Record) -> Chain:
    """Each step looks only at earlier records, so causes that name each other cannot make it loop."""
    steps = [Step(act)]
    while len(steps) < _MOST_STEPS:
        record = steps[-1].record
        if person := _person_behind(record):
            return Chain(steps, "person", person)
        if cause := record.cause or record.reply_to or _subject_of(record):
            if (earlier := await _look_up(find, cause, record.position)) is None:
                return Chain(steps, "unreadable")
            steps.append(Step(earlier))
        elif claimed := await _claim_held(find, record):
            steps.append(Step(claimed, inferred=True))
        else:
            return Chain(steps, "offer" if record.kind == "handoff" else "unrecorded")
    return Chain(steps, "too_far")


def _person_behind(record: Record) -> str | None:
    if "/" not in record.sender and record.sender.partition("@")[0] != HUB:
        return record.sender
    typed = record.kind == "turn" and isinstance(record.data, dict) and record.data.get("started_by") == "person"
    return member_of(record.sender) if typed else None


def _subject_of(record: Record) -> str | None:
    """The handoff that a notice or a later event is about."""
    is_offer = record.kind == "handoff" and "offerer" in (record.data or ())
    return record.about[0] if record.kind in ("notice", "handoff") and not is_offer else None


async def _look_up(find: Find, cause: str, before: int) -> Record | None:
    found = await find(kind="handoff", about=cause, after=0, before=before, limit=1)
    found = found or await find(id=cause, before=before, limit=1)
    found = found or await find(kind="ledger", about=cause, before=before, limit=1)
    return found[0] if found else None


async def _claim_held(find: Find, record: Record) -> Record | None:
    if record.kind == "turn":  # its note says for itself that nothing on the bus started it
        return None
    for claimed in reversed(await find(kind="handoff", sender=record.sender, before=record.position, limit=20)):
        if (claimed.data or {}).get("owner") == record.sender:
            since = await find(kind="handoff", about=claimed.about[0], after=claimed.position, before=record.position)
            if not any("owner" in (event.data or ()) for event in since):
                return claimed
    return None
