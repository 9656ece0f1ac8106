"""`squadbus storage`: who stores what on the hub, budgets, silencing, and deleting a flood."""

import asyncio
import re
import sys
from typing import Any

import click

from squadbus.base.errors import Refused
from squadbus.bus.wire.history import CATCHING_UP, DeleteStored, GetIndexHealth
from squadbus.bus.wire.limits import MAX_INTEGER
from squadbus.cli.common import connected
from squadbus.cli.moments import Moment
from squadbus.cli.output import Output
from squadbus.control.budgets import SHARES, GetStorage, SetBudget, StorageReport, Usage, describe_size
from squadbus.sdk.agent import Agent

_PARTS = "mail", "notes", "files", "ledger"


class _Size(click.ParamType):  # type: ignore[type-arg]
    """In bytes; "default" is None."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int | None:
        if (typed := value.strip().lower()) == "default":
            return None
        size = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmgt])(i?)b?|b|bytes)", typed)
        count = size and round(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))
        if not count or count > MAX_INTEGER:
            self.fail(f"{value!r} is not a size. Try 500MB, 20GB or default.", param, ctx)
        return int(count)


@click.command()
@connected
async def _overview(agent: Agent, out: Output) -> None:
    report = await count(agent)

    def cells(one: Usage) -> list[str]:
        sizes = [one.bytes, *map(one.parts.get, _PARTS), one.budget]
        return [one.name, *(describe_size(size) if size else "" for size in sizes), one.state]

    if out.as_json:
        out.result(report, "")
        return
    out.table(report.usage, ("who", "stored", *_PARTS, "budget", "state"), cells)
    full = " It is full, so mail, files and offers are refused." * report.disk_full
    out.remark(
        f"The hub stores {describe_size(report.stored)}, and its disk has {describe_size(report.free)} free.{full}"
    )


@click.group(invoke_without_command=True, params=_overview.params)
@click.pass_context
def storage(context: click.Context, /, **options: Any) -> None:
    """Show who stores how much on the hub. A member's row takes in its agents'."""
    if context.invoked_subcommand is None:
        context.invoke(_overview, **options)


@storage.command()
@click.argument("name", required=False)
@click.argument("size", required=False)
@click.option("--each", type=click.Choice(list(SHARES)), help="Set it for all of this kind, in place of NAME.")
@connected
async def budget(agent: Agent, out: Output, name: str | None, size: str | None, each: str | None) -> None:
    """Set how much NAME may store: 500MB, 20GB or default. NAME is an agent, a member or a linked @SQUAD."""
    if name is None or (size is None) == (each is None):
        raise click.UsageError("Give NAME and SIZE, or --each KIND and SIZE.")
    limit = _Size().convert(size or name, None, None)
    await _set(agent, out, f"each {each}" if each else name, limit)


@storage.command()
@click.argument("name")
@connected
async def silence(agent: Agent, out: Output, name: str) -> None:
    """Refuse NAME's mail, notes, files and offers. It can still read, and finish its work."""
    await _set(agent, out, name, 0)


@storage.command()
@click.argument("name")
@connected
async def unsilence(agent: Agent, out: Output, name: str) -> None:
    """Let NAME store again, within the default budget."""
    await _set(agent, out, name, None)


@storage.command()
@click.argument("name")
@click.option("--since", type=Moment(), help="Only what it stored from then on: 1h, 14:30, yesterday.")
@click.option("--all", "everything", is_flag=True, help="Whenever it was stored.")
@click.option("--dry-run", is_flag=True, help="Only count what would be deleted.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@connected
async def delete(
    agent: Agent, out: Output, name: str, since: int | None, everything: bool, dry_run: bool, yes: bool
) -> None:
    """Delete the mail, notes and files that NAME has stored, read or not, for good. Handoffs stay."""
    if everything == (since is not None):
        raise click.UsageError("Say how far back with --since, or give --all.")
    name = name if name.strip().startswith("@") else await _full_name(agent, name)
    await agent.do(GetIndexHealth())  # the calls below wait for ever, so learn first that someone is there
    if dry_run or (sys.stdin.isatty() and not yes):
        found = await agent.do(DeleteStored(name, since or 0, dry_run=True), wait=float("inf"))
        summary = f"{name} has stored {describe_size(found.bytes)} that can be deleted."
        if dry_run:
            out.result(found, summary)
            return
        click.confirm(f"{summary} Delete it for good?", abort=True, err=True)
    done = await agent.do(DeleteStored(name, since or 0), wait=float("inf"))
    await count(agent)  # which lifts the refusal, if it is within its budget now
    out.result(done, f"Deleted {describe_size(done.bytes)} that {name} had stored.")


async def count(agent: Agent) -> StorageReport:
    while True:
        try:
            return await agent.do(GetStorage())
        except Refused as refusal:
            if refusal.code != CATCHING_UP:
                raise
            await asyncio.sleep(0.05)


async def _full_name(agent: Agent, typed: str) -> str:
    """One that was revoked is taken as typed. History is not asked, since a full disk may have stopped it."""
    try:
        return (await agent.session.directory.find(typed, agent.session.me.member)).address
    except Refused:
        if typed.strip().lower().partition("/")[0] not in agent.squad.departed:
            raise
        return typed.strip().lower()


async def _set(agent: Agent, out: Output, name: str, limit: int | None) -> None:
    text = await agent.do(SetBudget(name, limit))
    await count(agent)
    out.result({"name": name, "bytes": limit}, text)
