"""`squadbus supervise`: launch agents and watch their processes."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click
import msgspec
import psutil

from squadbus.base.errors import Refused, best_effort
from squadbus.base.text import one_line, shorten
from squadbus.cli.acting import require_person
from squadbus.cli.common import TEXT, connect, connected, local
from squadbus.cli.output import Output, clock
from squadbus.identity.home import Home
from squadbus.identity.names import member_name, member_of
from squadbus.sdk.agent import Agent
from squadbus.supervisor import orders, service
from squadbus.supervisor.launch import DEFAULT_BUDGET_USD, POSTURES, STALL_SECONDS, VENDORS, Budget, Spec, settle
from squadbus.supervisor.lifecycle import tmux_command
from squadbus.supervisor.orders import Order, Row
from squadbus.supervisor.states import ENDED, PATIENCE_SECONDS
from squadbus.supervisor.store import Store
from squadbus.supervisor.usage import Usage, dollars, overspent
from squadbus.views.wording import duration

_on_option = click.option("--on", metavar="MEMBER", help="On that member's machine, if it allows you.")
_tokens_option = click.option("--budget-tokens", type=click.IntRange(1), help="A cap on input and output tokens.")


@click.group()
def supervise() -> None:
    """Launch agents, and know whether each is really at work."""


def _require_person(doing: str, as_agent: str | None = None) -> None:
    require_person(doing)
    if as_agent:
        raise Refused("not_a_person", f"Only a person may {doing}.")


def _budget(usd: str | None, tokens: int | None) -> Budget | None:
    if usd is None:
        return Budget(tokens=tokens) if tokens else None
    if usd.lower() == "none":
        return Budget(tokens=tokens)
    try:
        return msgspec.convert({"usd": float(usd.removeprefix("$")), "tokens": tokens}, Budget)
    except ValueError:
        advice = "Give dollars above zero, such as 2.50, or `none`."
        raise Refused("bad_budget", f"{usd!r} is not a budget. {advice}") from None


def _member(on: str | None) -> str:
    return member_name(member_of(on)) if on else Home().device.member


def _own_name(typed: str, on: str | None) -> str:
    """Another member's agent is never taken for one of the same name here."""
    member, _, name = typed.rpartition("/")
    if member and member_name(member) != _member(on):
        raise Refused("unknown_agent", f"{typed} is not one of {_member(on)}'s agents. Try `--on {member}`.")
    return name


async def _lift_budget_pause(out: Output, name: str, on: str | None) -> None:
    """A pause that a person set stays."""
    address = f"{_member(on)}/{name}"
    with best_effort():
        async with connect(None) as person:
            pauses = person.squad.pauses_on(address)
            if pauses and all(f"/{orders.NAME_PREFIX}" in pause.by for pause in pauses):
                pauses = list((await person.resume(address)).still_paused)
            if not pauses:
                return
    out.remark(f"It may still be paused on the bus. `squadbus resume {address}` lifts that.")


async def _give(order: Order, on: str | None, as_agent: str | None) -> list[Row]:
    if order.action not in ("list", "show"):
        _require_person("launch, stop or fund an agent", as_agent)
    order = msgspec.structs.replace(order, name=_own_name(order.name, on))
    if on:
        async with connect(as_agent) as agent:
            return await orders.send(agent, on, order)
    home = Home()
    if order.action in ("spawn", "recycle", "budget"):
        service.start(home)  # A budget means nothing unless somebody watches it.
    return await asyncio.to_thread(orders.carry_out, Store(home.path), order, home.device.member)


def _cap(budget: Budget) -> str:
    caps = [budget.usd and dollars(budget.usd), budget.tokens and f"{budget.tokens:,} tokens"]
    return " or ".join(cap for cap in caps if isinstance(cap, str)) or "none"


def _spent(usage: Usage) -> str:
    return str(usage) if usage else "none recorded"


def _unconnected(row: Row) -> str:
    if "tools" in row.lacks:
        effect = "it has NO squad tools, gets no mail, and no pause stops it"
    else:
        effect = "it has the squad's tools, but mail cannot wake it, and a pause stops only those tools"
    advice = f"To change that, run `squadbus connect {row.vendor}` there, and recycle it."
    return f"{row.vendor} is not connected in that folder, so {effect}. {advice}"


