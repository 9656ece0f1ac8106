"""The command reference, from the commands' own help."""

import inspect

import click

from squadbus.cli.help import every_command
from squadbus.cli.main import COMMANDS, squadbus

_INTRODUCTION = """# Commands

This page is generated from each command's own help, which `squadbus help COMMAND` prints.
[Command line](cli.md) explains what all commands share, such as `--json`, `--as` and the exit statuses."""
_SHARED = ("as_json", "as_agent", "request_id", "help")


def command_reference() -> str:
    parts = [_INTRODUCTION]
    for heading, names in COMMANDS.items():
        parts.append(f"## {heading}")
        for name in names:
            top = squadbus.get_command(click.Context(squadbus), name)
            parts += (_describe(path, command) for path, command in every_command(top, name) if not command.hidden)
    return "\n\n".join(parts) + "\n"


def _describe(path: str, command: click.Command) -> str:
    context = click.Context(command)
    arguments = [piece for one in command.params for piece in one.get_usage_pieces(context)]
    options = [
        one.get_help_record(context)
        for one in command.params
        if isinstance(one, click.Option) and one.name not in _SHARED
    ]
    rows = [f"| `{_cell(usage)}` | {_cell(meaning)} |" for usage, meaning in filter(None, options)]
    table = ["\n".join(["| Option | Meaning |", "|---|---|", *rows])] if rows else []
    about = inspect.cleandoc(command.help or "").replace("\b\n", "")
    return "\n\n".join([f"### `{' '.join(['squadbus', path, *arguments])}`", about, *table])


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")
