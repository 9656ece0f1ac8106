"""Putting coding agents and other MCP clients on the bus."""

from pathlib import Path
from typing import Any

import click

from squadbus.adapters import hook
from squadbus.adapters import senders as policy
from squadbus.adapters.wiring import connections
from squadbus.base.errors import Refused
from squadbus.cli import common
from squadbus.cli.acting import require_person
from squadbus.cli.common import local
from squadbus.cli.output import Output
from squadbus.identity.home import Home
from squadbus.identity.names import Address, clean_name, member_of
from squadbus.vendors.hooks import HOOKS
from squadbus.vendors.records import DEFAULT_WAKES_PER_HOUR, ConnectedRepository

_vendor_argument = click.argument("name", metavar="|".join(HOOKS), type=click.Choice(HOOKS, case_sensitive=False))
_user_option = click.option("--user", "everywhere", is_flag=True, help="Every folder, not just this repository.")


def _require_person(doing: str, name: str) -> None:
    """Pointing SQUADBUS_HOME elsewhere does not make an agent a person."""
    for home in {None, *(place.home for place in connections.load(HOOKS[name]).places.values())}:
        require_person(doing, Home(home))


def _place(everywhere: bool) -> tuple[str, str]:
    if everywhere:
        return hook.EVERYWHERE, "in every folder"
    key = connections.place_key(Path.cwd())
    return key, f"in {Path(key).parent} and its worktrees" if Path(key).name == ".git" else f"in {key}"


@click.command()
@_vendor_argument
@_user_option
@click.option(
    "--wakes-per-hour",
    type=click.IntRange(0),
    default=DEFAULT_WAKES_PER_HOUR,
    show_default=True,
    help="How often mail may start an agent's turn, with no turn of yours between.",
)
@local
def connect(out: Output, name: str, everywhere: bool, wakes_per_hour: int, as_agent: str | None) -> None:
    """Put every agent that this CLI runs in this repository on the bus. --as names the first of them."""
    vendor, home = HOOKS[name], Home()
    member = home.device.member
    _require_person("change its wiring", name)
    key, where = _place(everywhere)
    agent = None if as_agent is None else clean_name(as_agent, "agent name")
    changed = connections.connect(vendor, key, ConnectedRepository(str(home.path), agent, wakes_per_hour))
    steps = [
        *vendor.trust_steps,
        f"Restart any {vendor.title} that is running.",
        "For each colleague who may reach agents that run without permission prompts: `squadbus senders allow NAME`.",
    ]
    lines = [f"{vendor.title} is connected {where}. Its agents join as {member}/{agent or f'{name}-…'}."]
    lines += [f"  changed {file}" for file in changed] + ["Left for you:"] + [f"  - {step}" for step in steps]
    out.result({"vendor": name, "place": key, "changed": changed, "steps": steps}, "\n".join(lines))


@click.command()
@_vendor_argument
@_user_option
@local
def disconnect(out: Output, name: str, everywhere: bool) -> None:
    """Undo `connect`. The CLI's settings are restored when its last repository is disconnected."""
    _require_person("disconnect it", name)
    key, where = _place(everywhere)
    changed = connections.disconnect(HOOKS[name], key)
    lines = [f"{HOOKS[name].title} is disconnected {where}.", *(f"  restored {file}" for file in changed)]
    out.result({"vendor": name, "place": key, "changed": changed}, "\n".join(lines))


@click.command()
@click.option("--capability", "capabilities", multiple=True, help="Something that this agent can do. Repeatable.")
@local
async def mcp(_: Output, capabilities: tuple[str, ...], as_agent: str | None) -> None:
    """Serve the squad's tools over stdio to any MCP client, as the agent that --as names."""
    from squadbus.adapters.tools.server import build_server, serve_stdio
    from squadbus.adapters.tools.toolbox import Toolbox

    if as_agent is None:
        raise click.UsageError("Name the agent, as in `squadbus mcp --as researcher`.")
    options: dict[str, Any] = {"capabilities": capabilities or None, "vendor": "mcp", "wakeable": False}
    async with (
        common.connect(as_agent, presence=True, **options) as agent,
        Toolbox(agent, folder=Path.cwd()) as toolbox,
    ):
        await serve_stdio(build_server(lambda _, tool, arguments: toolbox.call(tool, arguments)))


@click.group()
def senders() -> None:
    """Choose whose mail and offers reach the coding agents and MCP clients on this device."""


def _choice_command(name: str, choice: policy.Choice | None, summary: str, outcome: str) -> None:
    @senders.command(name, help=summary)
    @click.argument("member")
    @local
    def command(out: Output, member: str) -> None:
        home = Home()
        require_person("choose its senders")
        Address.parse(member)
        chosen = member_of(member.strip().lower())
        if chosen == home.device.member:
            raise Refused("invalid", "Your own agents always hear from you and from each other. Name another member.")
        policy.choose(home.path, chosen, choice)
        out.result({"member": chosen, "choice": choice}, outcome.format(chosen))


_choice_command(
    "allow",
    "allowed",
    "Let MEMBER reach even your agents that run without permission prompts.",
    "{} now reaches all your agents here, also those that run without permission prompts.",
)
_choice_command("block", "blocked", "Shut MEMBER out.", "{} now reaches none of your agents here.")
_choice_command("reset", None, "Forget your choice.", "{} now reaches only your agents that ask before they act.")


@senders.command("list")
@local
def list_senders(out: Output) -> None:
    """List your choices."""
    rows = [{"member": name, "choice": choice} for name, choice in policy.load_senders(Home().path).members.items()]
    out.table(rows, ("member", "choice"), lambda row: list(row.values()), "You have allowed and blocked nobody.")