@supervise.command()
@click.option("--foreground", is_flag=True, help="Stay in this terminal, or under a service manager.")
@click.option("--discover/--no-discover", default=None, help="Also watch vendor CLIs launched elsewhere (default).")
@click.option("--webhook", metavar="URL", help="POST each alert here as JSON. An empty URL turns it off.")
@local
def up(out: Output, foreground: bool, discover: bool | None, webhook: str | None) -> None:
    """Start this machine's supervisor. It remembers its settings."""
    _require_person("start the supervisor")
    home, store = Home(), Store(Home().path)
    if webhook and (urlsplit(webhook).scheme not in ("http", "https") or not urlsplit(webhook).hostname):
        raise Refused("bad_webhook", "A webhook's URL starts with https:// or http://.")
    if webhook is not None:
        store.change_settings(webhook=webhook or None)
    if discover not in (None, store.settings().discover):
        store.change_settings(discover=discover)
        service.shut_down(home)
    if foreground:
        return service.serve(home)
    started = service.start(home)
    name = f"{home.device.member}/{service.supervisor_name(home)}"
    return out.result({"name": name, "started": started}, f"{name} is {'now' if started else 'already'} watching")


@supervise.command()
@local
def down(out: Output) -> None:
    """Stop the supervisor. Its agents keep running, with no budget enforced."""
    _require_person("stop the supervisor")
    stopped = service.shut_down(Home())
    out.result({"stopped": stopped}, "Stopped. Its agents run on unwatched." if stopped else "It was not running.")


@supervise.command()
@click.argument("name")
@click.argument("command", nargs=-1)
@click.option("--vendor", type=click.Choice(VENDORS, case_sensitive=False))
@click.option("--model")
@click.option("--permissions", type=click.Choice(POSTURES), help="What happens to an action that needs permission.")
@click.option("--prompt", type=TEXT, help="The task. `-` reads standard input.")
@click.option("--cwd", help="Its working directory. Default: this one. Required with --on.")
@click.option("--tmux", is_flag=True, help="Give it a terminal that you can attach to.")
@click.option("--budget", metavar="USD", help=f"Dollars, or `none`. Default: {DEFAULT_BUDGET_USD:g}.")
@_tokens_option
@click.option("--memory-mb", type=float, help="What must be free for it. Default: 512, or 64 for a command.")
@click.option("--cpus", type=float, default=0.1, show_default=True, help="The CPUs that must be free for it.")
@click.option("--stall-seconds", type=float, default=STALL_SECONDS, show_default=True)
@_on_option
@local
async def spawn(out: Output, as_agent: str | None, on: str | None, cwd: str | None, **given: Any) -> None:
    """Launch a vendor's CLI, or any COMMAND given after `--`. With --vendor, COMMAND is extra arguments."""
    if on and not cwd:
        raise click.UsageError("--on needs --cwd, a folder on that machine.")
    cap = _budget(given.pop("budget"), given.pop("budget_tokens"))
    spec = settle(Spec(cwd=cwd if on and cwd else str(Path(cwd or ".").expanduser().resolve()), budget=cap, **given))
    [row] = await _give(Order("spawn", spec=spec), on, as_agent)
    out.result(row, f"Launched {row.name} (pid {row.pid}). Budget: {_cap(row.budget)}")
    if not spec.vendor and row.budget != Budget():
        out.remark("That counts the vendor CLIs that it starts, and the usage that it writes to $SQUADBUS_USAGE_FILE.")
    if not spec.vendor and (spec.model or spec.permissions):
        out.remark("Nothing enforces a command's model or permissions: it gets $SQUADBUS_MODEL, $SQUADBUS_PERMISSIONS.")
    if row.lacks:
        out.remark(_unconnected(row))
    if spec.tmux:
        out.remark(f"Join it with `squadbus supervise attach {row.name}`.")


@supervise.command("list")
@click.option("--all", "everything", is_flag=True, help="Include agents that ended over an hour ago.")
@_on_option
@local
async def list_(out: Output, as_agent: str | None, on: str | None, everything: bool) -> None:
    """List agents, those in trouble first."""

    def cells(row: Row) -> tuple[object, ...]:
        load = ("", "") if row.state in (*ENDED, "unknown") else (f"{row.cpu_percent:.0f}%", f"{row.memory_mb:.0f} MB")
        spent = (f"{row.usage.tokens:,}" if row.usage.tokens else "", row.usage.cost) if row.usage else ("", "")
        age = duration(time.time() - row.since) if row.since else ""
        return row.name, row.state, age, row.pid, *load, *spent, shorten(row.detail or row.complaint, 60)

    rows = await _give(Order("list", everything=everything), on, as_agent)
    rows.sort(key=lambda row: (row.state not in PATIENCE_SECONDS, row.state in ENDED, row.name))
    out.table(rows, ("name", "state", "for", "pid", "cpu", "memory", "tokens", "cost", "detail"), cells, "No agents.")
    if not on:
        free, cpus = psutil.virtual_memory().available / 2**30, psutil.cpu_count()
        out.remark(f"Host: load {psutil.getloadavg()[0]:.1f} on {cpus} CPUs, {free:.1f} GB of memory free.")
        if not Store(Home().path).daemon.find():
            out.remark("No supervisor is watching. Start it with `squadbus supervise up`.")


