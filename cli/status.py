"""`squadbus status`."""

from collections.abc import Iterator

import click
import msgspec

from squadbus.cli.common import connected
from squadbus.cli.moments import Moment
from squadbus.cli.output import Output, clock
from squadbus.cli.status_lines import describe_counts, describe_member, describe_status, with_all_pauses
from squadbus.control.deadlines import describe_jump
from squadbus.control.squad_actions import Health
from squadbus.sdk.agent import Agent


@click.command()
@click.option("--batch", help="Only this batch's work.")
@click.option("--full", is_flag=True, help="Also members, batches and the hub's health.")
@click.option("--at", type=Moment(end=True), help="As it was then: 2h, yesterday 15:00, 2027-03-05.")
@connected
async def status(agent: Agent, out: Output, batch: str | None, full: bool, at: int | None) -> None:
    """What you own, what is next and what is paused."""
    if at is not None:
        from squadbus.cli.replay import show_status_at  # it loads the rules, which are slow to import

        await show_status_at(agent, out, at, batch, full)
        return
    mine = await agent.status(batch)
    if not full:
        out.result(mine, "\n".join(describe_status(mine)))
        return
    health, squad = await agent.health(), agent.squad
    members = map(describe_member, squad.members.values())
    mine = with_all_pauses(mine, squad.pauses)
    everything = msgspec.to_builtins(mine) | {"members": [*squad.members.values()], "hub": health}
    out.result(everything, "\n".join([*describe_status(mine), *members, *_describe_health(health)]))


def _describe_health(health: Health) -> Iterator[str]:
    for batch, counts in health.batches.items():
        yield f"batch {batch}: {describe_counts(counts)}"
    serving = f"serving since {clock(health.serving_since)}"
    yield f"Hub of {health.squad}: {serving}, Redis is {health.locks}, {health.ledger_records} ledger records"
    yield f"Refused frames: {describe_counts(health.refused_frames) or 'none'}"
    for one in health.refused_callers:
        yield f"Refused: {one.name}, {one.count:,} times since {clock(one.since)}, last as {one.code}"
    if health.clock_jumped_by:
        yield f"{describe_jump(health.clock_jumped_by)} at {clock(health.clock_jumped_at)}"
