"""Following what was done back to the person or the offer that started it."""

import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Literal

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Model
from squadbus.bus.wire.history import Record
from squadbus.identity.names import HUB, member_of
from squadbus.sdk.paging import ask_each

if TYPE_CHECKING:
    from squadbus.sdk.records import Recording

Find = Callable[..., Awaitable[list[Record]]]
Origin = Literal["person", "offer", "unrecorded", "unreadable", "too_far"]
_MOST_STEPS = 200
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_ACTS = ("mail", "turn", "handoff")
_ON_CODE = ("handoff", "edit", "merge", "attestation")  # what tells most of a commit comes first
_CANDIDATES = 50


class Step(Model, frozen=True):
    record: Record
    inferred: bool = False  # the step after it named no cause, but its agent had claimed this


class Chain(Model, frozen=True, omit_defaults=False):
    steps: list[Step]  # from the agent's act back to its origin
    origin: Origin
    person: str | None = None


async def explain(reader: "Recording", subject: str, at: int | None) -> Chain:
    """The subject is a handoff's id, an agent, a commit's id or a file's path in its repository."""
    find, subject = partial(reader.history, until=at), subject.strip()
    acts = await find(kind="handoff", about=subject.lower(), limit=1) if re.search(r"-\d+$", subject) else []
    if not acts and (address := await _address(reader, subject)):
        acts = [*chain(*await ask_each(lambda kind: find(sender=address, kind=kind, limit=1), _ACTS))]
    elif not acts and _COMMIT.fullmatch(subject.lower()):
        acts = await _on_commit(find, subject.lower())
    elif not acts:
        acts = await _on_path(find, subject.removeprefix("./"))
    if not acts:
        raise Refused(
            "nothing_recorded",
            f"History has no agent, handoff, commit or file {subject[:200]} that you may read by then.",
        )
    return await trace(reader.history, max(acts, key=lambda act: act.position))


async def _address(reader: "Recording", typed: str) -> str | None:
    try:
        return await reader.full_name(typed)
    except Refused as refusal:
        if refusal.code.startswith("ambiguous"):
            raise
        return None


async def _on_commit(find: Find, commit: str) -> list[Record]:
    for kind in _ON_CODE:
        if found := await find(kind=kind, text=f"{commit}*", limit=1) or await find(kind=kind, about=commit, limit=1):
            return found
    return []


async def _on_path(find: Find, path: str) -> list[Record]:
    """Work that changed the file, and not work that only speaks of it."""
    phrase = '"' + path.replace('"', " ") + '"'
    found = [record for kind in ("handoff", "edit") for record in await find(kind=kind, text=phrase, limit=_CANDIDATES)]
    return [record for record in found if any(f"/{one}".endswith(f"/{path}") for one in _paths_in(record))]


def _paths_in(record: Record) -> Iterator[str]:
    if record.kind == "edit":
        yield from record.about
    elif isinstance(record.data, dict):
        result = record.data.get("result_data")
        paths = result.get("paths") if isinstance(result, dict) else None
        yield from map(str, paths if isinstance(paths, list) else ())
        yield from (proof["attachment"]["name"] for proof in record.data.get("proof", ()) if proof.get("attachment"))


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
