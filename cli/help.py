"""`squadbus help` and `completion`."""

import asyncio
import io
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click
from click.shell_completion import get_completion_class

from squadbus.base.errors import SquadbusError
from squadbus.cli.common import connect, local
from squadbus.cli.main import COMPLETING, squadbus
from squadbus.cli.output import Output

if TYPE_CHECKING:
    from squadbus.sdk.agent import Agent

Names = Callable[["Agent"], Awaitable[list[str]]]

_PATIENCE_SECONDS = 2


@click.command()
@click.argument("words", metavar="[COMMAND]...", nargs=-1)
@local
def help(out: Output, words: tuple[str, ...]) -> None:
    """Explain a command, as in `squadbus help handoff offer`."""
    context = click.Context(squadbus, info_name="squadbus", **squadbus.context_settings)
    for word in words:
        group = context.command
        if not isinstance(group, click.Group) or (command := group.get_command(context, word)) is None:
            raise click.UsageError(f"`{context.command_path}` has no command {word!r}.")
        context = click.Context(command, context, word)
    out.result({"command": context.command_path, "help": (text := context.get_help())}, text)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@local
def completion(out: Output, shell: str) -> None:
    """Print the script that lets your shell complete commands, names and ids.

    Put `eval "$(squadbus completion bash)"` in ~/.bashrc, the same with zsh in ~/.zshrc, or
    `squadbus completion fish | source` in fish's config.fish.
    """
    completer = get_completion_class(shell)
    assert completer is not None
    script = completer(squadbus, {}, "squadbus", COMPLETING).source()
    out.result({"script": script}, script)


def every_command(command: click.Command, path: str) -> Iterator[tuple[str, click.Command]]:
    """Each command at or below this one that does something itself, with its full name."""
    if not isinstance(command, click.Group) or command.invoke_without_command:
        yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            if below := command.get_command(context, name):
                yield from every_command(below, f"{path} {name}")


def complete_names(top: click.Command, name: str) -> None:
    """Lets each argument and option that names something on the hub complete from there."""
    for _, command in every_command(top, name):
        for parameter in command.params:
            key = parameter.name or ""
            if sources := _SOURCES.get(f"{name} {key}") or _SOURCES.get(key):
                parameter._custom_shell_complete = partial(_complete, sources)


def _complete(sources: tuple[Names, ...], context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    async def names() -> list[str]:
        async with asyncio.timeout(_PATIENCE_SECONDS), connect(None) as agent:
            return [name for source in sources for name in await source(agent)]

    sys.stdin = io.StringIO()  # so that a key with a passphrase is refused, and does not stop the shell to ask
    with context, suppress(SquadbusError, TimeoutError):
        return sorted({name for name in asyncio.run(names()) if name.startswith(typed)})
    return []


async def _roster(agent: "Agent") -> list[str]:
    return [one.name for one in await agent.who()]


async def _own_agents(agent: "Agent") -> list[str]:
    return [name for one in await agent.who(agent.session.me.member) if (name := one.name.partition("/")[2])]


async def _members(agent: "Agent") -> list[str]:
    return list(agent.squad.members)


async def _handoffs(agent: "Agent") -> list[str]:
    return [handoff.id async for handoff in agent.handoffs(open=True)]


async def _batches(agent: "Agent") -> list[str]:
    return list(filter(None, (await agent.health()).batches))


async def _approvals(agent: "Agent") -> list[str]:
    return [approval.id for approval in await agent.approvals()]


# by parameter, or by command and parameter
_SOURCES: dict[str, tuple[Names, ...]] = {
    **dict.fromkeys(("to", "target", "party", "checker", "retire agent", "who name"), (_roster, _own_agents)),
    **dict.fromkeys(("member", "on", "grant name", "revoke name"), (_members,)),
    **dict.fromkeys(("handoff", "handoff id", "handoff after", "run id"), (_handoffs,)),
    **dict.fromkeys(("why name", "logs name"), (_roster, _own_agents, _handoffs)),
    **dict.fromkeys(("batch", "batch name"), (_batches,)),
    "approval id": (_approvals,),
    "as_agent": (_own_agents,),
}
