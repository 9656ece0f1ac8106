"""Notes each command and MCP tool that a test runs. Afterwards, `python -m tests.everything_runs` names the rest."""

import os
import sys
from pathlib import Path

import click

BUILD = Path(__file__).parents[1] / "build"
LOG = BUILD / "commands-run"
_SCRIPT = f"""#!{sys.executable}
import click
from squadbus.cli.main import main

def invoke(command, context, plain=click.Command.invoke):
    with open({str(LOG)!r}, "a") as log:
        print(context.command_path, file=log)
    return plain(command, context)

click.Command.invoke = invoke
main()
"""


def recording_command():
    """The `squadbus` command, but it notes each subcommand whose arguments were accepted."""
    path, draft = BUILD / "bin" / "squadbus", BUILD / "bin" / f".{os.getpid()}"
    if not path.exists() or path.read_text() != _SCRIPT:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(_SCRIPT)
        draft.chmod(0o755)
        draft.replace(path)
    return path


def record(name):
    with LOG.open("a") as log:
        print(name, file=log)


def commands(group, path="squadbus"):
    """Each command that does something itself, with its full name."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if not isinstance(command, click.Group) or command.invoke_without_command:
            yield f"{path} {name}", command
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")


if __name__ == "__main__":
    from squadbus.adapters.tools.definitions import TOOLS
    from squadbus.cli.main import squadbus

    everything = {*dict(commands(squadbus)), *(f"tool {name}" for name in TOOLS)}
    if missing := sorted(everything - set(LOG.read_text().splitlines())):
        sys.exit("\n  ".join(["No test runs these:", *missing]))
    print(f"The tests ran all {len(everything)} commands and tools.")
