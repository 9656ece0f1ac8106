"""`squadbus status`."""

from collections.abc import Iterable

import click
import msgspec

from squadbus.base.text import one_line
from squadbus.bus.directory import Member, Pause
from squadbus.cli.common import connected
from squadbus.cli.moments import Moment
from squadbus.cli.output import Output, clock
from squadbus.cli.pauses import describe_pause
from squadbus.control.squad_actions import Brief, Health, Status
from squadbus.sdk.agent import Agent


@click.command()
@click.option("--batch", help="Only this batch's work.")
@click.option("--full", is_flag=True, help="Also members, batches and the hub's health.")
@click.option("--at", type=Moment(end=True), help="As it was then: 2h, yesterday 15:00, 2027-03-05.")
@connected
async def status(agent: Agent, out: Output, batch: str | None, full: bool, at: int | None) -> None:
    """What you own, what is next and what is paused."""
    if at is not None:
        from squadbus.cli.replay import show_status_at  # it imports this module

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


def with_all_pauses(mine: Status, pauses: Iterable[Pause]) -> Status:
    more = {name: count for name, count in mine.more.items() if name != "paused"}
    return msgspec.structs.replace(mine, paused=tuple(pauses), more=more)


def describe_member(member: Member) -> str:
    return " ".join(["member", member.name, *member.roles])


def describe_status(mine: Status) -> list[str]:
    lines = [f"You are {mine.me}", *map(describe_pause, mine.paused)]
    for heading in ("paused", "owns", "next", "stuck", "waits", "decide", "holds"):
        if heading != "paused":
            lines += [f"{heading:<7}{_brief(brief)}" for brief in getattr(mine, heading)]
        if heading in mine.more:
            lines.append(f"{heading:<7}and {mine.more[heading]} more")
    return [*lines, f"Handoffs: {_counts(mine.counts) or 'none'}"]


def _brief(brief: Brief) -> str:
    detail = ", ".join(filter(None, (f"fence {brief.fence}" if brief.fence else None, brief.state, brief.note)))
    return f"{brief.id}  {one_line(brief.title)}" + (f" ({detail})" if detail else "")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _describe_health(health: Health) -> list[str]:
    return [
        *(f"batch {batch}: {_counts(counts)}" for batch, counts in health.batches.items()),
        f"Hub of {health.squad}: serving since {clock(health.serving_since)}, Redis is {health.locks}, "
        f"{health.ledger_records} ledger records",
        f"Refused frames: {_counts(health.refused_frames) or 'none'}",
    ]
