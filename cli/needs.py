"""`squadbus needs`."""

import shlex

import click

from squadbus.base.text import one_line, shorten
from squadbus.cli.common import connect, connected, local
from squadbus.cli.output import Output, clock, indented
from squadbus.sdk.agent import Agent
from squadbus.views.needs import Need
from squadbus.views.needs_list import NeedsList

_DECIDE = "squadbus approval approve {about}, or deny {about}"
_ANSWER = "squadbus send {who} TEXT --reply-to {about}"
_RETRY = "squadbus handoff retry {about}, or cancel {about}"
_NEXT_STEPS = {
    "permission": _DECIDE,
    "approval": _DECIDE,
    "sender": _DECIDE,
    "question": _ANSWER,
    "waiting": "answer it where it runs",
    "stalled": "squadbus logs {who}",
    "orphaned": _RETRY,
    "blocked": "squadbus handoff retry {about} --text ANSWER, or cancel {about}",
    "check": "squadbus handoff show {about}, then check {about}",
    "untaken": "start an agent for it, as with squadbus work, or cancel it",
    "budget": "an operator runs squadbus policy set {who} --spend DOLLARS",
    "alert": "squadbus needs dismiss {about}",
    "mail": "squadbus inbox",
}
_TEXT_CHARACTERS = 2000


@click.group(invoke_without_command=True)
@click.option("--follow", "-f", is_flag=True, help="Keep running, and print each new item as it comes.")
@local
async def needs(out: Output, as_agent: str | None, follow: bool) -> None:
    """List what is waiting for you: approvals, questions, stuck work and alerts."""
    if click.get_current_context().invoked_subcommand is None:
        async with connect(as_agent) as agent:
            await (_follow if follow else _list)(NeedsList(agent), out)


@needs.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Everything on the list but approvals, which need a decision.")
@connected
async def dismiss(agent: Agent, out: Output, ids: tuple[str, ...], everything: bool) -> None:
    """Take items off your list, on all your devices. ID is the item's, or that of its handoff, message or agent."""
    if bool(ids) == everything:
        raise click.UsageError("Give one or more ids, or --all.")
    listed = NeedsList(agent)
    current = await listed.load()
    if everything and listed.trouble:
        raise listed.trouble
    unwanted = [need for need in current if need.can_dismiss] if everything else list(map(listed.find, ids))
    await listed.dismiss(unwanted)
    out.result({"dismissed": [need.id for need in unwanted]}, f"Dismissed {len(unwanted):,}.")


async def _list(listed: NeedsList, out: Output) -> None:
    for need in await listed.load():
        _print(need, out)
    if listed.trouble:
        out.remark("The list is not complete.")
        raise listed.trouble
    if not listed.current:
        out.remark("Nothing needs you.")


async def _follow(listed: NeedsList, out: Output) -> None:
    printed = set[str]()
    async for current in listed.changes():
        for need in current:
            if need.id not in printed:
                printed.add(need.id)
                _print(need, out)


def _print(need: Need, out: Output) -> None:
    step = _NEXT_STEPS[need.kind].format(about=shlex.quote(need.about), who=shlex.quote(need.who))
    lines = [f"{clock(need.since)}  {one_line(need.headline)}  [{need.id}]"]
    if need.text:
        lines.append(indented(indented(shorten(need.text, _TEXT_CHARACTERS))))
    out.result(need.as_dict(), "\n".join([*lines, f"  Next: {step}"]))
