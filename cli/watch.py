"""`squadbus watch`."""

import sys

import click

from squadbus.base.errors import Refused
from squadbus.cli.common import connect, local
from squadbus.cli.output import Output


@click.command()
@click.option("--light", is_flag=True, help="Start in the light theme. L switches.")
@click.option("--web", is_flag=True, help="Serve the web page to a browser on this machine, until Ctrl-C.")
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="With --web: the port (default: a free one).")
@local
async def watch(out: Output, as_agent: str | None, light: bool, web: bool, port: int) -> None:
    """Open the live view: see what needs you, and steer the squad. Press ? in it for the keys."""
    if web:
        from squadbus.cli.web import serve_for_now

        await serve_for_now(out, as_agent, port, light)
        return
    if port:
        raise click.UsageError("--port goes with --web.")
    require_terminal(out, "Use `squadbus watch --web`, or `squadbus history --follow`.")
    from squadbus.tui.app import SquadApp
    from squadbus.views.live import Live

    async with connect(as_agent) as agent:
        await SquadApp(Live(agent), light=light).show()


def require_terminal(out: Output, advice: str) -> None:
    if out.as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Refused("no_terminal", f"The live view needs a terminal, and has no JSON form. {advice}")
