"""Notes each command and MCP tool that a test runs. Afterwards, `python -m tests.everything_runs` names the rest."""

import os
import sys
from pathlib import Path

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


if __name__ == "__main__":
    from squadbus.adapters.tools.definitions import TOOLS
    from squadbus.cli.help import every_command
    from squadbus.cli.main import squadbus

    everything = {*dict(every_command(squadbus, "squadbus")), *(f"tool {name}" for name in TOOLS)}
    if missing := sorted(everything - set(LOG.read_text().splitlines())):
        sys.exit("\n  ".join(["No test runs these:", *missing]))
    print(f"The tests ran all {len(everything)} commands and tools.")
