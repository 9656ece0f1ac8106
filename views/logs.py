"""What an agent said and did, from its vendor's transcripts and from `squadbus work`. It never leaves this device."""

import asyncio
import heapq
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.growing_file import GrowingFile
from squadbus.sdk.agent import Agent
from squadbus.supervisor.ownership import Ownership
from squadbus.supervisor.store import Folder, Store
from squadbus.supervisor.usage import Span
from squadbus.vendors.session_index import sessions_of
from squadbus.vendors.transcripts import TRANSCRIPTS, Search, Source
from squadbus.work.log import Kind, read_log

LINES = 200
_CLAIM_SECONDS = 2  # The call that claims work, and the one that ends it, lie just outside the time it was owned.
_LAST_WORDS_SECONDS = 60


class Line(msgspec.Struct, frozen=True):
    time: int  # In milliseconds.
    agent: str  # Its own name, without its member's.
    kind: Kind
    text: str  # An agent's or a tool's words: show them as text.
    handoff: str | None = None


class Log(msgspec.Struct, frozen=True):
    lines: list[Line]  # The latest, oldest first.
    earlier: int  # How many were left out.


def agent_log(home: Path, name: str, *, since: int = 0, limit: int = LINES) -> Log:
    """Of one of this device's agents, by its own name. It needs no hub, and blocks."""
    return _latest(_worked(home, agent=name) or _transcribed(home, name, since / 1000), since, limit)


async def handoff_log(person: Agent, handoff: str, *, since: int = 0, limit: int = LINES) -> Log:
    """What this device's agents said and did while they owned a handoff."""
    if person.session.me.agent:
        raise Refused("not_a_person", "Only a person may read an agent's log.")
    ownership = Ownership(person.session.me.member)
    async for record in person.replay(kind="handoff", about=handoff):
        if record.about[0] == handoff:
            ownership.learn(record)
    return await asyncio.to_thread(owned_log, person.home.path, handoff, ownership.spans, since=since, limit=limit)


def owned_log(home: Path, handoff: str, owners: dict[str, list[Span]], *, since: int, limit: int) -> Log:
    """Without `owners`, which come from the hub, it has only what `squadbus work` logged."""
    lines = _worked(home, task=handoff)
    for name in owners.keys() - {line.agent for line in lines}:
        heard = sorted(_transcribed(home, name, owners[name][0].start - _CLAIM_SECONDS), key=lambda line: line.time)
        lines += [msgspec.structs.replace(line, handoff=handoff) for line in _during(heard, owners[name])]
    return _latest(lines, since, limit)


def _during(lines: Iterable[Line], spans: Sequence[Span]) -> Iterator[Line]:
    """With what the agent said straight after, which is usually its account of the work."""
    follows_work = False
    for line in lines:
        at, ends = line.time / 1000, [span.end or math.inf for span in spans]
        if any(span.start - _CLAIM_SECONDS <= at <= end for span, end in zip(spans, ends, strict=True)):
            follows_work = True
        elif line.kind not in ("output", "said") or all(not 0 <= at - end < _LAST_WORDS_SECONDS for end in ends):
            follows_work = False
        if follows_work:
            yield line


def _latest(lines: Iterable[Line], since: int, limit: int) -> Log:
    kept: list[tuple[int, int, Line]] = []
    count = 0
    for count, line in enumerate((line for line in lines if line.time >= since and line.text.strip()), 1):
        (heapq.heappush if len(kept) < limit else heapq.heappushpop)(kept, (line.time, count, line))
    return Log([line for _, _, line in sorted(kept)], count - len(kept))


def _worked(home: Path, task: str | None = None, agent: str | None = None) -> list[Line]:
    entries = read_log(home, task, agent)
    return [Line(round(each.at * 1000), each.agent, each.kind, each.text, each.task) for each in entries]


def _transcribed(home: Path, name: str, since: float) -> Iterator[Line]:
    sources: dict[tuple[str, Source], None] = {}
    store = Store(home)
    for record, status in store.statuses():
        if name in (record.name, status.name) and record.vendor:
            ids = {record.session} if record.session else set()
            search = Search(Path(record.data_folder), record.cwd, record.process.started, ids, status.sources)
            sources |= dict.fromkeys(_found(record.vendor, search))
        elif name == record.name:
            yield from _printed(name, store.folder(record.id))
    for session in sessions_of(home, name):
        if transcripts := TRANSCRIPTS.get(session.vendor):
            known = [Source(session.transcript)] if session.transcript else []
            search = Search(transcripts.folder(os.environ), "", session.at, {session.session}, known)
            sources |= dict.fromkeys(_found(session.vendor, search))
    for vendor, source in sources:
        with suppress(OSError):  # Vendors delete old transcripts.
            if source.session or Path(source.path).stat().st_mtime >= since:
                for at, kind, text in TRANSCRIPTS[vendor].utterances(source):
                    yield Line(round(at * 1000), name, kind, text)


def _found(vendor: str, search: Search) -> Iterator[tuple[str, Source]]:
    yield from ((vendor, source) for source in search.known)
    with suppress(OSError):
        yield from ((vendor, source) for source in TRANSCRIPTS[vendor].certain(search))


def _printed(name: str, folder: Folder) -> Iterator[Line]:
    """A command's output has no times of its own, so it all gets the time of the last."""
    for path in (folder.output, folder.errors):
        with suppress(OSError):
            at, file = round(path.stat().st_mtime * 1000), GrowingFile(path)
            yield from (Line(at, name, "output", line.decode(errors="replace").rstrip()) for line in file.new_lines())
            yield Line(at, name, "output", file.unfinished.decode(errors="replace"))
