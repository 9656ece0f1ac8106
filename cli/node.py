"""`squadbus hub node`."""

from pathlib import Path

import click

from squadbus.cli.common import local
from squadbus.cli.main import REFUSED
from squadbus.cli.output import Output
from squadbus.hub.run.node import run_node


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@local
async def node(out: Output, folder: Path) -> None:
    """Run nats-server from a FOLDER that `hub configure` wrote, and restart it after a failed write."""
    if await run_node(folder):
        raise SystemExit(REFUSED)
