"""`squadbus web`."""

import asyncio
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from squadbus.base.errors import Refused
from squadbus.base.files import read_json
from squadbus.cli.acting import require_person
from squadbus.cli.common import NUMBER, local
from squadbus.cli.output import Output, clock
from squadbus.identity.addresses import is_loopback, split_address
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import passphrase_for
from squadbus.views.addresses import PageSettings, detached_mark, page_url, settings_path
from squadbus.web import logins as pairing
from squadbus.web.settings import DEFAULT_PORT, background, logins_of, origin_of

if TYPE_CHECKING:
    from squadbus.web.server import ServerOptions

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
_MOST_DAYS = 366


@click.group(invoke_without_command=True)
@click.option("--detach", "-d", is_flag=True, help="Run in the background, until `squadbus web stop`.")
@click.option("--listen", metavar="HOST:PORT", help=f"Where to listen (default: 127.0.0.1:{DEFAULT_PORT}).")
@click.option("--url", help="The https:// address at which browsers reach it, through your own tunnel or proxy.")
@click.option("--tls-cert", type=_FILE, help="A certificate, in PEM. Beyond loopback it is required.")
@click.option("--tls-key", type=_FILE, help="Its key.")
@click.option("--reset", is_flag=True, help="Forget the address and certificate of last time.")
@local
def web(out: Output, as_agent: str | None, detach: bool, reset: bool, **given: Any) -> None:
    """Serve the web page: what needs you, the board, agents and mail. It remembers its address."""
    if click.get_current_context().invoked_subcommand is not None:
        return
    if bool(given["tls_cert"]) != bool(given["tls_key"]):
        raise click.UsageError("--tls-cert and --tls-key go together.")
    from squadbus.web import server

    home, given["url"] = Home(), given["url"] and origin_of(given["url"])
    settings = ({} if reset else _remembered(home)) | {name: value for name, value in given.items() if value}
    options = _options(home, as_agent, **settings)
    key = options.credential(home).key

    def ready(url: str) -> None:
        if detach or out.as_json or sys.stdout.isatty():
            _print_link(out, url, logins_of(home).new_code(key))
        else:  # this may be a service manager's log, which others can read
            out.result({"url": url}, f"Serving {url}. `squadbus web pair` logs a browser in.")
        out.remark("`squadbus web stop` ends it." if detach else "Ctrl-C stops it. With --detach it needs no terminal.")

    if detach:
        url = server.start_detached(home, options)
        if as_agent is None:
            detached_mark(home).touch()
        ready(url)
    else:
        asyncio.run(server.serve_as_the_page(home, options, ready))


@web.command()
@click.option("--days", type=NUMBER, default=pairing.LOGIN_DAYS, show_default=True, help="How long the login lasts.")
@local
def pair(out: Output, as_agent: str | None, days: float) -> None:
    """Print a link, and its QR code, that logs one browser in."""
    if not 0 < days <= _MOST_DAYS:
        raise click.UsageError(f"--days must be more than 0, and at most {_MOST_DAYS}.")
    require_person("pair a browser")
    home = Home()
    key = home.credential(as_agent).key
    if background(home).find() is None or (url := page_url(home)) is None:
        raise Refused("not_serving", "The page is not being served. Start it with `squadbus web --detach`.")
    _print_link(out, url, logins_of(home).new_code(key, days))


@web.command()
@local
def logins(out: Output) -> None:
    """List the browsers that are logged in."""
    require_person("list the page's logins")
    out.table(
        logins_of(Home()),
        ("id", "paired", "expires", "device"),
        lambda login: (login.id, clock(login.created), clock(login.expires), login.device),
        "No browser is logged in. `squadbus web pair` adds one.",
    )


@web.command()
@click.argument("id", required=False)
@click.option("--all", "everything", is_flag=True, help="Every login, and every link that is not yet used.")
@local
def revoke(out: Output, id: str | None, everything: bool) -> None:
    """Log a browser out, at once."""
    if bool(id) == everything:
        raise click.UsageError("Give a login's id, or --all.")
    require_person("revoke a login")
    known = logins_of(Home())
    if id:
        known.revoke(id.strip().lower())
    count = 1 if id else known.revoke_all()
    out.result({"revoked": count}, f"Revoked {count:,}.")


@web.command()
@local
def stop(out: Output) -> None:
    """Stop serving the page. Logins are kept."""
    require_person("stop the page")
    detached_mark(Home()).unlink(missing_ok=True)
    daemon = background(Home())
    was_running = daemon.find() is not None
    daemon.stop()
    out.result({"stopped": was_running}, "Stopped." if was_running else "It was not running.")


async def serve_for_now(out: Output, as_agent: str | None, port: int, light: bool) -> None:
    """For `watch --web`: on loopback, with a login that ends with the command."""
    from squadbus.web import server

    home = Home()
    options = _options(home, as_agent, listen=f"127.0.0.1:{port}")
    with tempfile.TemporaryDirectory(prefix="squadbus-web-") as folder:
        passing = pairing.Logins(Path(folder))

        def ready(settings: PageSettings) -> None:
            link = pairing.link(settings.url, passing.new_code(options.credential(home).key)) + "&light" * light
            out.result({"url": link}, link)
            out.remark("Open that in a browser on this machine. It works once. Ctrl-C stops the page.")

        await server.serve(home, options, passing, ready)


def _options(home: Home, as_agent: str | None, **settings: Any) -> "ServerOptions":
    """A passphrase is asked for once, here, since the server may have no terminal to ask on."""
    from squadbus.web.server import ServerOptions

    require_person("serve the page")
    _ = home.profile  # it refuses, with what to do, if there is no squad yet
    passphrase = passphrase_for(home.keys / "person.key") if as_agent is None else None
    return ServerOptions(as_agent, passphrase, **settings)


def _remembered(home: Home) -> dict[str, str | None]:
    if not settings_path(home).exists():
        return {}
    last = read_json(settings_path(home), PageSettings)
    url = None if is_loopback(split_address(last.listen)[0]) and last.url.endswith(f"//{last.listen}") else last.url
    return {"listen": last.listen, "url": url, "tls_cert": last.tls_cert, "tls_key": last.tls_key}


def _print_link(out: Output, url: str, code: str) -> None:
    link = pairing.link(url, code)
    is_for_phones = url.startswith("https://")
    if is_for_phones and not out.as_json and sys.stdout.isatty():
        import segno

        segno.make(link, error="l").terminal(compact=True)
    out.result({"url": url, "link": link}, link)
    out.remark(f"That link logs one browser in, within {pairing.PAIRING_MINUTES} minutes. It then acts as you.")
    if not is_for_phones:
        out.remark("It works on this machine only. For a phone, serve the page with --url, behind a tunnel.")
