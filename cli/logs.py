"""`squadbus logs`."""

import sys

import click

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.text import printable, shorten
from squadbus.cli.acting import require_person
from squadbus.cli.common import connect, local
from squadbus.cli.moments import Moment
from squadbus.cli.output import Output, clock
from squadbus.identity.home import Home
from squadbus.identity.names import Address
from squadbus.views.logs import LINES, Line, Log, agent_log, handoff_log, owned_log

_TEXT_LINES, _LINE_CHARACTERS = 8, 400
_COLOURS = {"prompt": "cyan", "said": "green", "tool": "yellow", "permission": "magenta"}


@click.command()
@click.argument("subject", metavar="AGENT|HANDOFF")
@click.option("--since", type=Moment(), help="Such as 2h, or yesterday.")
@click.option("--limit", "-n", type=click.IntRange(0), default=LINES, show_default=True, help="The latest; 0 for all.")
@click.option("--full", is_flag=True, help="Do not shorten long prompts, calls and output.")
@local
async def logs(out: Output, as_agent: str | None, subject: str, since: int | None, limit: int, full: bool) -> None:
    """Show what one of your agents on this device said and did, or what they did on one handoff."""
    require_person("read an agent's log")
    if as_agent:
        raise Refused("not_a_person", "Only a person may read an agent's log. Leave out --as.")
    log = await _read(out, subject.strip().lower(), since or 0, limit or sys.maxsize)
    if log.earlier:
        out.remark(f"{log.earlier:,} earlier entries are left out. `--limit 0` shows all.")
    several = len({line.agent for line in log.lines}) > 1
    for line in log.lines:
        out.styled(line, _styled(line, several, full))


async def _read(out: Output, subject: str, since: int, limit: int) -> Log:
    home = Home()
    member, _, name = subject.rpartition("/")
    if "@" in subject or member not in ("", home.device.member):
        raise Refused("not_yours", f"Only its own person can read the log of {subject}, on the device where it ran.")
    Address.parse(f"{home.device.member}/{name}")
    if (log := agent_log(home.path, name, since=since, limit=limit)).lines:
        return log
    try:
        async with connect(None) as person:
            log = await handoff_log(person, name, since=since, limit=limit)
    except Unreachable:
        if not (log := owned_log(home.path, name, {}, since=since, limit=limit)).lines:
            raise
        out.remark("The hub does not answer, so this is only what `squadbus work` logged.")
    if not log.lines:
        raise Refused(
            "no_log",
            f"This device has no log of an agent or a handoff called {name}{' since then' if since else ''}. "
            "A log stays on the device where the agent ran, for as long as its vendor keeps the transcript.",
        )
    return log


def _styled(line: Line, with_agent: bool, full: bool) -> str:
    """Later lines are indented, so that an agent's words cannot pass for another entry."""
    rows = printable(line.text).strip().splitlines() or [""]
    if not full and line.kind != "said":
        hidden = len(rows) - _TEXT_LINES
        rows = [shorten(row, _LINE_CHARACTERS) for row in rows[: _TEXT_LINES + (hidden == 1)]]
        rows += [f"({hidden} more lines; --full shows them)"] if hidden > 1 else []
    start = f"{clock(line.time)}  {f'{line.agent}  ' if with_agent else ''}"
    label = f"{line.kind:<6}  "
    text = f"\n{' ' * len(start + label)}".join(rows)
    return click.style(start, dim=True) + click.style(label, fg=_COLOURS.get(line.kind)) + text
