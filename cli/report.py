"""`squadbus report`."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from squadbus.base.text import one_line, shorten
from squadbus.cli.common import connected
from squadbus.cli.moments import Moment
from squadbus.cli.output import Output
from squadbus.sdk.agent import Agent
from squadbus.views.report import Report, Task, load_report
from squadbus.views.wording import duration

_ROWS = 30
_MARKUP = re.compile(r"[\\`*_\[\]<>|#!&~$]")
_MENTION_OR_LINK = re.compile(r"@|:(?=//)|(?<=www)\.")


class _Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


@click.command()
@click.option("--since", type=Moment(), help="Such as 8h or yesterday 6pm.  [default: 24h, or the start of --batch]")
@click.option("--batch", metavar="NAME", help="Only this batch's work.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request or a chat.")
@click.option("--full", is_flag=True, help=f"Every row, and not only the first {_ROWS} of each table.")
@connected
async def report(agent: Agent, out: Output, since: int | None, batch: str | None, markdown: bool, full: bool) -> None:
    """Sum up what merged, what is stuck and why, how long work waited for a person, and what it cost."""
    agent.on_history_progress = out.remark
    found = await load_report(agent, since=since, batch=batch)
    name = f"{found.squad}, batch {found.batch}" if found.batch else found.squad
    title = f"{name}, since {time.strftime('%Y-%m-%d %H:%M', time.localtime(found.since / 1000))}"
    out.result(found, f"# {title}\n\n{_summary(found)}" if markdown else f"{title}\n{_summary(found)}")
    for table in () if out.as_json else _tables(found):
        if rows := table.rows if full else table.rows[:_ROWS]:
            (_print_markdown if markdown else _print_text)(out, table._replace(rows=rows))
        if left_out := len(table.rows) - len(rows):
            click.echo(f"\nAnd {left_out:,} more: --full lists them.")


def _summary(report: Report) -> str:
    counts = {"merged": len(report.merged), "done without a merge": len(report.done), "stuck": len(report.stuck)}
    work = ", ".join(f"{count:,} {state}" for state, count in (counts | report.open).items() if count)
    waited = (
        f"Work waited {duration(report.waited_seconds)} for a person."
        if report.waits
        else "Nothing waited for a person."
    )
    cost = f"Cost in all: {report.total.cost}." if report.total else "No agent reported any cost."
    return f"{work or 'No work'}. {waited} {cost}"


def _tables(report: Report) -> Iterator[_Table]:
    stuck = [(task.id, task.state, shorten(task.title, 50), shorten(task.result, 300)) for task in report.stuck]
    yield _Table("Stuck", ("task", "state", "title", "why"), stuck)
    for title, tasks in (("Merged", report.merged), ("Done", report.done)):
        yield _Table(title, ("task", "commit", "branch", "by", "cost", "title"), list(map(_finished, tasks)))
    waits = [
        (wait.about, wait.kind, duration(wait.seconds) + ("" if wait.is_over else " so far"), shorten(wait.text, 80))
        for wait in report.waits
    ]
    yield _Table("Waited for a person", ("item", "kind", "for", "what"), waits)
    for key, sums in report.cost.items():
        costs = [(name, f"{usage.tokens:,}" if usage.tokens else "unknown", usage.cost) for name, usage in sums.items()]
        yield _Table(f"Cost by {key}", (key, "tokens", "cost"), costs)


def _finished(task: Task) -> tuple[str, ...]:
    cost = task.usage.cost if task.usage else "unknown"
    return task.id, (task.commit or "")[:10], task.branch or "", task.by or "", cost, shorten(task.title, 80)


def _print_text(out: Output, table: _Table) -> None:
    click.secho(f"\n{table.title}", bold=True)
    out.table(table.rows, table.headings, lambda row: row)


def _print_markdown(_: Output, table: _Table) -> None:
    rows = [[heading.capitalize() for heading in table.headings], ["---"] * len(table.headings)]
    rows += [[_as_text(cell) for cell in row] for row in table.rows]
    click.echo("\n".join([f"\n## {table.title}\n", *(f"| {' | '.join(row)} |" for row in rows)]))


def _as_text(cell: str) -> str:
    """Forges find mentions and links even between escapes, so those get an invisible break."""
    return _MENTION_OR_LINK.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", one_line(cell)))
