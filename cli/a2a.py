"""`squadbus a2a serve` and `attach`."""

import asyncio
import math
import os
import re
from pathlib import Path

import click

from squadbus.base.errors import Refused
from squadbus.base.files import write_private
from squadbus.cli.acting import require_person
from squadbus.cli.common import local, require_extra
from squadbus.cli.gateway import FILE, listening_on, remark_if_no_token, run_until_stopped
from squadbus.cli.output import Output
from squadbus.identity.home import Home
from squadbus.identity.names import clean_name, name_from
from squadbus.sdk.agent import connect

TOKEN_VARIABLE = "SQUADBUS_A2A_TOKEN"


@click.group()
def a2a() -> None:
    """Publish agents over A2A, or bring an outside A2A agent into the squad."""


@a2a.command()
@click.argument("agents", nargs=-1, metavar="[AGENT[=DESCRIPTION]]...")
@click.option("--capability", "capabilities", multiple=True, metavar="NAME[=DESCRIPTION]", help="Repeatable.")
@listening_on("127.0.0.1:4734")
@click.option("--url", help="Where callers reach it, if that is not the address it listens on.")
@click.option("--public-cards", is_flag=True, help="Show the Agent Cards without a token.")
@local
def serve(
    out: Output,
    agents: tuple[str, ...],
    capabilities: tuple[str, ...],
    listen: str,
    tls_cert: Path | None,
    tls_key: Path | None,
    url: str | None,
    public_cards: bool,
) -> None:
    """Publish agents or capabilities, each with an Agent Card. A caller's task is a handoff to one of them."""
    _require_ready()
    from squadbus.adapters.a2a.cards import Target
    from squadbus.adapters.a2a.outside import origin_of
    from squadbus.adapters.a2a.server import serving_a2a
    from squadbus.adapters.gateway.listener import Listener
    from squadbus.identity.addresses import is_wildcard, split_address

    if not agents and not capabilities:
        raise click.UsageError("Name an agent to publish, or give --capability.")
    if url is not None:
        origin_of(url)
    elif is_wildcard(split_address(listen)[0]):
        raise click.UsageError("The cards must name an address that callers can reach. Give it with --url.")

    async def run() -> None:
        targets = []
        async with connect(presence=False) as person:
            for name, _, description in (typed.partition("=") for typed in agents):
                found = await person.session.directory.find(name, person.name)
                targets.append(Target("agents", found.address, description))
        for name, _, description in (typed.partition("=") for typed in capabilities):
            targets.append(Target("capabilities", clean_name(name, "capability"), description))
        listener = Listener(listen, tls_cert, tls_key)
        async with serving_a2a(Home(), listener, targets, url=url, public_cards=public_cards) as urls:
            for target, its_url in zip(targets, urls, strict=True):
                out.result({"name": target.name, "url": its_url}, f"Serving {target.name} at {its_url}")
            remark_if_no_token(out, "a2a")
            await asyncio.Future()

    run_until_stopped(run())


@a2a.command()
@click.argument("url")
@click.option("--capability", "capabilities", multiple=True, help="Take offers to this capability too. Repeatable.")
@click.option("--token-file", type=FILE, help=f"Holds its bearer token. Or set {TOKEN_VARIABLE}.")
@click.option("--allow", multiple=True, metavar="ORIGIN", help="Another origin that its card may point to. Repeatable.")
@click.option("--parallel", type=click.IntRange(1, 64), default=8, show_default=True, help="Tasks at once.")
@local
def attach(
    out: Output,
    as_agent: str | None,
    url: str,
    capabilities: tuple[str, ...],
    token_file: Path | None,
    allow: tuple[str, ...],
    parallel: int,
) -> None:
    """Bring the A2A agent at URL into the roster, while this runs. Its name is its card's, or the one after --as."""
    _require_ready()
    from squadbus.adapters.a2a.attached import Attached, folder_of
    from squadbus.adapters.a2a.outside import origin_of, reach
    from squadbus.adapters.gateway.token_agent import require_unused

    token, skills = _token(token_file), [clean_name(capability, "capability") for capability in capabilities]

    async def run() -> None:
        async with reach(url, token=token, allow=allow) as outside:
            name = clean_name(as_agent or name_from(outside.card.name, "outside"), "agent name")
            known_url = folder_of(Home(), name) / "url"
            if not (known_url.exists() and (as_agent or known_url.read_text() == outside.url)):
                async with connect(presence=False) as person:
                    await require_unused(person, name, "Choose another name with --as.")
            write_private(known_url, outside.url.encode())
            vouching = f"a2a:{origin_of(url)}"[:200]
            # The outside agent gives an answer only once, so it is kept for as long as the hub is away.
            async with connect(name, capabilities=skills, on_behalf_of=vouching, patience=math.inf) as agent:
                agent.report(vendor="a2a", wakeable=True, activity=outside.card.description)
                await agent.mailbox()
                out.result({"name": agent.name, "url": outside.url}, f"{outside.url} is in the squad as {agent.name}")
                await Attached(agent, outside, parallel).run()

    run_until_stopped(run())


def _require_ready() -> None:
    require_person("run a gateway")
    require_extra("a2a", "a2a")


def _token(path: Path | None) -> str | None:
    token = path.read_text(encoding="utf-8-sig", errors="replace") if path else os.environ.get(TOKEN_VARIABLE)
    if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
        raise Refused("bad_token", f"{path or TOKEN_VARIABLE} must hold only the token: one word, in UTF-8.")
    return token and token.strip()
