"""`squadbus gateway`: tokens, and MCP over HTTP."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from squadbus.adapters.gateway.tokens import CONSENT_MINUTES, Protocol, Token, Tokens
from squadbus.base.programs import on_stop_signal
from squadbus.base.text import printable
from squadbus.cli.acting import require_person
from squadbus.cli.common import local
from squadbus.cli.output import Output, clock
from squadbus.identity.home import Home
from squadbus.identity.names import clean_name

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
Command = Callable[..., None]


def listening_on(default: str) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        command = click.option("--tls-key", type=FILE, help="Its key, if that is in another file.")(command)
        command = click.option("--tls-cert", type=FILE, help="A PEM certificate. Needed beyond loopback.")(command)
        return click.option("--listen", default=default, show_default=True, metavar="HOST:PORT")(command)

    return decorate


class _Printable(logging.Formatter):
    """Libraries log what callers have sent."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def run_until_stopped(service: Coroutine[Any, Any, None]) -> None:
    import uvloop

    async def run() -> None:
        task = asyncio.create_task(service)
        on_stop_signal(task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("%(asctime)s %(message)s"))
    # The A2A SDK logs a traceback for each request that it cannot parse, and then the gist in a line.
    handler.addFilter(lambda record: not (record.name.startswith("a2a.") and str(record.msg).startswith("Failed to ")))
    logging.basicConfig(handlers=[handler])
    uvloop.run(run())


def remark_if_no_token(out: Output, protocol: Protocol) -> None:
    if not any(one.protocol == protocol and one.state in ("ok", "unclaimed") for one in Tokens(Home().path).all()):
        out.remark(f"Nobody can call it yet. Make a token with `squadbus gateway token add NAME --for {protocol}`.")


@click.group()
def gateway() -> None:
    """Serve MCP over HTTP, and manage the tokens of both gateways."""


@gateway.command()
@listening_on("127.0.0.1:4735")
@click.option(
    "--idle-minutes",
    type=click.FloatRange(0, min_open=True),
    default=15,
    show_default=True,
    help="After this long without a call, an agent goes offline and its claims lapse.",
)
@click.option("--url", help="Where callers reach it, such as https://bus.example.com behind your own proxy.")
@local
def serve(
    out: Output, listen: str, url: str | None, tls_cert: Path | None, tls_key: Path | None, idle_minutes: float
) -> None:
    """Serve the squad's tools over streamable HTTP, to agents that hold a token or get one by OAuth."""
    from squadbus.adapters.gateway.listener import Listener
    from squadbus.adapters.gateway.mcp_http import serving_mcp

    async def run() -> None:
        home = Home()
        squad = home.device.squad_name
        async with serving_mcp(home, Listener(listen, tls_cert, tls_key), 60 * idle_minutes, url=url) as endpoint:
            out.result({"url": endpoint}, f"Serving {squad}'s tools at {endpoint}")
            remark_if_no_token(out, "mcp")
            await asyncio.Future()

    require_person("run a gateway")
    run_until_stopped(run())


@gateway.group()
def token() -> None:
    """A token lets its holder act as one agent of yours, through a gateway on this device."""


@token.command()
@click.argument("name")
@click.option("--for", "protocol", type=click.Choice(["a2a", "mcp"]), required=True, help="The gateway that takes it.")
@click.option("--days", type=click.FloatRange(0, 36_500, min_open=True), help="Let it expire.")
@click.option("--capability", "capabilities", multiple=True, help="What an MCP agent can do. Repeatable.")
@click.option("--channel", "channels", multiple=True, help="A channel that an MCP agent may read. Repeatable.")
@click.option("--oauth", is_flag=True, help="Print a one-use code for the consent page, as ChatGPT's connectors need.")
@local
async def add(out: Output, name: str, protocol: Protocol, **terms: Any) -> None:
    """Make a token for a new agent called NAME. It is shown only this once."""
    from squadbus.adapters.gateway.token_agent import require_unused
    from squadbus.sdk.agent import connect

    require_person("make a token")
    if protocol == "a2a" and (terms["capabilities"] or terms["channels"]):
        raise click.UsageError("An A2A caller only offers work, so it has no capabilities or channels.")
    if protocol == "a2a" and terms["oauth"]:
        raise click.UsageError("Only the MCP gateway has OAuth.")
    name, tokens = clean_name(name, "agent name"), Tokens(Home().path)
    async with connect(presence=False) as person:
        if tokens.get(name) is None:
            await require_unused(person, name)
    secret = tokens.issue(name, protocol, **terms)
    async with connect(name, capabilities=terms["capabilities"], presence=False) as agent:  # it can get mail now
        if terms["oauth"]:
            out.remark(
                f"Paste this on the consent page within {CONSENT_MINUTES} minutes. The app then acts as {agent.name}."
            )
        else:
            out.remark(
                f"Its holder acts as {agent.name}, with the header `Authorization: Bearer TOKEN`. Keep it secret."
            )
        out.result({"name": agent.name, "code" if terms["oauth"] else "token": secret}, secret)


@token.command("list")
@local
def list_tokens(out: Output) -> None:
    """List this device's tokens."""

    def cells(row: dict[str, Any]) -> list[object]:
        times = [row[name] and clock(row[name]) for name in ("created", "expires")]
        return [row["name"], row["protocol"], row["state"], *times]

    rows = [_describe(one) for one in Tokens(Home().path).all()]
    out.table(rows, ["name", "for", "state", "created", "expires"], cells, "There are no tokens.")


@token.command()
@click.argument("name")
@local
def revoke(out: Output, name: str) -> None:
    """Revoke NAME's token, and end its open requests. This works while the hub is down."""
    require_person("revoke a token")
    revoked = Tokens(Home().path).revoke(name)
    out.result(_describe(revoked), f"{revoked.name}'s token is revoked")


def _describe(one: Token) -> dict[str, Any]:
    fields = ("name", "protocol", "state", "created", "expires", "capabilities", "channels")
    return {field: getattr(one, field) for field in fields}