@supervise.command()
@click.argument("name")
@_on_option
@local
async def show(out: Output, as_agent: str | None, on: str | None, name: str) -> None:
    """Show one agent's state, evidence, and usage by handoff."""
    [row] = await _give(Order("show", name), on, as_agent)
    facts = {
        "state": f"{row.state}: {row.detail}" if row.detail else row.state,
        "it showed": row.quote,
        "process": f"{row.pid}, {'launched' if row.launched else 'found; started'} {clock(int(row.started * 1000))}",
        "model": " ".join(filter(None, (row.vendor, row.model))),
        "folder": row.cwd,
        "budget": _cap(row.budget),
        "usage": _spent(row.usage),
        "warning": row.complaint or (_unconnected(row) if row.lacks else ""),
        **{handoff: _spent(usage) for handoff, usage in row.handoffs.items()},
        "logs": row.folder,
    }
    out.result(row, "\n".join([row.name, *(f"  {label:<11}{one_line(fact)}" for label, fact in facts.items() if fact)]))


@supervise.command()
@click.argument("name")
@_on_option
@local
async def stop(out: Output, as_agent: str | None, on: str | None, name: str) -> None:
    """End an agent and every process that it started."""
    [row] = await _give(Order("stop", name), on, as_agent)
    out.result(row, f"{row.name}: {row.state}")


@supervise.command()
@click.argument("name")
@_on_option
@local
async def recycle(out: Output, as_agent: str | None, on: str | None, name: str) -> None:
    """Stop an agent, and launch it again from its record, with a fresh budget."""
    [before] = await _give(Order("show", name), on, as_agent)
    [row] = await _give(Order("recycle", before.id), on, as_agent)
    out.result(row, f"Launched {row.name} again (pid {row.pid})")
    if before.state == "over_budget" or overspent(before.usage, before.budget):
        await _lift_budget_pause(out, row.name, on)


@supervise.command()
@click.argument("name")
@click.argument("usd")
@_tokens_option
@_on_option
@local
async def budget(
    out: Output, as_agent: str | None, on: str | None, name: str, usd: str, budget_tokens: int | None
) -> None:
    """Set an agent's total budget, in dollars or `none`. An agent that had spent its budget goes on."""
    [row] = await _give(Order("budget", name, budget=_budget(usd, budget_tokens)), on, as_agent)
    out.result(row, f"The budget of {row.name} is now {_cap(row.budget)}")
    if row.state == "over_budget":
        await _lift_budget_pause(out, row.name, on)


@supervise.command()
@click.argument("name")
@local
def attach(out: Output, name: str) -> None:
    """Join an agent's terminal. Ctrl-b d leaves it running."""
    _require_person("type into an agent's terminal")
    record = Store(Home().path).find(_own_name(name, None))
    if not record.process.find():
        raise Refused("not_running", f"{record.name} has ended.")
    if not (record.spec and record.spec.tmux):
        raise Refused("no_terminal", f"{record.name} (pid {record.process.pid}) was not launched with --tmux.")
    os.environ.pop("TMUX", None)
    os.execvp("tmux", [*tmux_command(record.id), "attach"])


@supervise.command()
@click.argument("member", required=False)
@click.option("--remove", is_flag=True, help="Withdraw the permission.")
@connected
async def allow(agent: Agent, out: Output, member: str | None, remove: bool) -> None:
    """Let a member launch and stop agents here. That lets it run any command under this account."""
    store = Store(agent.home.path)
    allowed = store.settings().allowed
    if member:
        _require_person("choose who may give orders here", agent.session.me.agent)
        name = member_name(member)
        allowed = {id: other for id, other in allowed.items() if other != name}
        if not remove and name not in agent.squad.members:
            raise Refused("unknown_recipient", f"The squad has no member called {name}.")
        allowed |= {} if remove else {agent.squad.members[name].id: name}
        store.change_settings(allowed=allowed)
    names = sorted(allowed.values())
    out.result({"allowed": names}, f"May run commands on this machine: {', '.join(names) or 'nobody else'}")
