"""`squadbus up` and `down`."""

import asyncio
import os
import sys

import click

from squadbus.cli.common import local
from squadbus.cli.output import Output
from squadbus.hub import founding, processes, runner
from squadbus.hub.folder import HubFolder
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE


@click.command()
@click.option("--detach", "-d", is_flag=True, help="Run in the background, until `squadbus down`.")
@click.option("--listen", metavar="HOST:PORT", help="Where members connect. Port 0 picks a free one.")
@click.option("--squad", help="The squad's name, on the first start (default: squad).")
@click.option("--member", help="Your name in it, on the first start (default: your login).")
@local
def up(out: Output, detach: bool, listen: str | None, squad: str | None, member: str | None) -> None:
    """Start this home's hub. The first start founds the squad, with you as its operator."""
    home = Home()
    folder = HubFolder(home.hub)
    runner.refuse_if_running(folder)
    first = not (folder.exists or home.has_joined)
    folder = founding.prepare(home, squad, member, listen, _new_passphrase() if first else None)
    settings = folder.settings

    def ready() -> None:
        facts = {
            "squad": settings.squad,
            "member": settings.founder,
            "address": settings.listen,
            "home": str(home.path),
        }
        out.result(facts, f"Squad {settings.squad} is up on {settings.listen}. You are {settings.founder}.")
        stop = "`squadbus down`" if detach else "Ctrl-C"
        out.remark(f"Next: `squadbus connect claude`, `squadbus invite NAME` or `squadbus watch`. {stop} stops it.")

    if detach:
        runner.start_detached(folder)
        ready()
    else:
        asyncio.run(runner.Runner(folder).run(ready))


def _new_passphrase() -> str | None:
    if given := os.environ.get(PASSPHRASE_VARIABLE):
        return given
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    click.echo("A passphrase keeps agents on this account from acting as you.", err=True)
    passphrase: str = click.prompt(
        "Passphrase for the root and operator keys (empty for none)",
        default="",
        show_default=False,
        hide_input=True,
        err=True,
    )
    if passphrase and passphrase != click.prompt("The same again", hide_input=True, err=True):
        raise click.UsageError("The passphrases differ. Nothing was created.")
    return passphrase or None


@click.command()
@local
def down(out: Output) -> None:
    """Stop this home's hub. Everything it has stored is kept."""
    stopped = processes.stop_all(HubFolder(Home().hub))
    out.result({"stopped": stopped}, "The hub is down." if stopped else "No hub was running here.")
