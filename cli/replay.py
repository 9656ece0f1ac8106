"""`squadbus replay`, and `status --at`. Both only read."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import click
import msgspec

from squadbus.base.text import one_line
from squadbus.bus.wire.history import Record
from squadbus.cli.common import connected
from squadbus.cli.history import filter_options, filters_from, print_record
from squadbus.cli.output import Output, clock
from squadbus.cli.status_lines import describe_member, describe_status, with_all_pauses
from squadbus.sdk.agent import Agent

_LONGEST_SILENCE_SECONDS = 2.0
_LISTED = 20


@click.command()
@filter_options
@click.option("--speed", type=click.FloatRange(0, min_open=True), help="1 keeps the original pace, less long silences.")
@click.option("--watch", is_flag=True, help="Play it in the live view: space pauses, n steps, + and - set the speed.")
@connected
async def replay(agent: Agent, out: Output, speed: float | None, watch: bool, **options: Any) -> None:
    """Play any range of history in order. It acts on nothing."""
    filters = await filters_from(agent, out, **options)
    if watch:
        from squadbus.tui.replay import play

        await agent.history(limit=1)  # any catching up shows its progress before the screen is taken
        agent.on_history_progress = None
        await play(agent.squad.name, agent.replay(**filters), _before(agent, options["since"]), speed or 1.0)
        return
    previous = None
    async for record in agent.replay(**filters):
        if speed is not None and previous is not None:
            await asyncio.sleep(min((record.time - previous) / 1000 / speed, _LONGEST_SILENCE_SECONDS))
        previous = record.time
        print_record(out, record, whole=True)
    if previous is None:
        out.remark("Nothing that you may read matches.")


async def _before(agent: Agent, since: int | None) -> AsyncIterator[Record]:
    for kind in ("ledger", "presence") if since else ():
        async for record in agent.replay(kind=kind, until=(since or 0) - 1):
            yield record


async def show_status_at(agent: Agent, out: Output, at: int, batch: str | None, full: bool) -> None:
    agent.on_history_progress = out.remark
    past = await agent.status_at(at, batch)
    listed = past.handoffs if full else past.handoffs[:_LISTED]
    mine = with_all_pauses(past.status, past.paused)
    lines = [f"At {clock(at)}", *describe_status(mine)]
    lines += [f"{row.id}  {row.state:<9} {row.owner or '-'}  {one_line(row.title)}" for row in listed]
    if len(listed) < len(past.handoffs):
        lines.append(f"and {len(past.handoffs) - len(listed)} more open: --full lists them")
    if full:
        lines += map(describe_member, past.members)
    others = {"at": at, "members": past.members, "handoffs": past.handoffs}
    out.result(msgspec.to_builtins(mine) | others, "\n".join(lines))
