"""What can be opened from an item: a task's diff and log, its evidence, and attached files."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from textwrap import indent
from typing import Literal, NamedTuple

from squadbus.base.errors import Refused
from squadbus.base.files import write_private
from squadbus.bus.wire.frames import Attachment
from squadbus.bus.wire.history import Record
from squadbus.changes.processes import git
from squadbus.control.rows import Handoff
from squadbus.presence.model import Presence
from squadbus.sdk.agent import Agent
from squadbus.views.items import Item
from squadbus.views.logs import Log, agent_log, handoff_log
from squadbus.views.source import Lookup, Source
from squadbus.views.wording import clock
from squadbus.work.names import work_name
from squadbus.work.store import repository_of

MOST_SHOWN_BYTES = 2_000_000  # anything larger is saved, and not shown
_LOG_ENTRIES = 1000
_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_PLAIN = "--no-color", "--no-ext-diff", "--no-textconv"


class Document(NamedTuple):
    key: str  # "diff", "log", or a file's SHA-256
    name: str
    source: Attachment | Handoff | Presence
    kind: Literal["diff", "log", "file"] = "file"
    role: str = ""  # such as "test report"


async def look_up(source: Source, item: Item | None) -> list[Document]:
    return [] if item is None else documents_of(await source.look_up(item, 1))


def documents_of(lookup: Lookup) -> list[Document]:
    match lookup.task or lookup.item:
        case Handoff() as handoff:
            roles = {one.attachment: one.kind.replace("_", " ") for one in handoff.proof}
            diff = Document("diff", f"{handoff.id}.diff", handoff, "diff")
            log = Document("log", f"{handoff.id}.log", handoff, "log")
            return [*([diff, log] if handoff.fence else []), *(_file(one, roles.get(one, "")) for one in handoff.files)]
        case Presence() as agent:
            return [Document("log", f"{agent.name.replace('/', '-')}.log", agent, "log")]
        case Record() as record:
            return [_file(one) for one in record.attachments]
    return []


async def read(agent: Agent, document: Document) -> AsyncIterator[bytes]:
    match source := document.source:
        case Attachment():
            async for piece in agent.read_attachment(source):
                yield piece
        case Handoff() if document.kind == "diff":
            yield await asyncio.to_thread(_diff, agent.home.path, source)
        case _:
            yield _as_text(await _log(agent, source, sys.maxsize)).encode()


async def read_text(agent: Agent, document: Document) -> str | None:
    """None if it is not text, or too large to show. Of a log, which only grows, it is the latest part."""
    if document.kind == "log" and not isinstance(document.source, Attachment):
        return _as_text(await _log(agent, document.source, _LOG_ENTRIES))
    if isinstance(document.source, Attachment) and document.source.size > MOST_SHOWN_BYTES:
        return None
    content = b"".join([piece async for piece in read(agent, document)])
    return None if b"\0" in content or len(content) > MOST_SHOWN_BYTES else content.decode(errors="replace")


async def save(agent: Agent, document: Document, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(document.source, Attachment):
        return await agent.save_attachment(document.source, folder)
    write_private(path := folder / document.name, b"".join([piece async for piece in read(agent, document)]))
    return path


def _file(file: Attachment, role: str = "") -> Document:
    return Document(file.sha256, file.name, file, "diff" if file.name.endswith((".diff", ".patch")) else "file", role)


def _diff(home: Path, handoff: Handoff) -> bytes:
    """Code travels by git, so it is looked for in this machine's checkouts."""
    given = (one.digest for one in handoff.current_proof if one.kind == "commit")
    if commits := list(filter(_COMMIT.fullmatch, given)):
        command = "show", *_PLAIN, "--diff-merges=first-parent", "--format=commit %h%n%s", *commits
    elif handoff.batch:
        command = "diff", *_PLAIN, f"squadbus/{handoff.batch}...squadbus/{handoff.batch}.{work_name(handoff)}"
    else:
        raise Refused("no_diff", f"{handoff.id} has no commit as evidence, so there is no diff to show.")
    for repository in filter(None, (handoff.batch and repository_of(home, handoff.batch), Path.cwd())):
        if (done := git(Path(repository), *command, "--", check=False)).returncode == 0:
            return done.stdout
    if commits:
        advice = "Fetch it, and start this view in that repository."
        raise Refused("no_diff", f"The commit {commits[0][:12]} is not in a checkout here. {advice}")
    raise Refused("no_diff", f"{handoff.id} has no commit as evidence, and no branch on this machine.")


async def _log(person: Agent, of: Handoff | Presence, limit: int) -> Log:
    log = None
    if isinstance(of, Handoff):
        log = await handoff_log(person, of.id, limit=limit)
    elif of.name.startswith(f"{person.name}/"):
        log = await asyncio.to_thread(agent_log, person.home.path, of.name.partition("/")[2], limit=limit)
    if log is None or not log.lines:
        raise Refused("no_log", "There is no log here. A log stays on the machine where its agent ran.")
    return log


def _as_text(log: Log) -> str:
    """An entry's text is indented, so that it cannot pass for another entry."""
    left_out = [f"{log.earlier:,} earlier entries are left out. `squadbus logs --limit 0` prints them all.\n"]
    entries = (f"{clock(line.time)} {line.agent} {line.kind}\n{indent(line.text, '  ')}\n" for line in log.lines)
    return "".join([*(left_out if log.earlier else ()), *entries])
