"""`squadbus up` and `down`."""

import asyncio
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from squadbus.cli.acting import require_person
from squadbus.cli.common import local
from squadbus.cli.output import Output
from squadbus.hub import runner
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import processes
from squadbus.hub.setup import founding
from squadbus.identity import squads
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--detach", "-d", is_flag=True, help="Run in the background, until `squadbus down`.")
@click.option("--listen", metavar="HOST:PORT", help="Where to listen. Beyond loopback, TLS is on. Port 0 picks one.")
@click.option("--advertise", metavar="HOST:PORT", help="Where members connect, if that is not where the hub listens.")
@click.option("--tls-cert", type=_FILE, help="Your own certificate, instead of one that the hub makes.")
@click.option("--tls-key", type=_FILE, help="Its key.")
@click.option("--squad", help="The squad's name (default: MEMBER-squad). A new name founds another squad.")
@click.option("--member", help="Your name in it, on the first start (default: your login).")
@local
def up(
    out: Output,
    detach: bool,
    listen: str | None,
    advertise: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    squad: str | None,
    member: str | None,
) -> None:
    """Start this home's hub. The first start founds the squad, with you as its operator."""
    if (tls_cert is None) != (tls_key is None):
        raise click.UsageError("Give --tls-cert and --tls-key together.")
    own_tls = (tls_cert, tls_key) if tls_cert and tls_key else None
    home = squads.home_to_found(squad)
    starting = click.get_current_context().with_resource(ExitStack())
    starting.enter_context(founding.one_start_at_a_time(home))
    folder = HubFolder(home.hub)
    processes.refuse_if_running(folder)
    before = folder.settings if folder.exists else None
    passphrase = None if folder.exists or home.has_joined else new_passphrase()
    folder = founding.prepare(home, squad, member, listen, passphrase, advertise=advertise, own_tls=own_tls)
    settings, advice = folder.settings, squads.keep(home)

    def ready() -> None:
        starting.close()
        facts = {
            "squad": settings.squad,
            "member": settings.founder,
            "address": settings.address,
            "tls": settings.tls_pin is not None,
            "home": str(home.path),
        }
        where = settings.address + (", with TLS" if settings.tls_pin else "")
        who = "This is a standby." if settings.standby else f"You are {settings.founder}."
        out.result(facts, f"Squad {settings.squad} is up on {where}. {who}")
        if before is not None and (before.address, before.tls_pin) != (settings.address, settings.tls_pin):
            out.remark("The hub has moved. `squadbus hub address` prints a code with which other devices follow it.")
        if advice:
            out.remark(advice)
        stop = "`squadbus down`" if detach else "Ctrl-C"
        out.remark(f"Next: `squadbus connect claude`, `squadbus invite NAME` or `squadbus watch`. {stop} stops it.")

    if detach:
        runner.start_detached(folder)
        ready()
    else:
        asyncio.run(runner.Runner(folder).run(ready))


def new_passphrase() -> str | None:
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
    require_person("stop the hub")
    stopped = processes.stop_all(HubFolder(Home().hub))
    out.result({"stopped": stopped}, "The hub is down." if stopped else "No hub was running here.")
