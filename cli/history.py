"""`squadbus history`, `delivery` and `why`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from squadbus.base.errors import Refused
from squadbus.base.text import one_line, shorten
from squadbus.bus.wire.history import GetIndexHealth, Record
from squadbus.changes.processes import git
from squadbus.changes.trees import find_commit
from squadbus.cli.common import connected
from squadbus.cli.moments import Moment
from squadbus.cli.output import Output, clock, print_json
from squadbus.control.rows import TABLES
from squadbus.sdk.agent import Agent
from squadbus.sdk.causes import Chain, explain

F = TypeVar("F", bound=Callable[..., Any])

_KINDS = frozenset(
    {"mail", "notice", "note", "ledger", "presence", "redaction", "refused", "turn", "edit", "spend", *TABLES}
)
_ROUTINE = {"skip_kinds": ("presence", "spend", "standby", "dismissed"), "skip_events": ("renewed",)}
_LINE_CHARACTERS = 300
_COMMITS_TRIED = 20
_ORIGINS = {
    "person": "{person} started it.",
    "offer": "That offer started it.",
    "unrecorded": "No earlier cause was recorded.",
    "unreadable": "Its cause is mail that you may not read, or is no longer in history.",
    "too_far": "The chain goes on. Ask again --at the time of its last line.",
}


def filter_options(function: F) -> F:
    options = [
        click.option("--since", type=Moment(), help="Such as 2h, 14:30, yesterday, monday 9am or 2027-03-05."),
        click.option("--until", type=Moment(end=True), help="A day includes the whole of it."),
        click.option(
            "--agent", "party", metavar="NAME", help="From, to or about this agent, or this member and its agents."
        ),
        click.option("--channel", metavar="NAME"),
        click.option("--thread", metavar="ID"),
        click.option("--handoff", "--about", metavar="ID", help="About this handoff, or this commit."),
        click.option("--kind", help="mail, handoff, pause, member, presence, ledger, note, or a note's own kind."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


async def filters_from(
    agent: Agent, out: Output, party: str | None, handoff: str | None, **others: Any
) -> dict[str, Any]:
    agent.on_history_progress = out.remark
    if None not in (others["since"], others["until"]) and others["since"] > others["until"]:
        raise Refused(
            "invalid", f"--since ({clock(others['since'])}) is later than --until ({clock(others['until'])})."
        )
    if others["kind"] is not None:
        others["kind"] = await _known_kind(agent, others["kind"])
    return others | {"agent": party and await agent.full_name(party), "about": handoff and handoff.strip().lower()}


async def _known_kind(agent: Agent, typed: str) -> str:
    kind = typed.strip().lower()
    if kind in _KINDS or await agent.history(kind=kind, limit=1):
        return kind
    known = ", ".join(sorted({*_KINDS, *(await agent.ask_history(GetIndexHealth())).kinds}))
    raise Refused("unknown_kind", f"No record is of the kind {typed[:60]!r}. Use one of: {shorten(known, 600)}.")


def describe_record(record: Record, whole: bool = False) -> str:
    who = record.sender + (f" (for {record.on_behalf_of})" if record.on_behalf_of else "")
    if record.kind == "mail":
        who += f" → {record.to}"
    text = record.text or " ".join(filter(None, [*record.about[:1], record.event]))
    text = text if whole else shorten(text, _LINE_CHARACTERS)
    files = "".join(f" [{attachment.name}]" for attachment in record.attachments)
    id = f"  ({record.id})" if record.event is None and record.kind != "presence" else ""
    return one_line(
        f"{clock(record.time)}  {record.kind:<11}  {who}: {text}{files}{' [redacted]' * record.redacted}{id}"
    )


def print_record(out: Output, record: Record, whole: bool = False) -> None:
    if out.as_json:
        print_json(msgspec.structs.asdict(record))
    else:
        click.echo(describe_record(record, whole))


@click.command()
@click.argument("words", nargs=-1)
@filter_options
@click.option("--text", "--search", "text", help="The same as WORDS.")
@click.option("--id", help="One message or note, in full.")
@click.option("--limit", "-n", type=click.IntRange(1), default=50, show_default=True, help="How many of the latest.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new records.")
@click.option("--all", "everything", is_flag=True, help="Also presence, renewals and running totals of spending.")
@connected
async def history(
    agent: Agent,
    out: Output,
    words: tuple[str, ...],
    text: str | None,
    limit: int,
    follow: bool,
    everything: bool,
    **options: Any,
) -> None:
    """List, search and follow what happened, oldest first.

    A record must hold all the WORDS. '"Two words"' is a phrase, and word* a prefix.
    """
    filters = await filters_from(agent, out, text=" ".join(filter(None, [*words, text])) or None, **options)
    if not (everything or options["kind"] or options["id"]):
        filters |= _ROUTINE
    if follow:
        async for record in agent.follow(limit=min(limit, 1000), **filters):
            print_record(out, record)
        return
    records = await agent.history(limit=limit + 1, **filters)
    if len(records) > limit:
        out.remark(f"These are the latest {limit}. Raise --limit, or use `squadbus replay` for all.")
    for record in records[-limit:]:
        print_record(out, record, whole=options["id"] is not None)
    if not records:
        out.remark("Nothing that you may read matches.")


@click.command()
@click.argument("id")
@connected
async def delivery(agent: Agent, out: Output, id: str) -> None:
    """Was a message stored, shown and answered? In a channel: shown to anyone, and answered by anyone."""
    agent.on_history_progress = out.remark
    found = await agent.delivery(id.strip())
    facts = {"stored": found.stored, "shown": found.shown, "answered": found.answered}
    lines = [f"{fact:<9} {'not yet' if time is None else clock(time)}" for fact, time in facts.items()]
    if found.shown_unknown:
        lines[1] = (
            "shown     unknown: the other squad cannot be asked, does not have it yet, or no longer shares its reader"
        )
    out.result(found, "\n".join([f"{found.id} to {found.to}", *lines]))


@click.command()
@click.argument("name", metavar="AGENT|HANDOFF|COMMIT|PATH")
@click.option("--at", type=Moment(end=True), help="Start from the last thing done before this time.  [default: now]")
@connected
async def why(agent: Agent, out: Output, name: str, at: int | None) -> None:
    """Follow an agent's last act, a handoff, a commit or a file back to the person or offer that started it."""
    agent.on_history_progress = out.remark
    try:
        chain = await explain(agent, name, at)
    except Refused as refusal:
        if refusal.code != "nothing_recorded" or (by_git := await _explain_by_git(agent, name, at)) is None:
            raise
        chain = by_git
    out.result(chain, _describe_chain(chain))


async def _explain_by_git(agent: Agent, typed: str, at: int | None) -> Chain | None:
    """This checkout may know what history does not: the commit that a branch names, and the commits of a path."""
    log = "--literal-pathspecs", "log", "--all", "--format=%H", f"-{_COMMITS_TRIED}", "--", typed
    with suppress(Refused):  # git may be missing
        for commit in (find_commit(Path(), typed) or git(Path(), *log, check=False).stdout.decode()).split():
            with suppress(Refused):
                return await explain(agent, commit, at)
    return None


def _describe_chain(chain: Chain) -> str:
    links = ["", *("holding" if step.inferred else "because" for step in chain.steps[1:])]
    lines = [f"{link:<8} {describe_record(step.record)}" for link, step in zip(links, chain.steps, strict=True)]
    return "\n".join([*lines, _ORIGINS[chain.origin].format(person=chain.person)])
