"""Putting coding agents on the bus, and choosing whom they hear."""

from pathlib import Path

import click

from squadbus.adapters import hook
from squadbus.adapters import senders as policy
from squadbus.adapters.wiring import connections
from squadbus.base.errors import Refused
from squadbus.cli.acting import require_person
from squadbus.cli.common import local
from squadbus.cli.output import Output
from squadbus.identity import squads
from squadbus.identity.home import Home
from squadbus.identity.names import Address, clean_name, member_of
from squadbus.vendors.catalog import VENDORS
from squadbus.vendors.hooks import HOOKS
from squadbus.vendors.records import DEFAULT_WAKES_PER_HOUR, ConnectedRepository


class _VendorName(click.Choice[str]):
    def get_invalid_choice_message(self, value: object, ctx: click.Context | None) -> str:
        return (
            f"squadbus has no hooks for {value!r}; it has them for {', '.join(self.choices)}. "
            "Any other MCP client joins by running `squadbus mcp --as NAME` as a server."
        )


_vendor_argument = click.argument("name", metavar="|".join(HOOKS), type=_VendorName(HOOKS, case_sensitive=False))
_user_option = click.option("--user", "everywhere", is_flag=True, help="Every folder, not just this repository.")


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
    require_person("change its wiring")
    key, where = _place(everywhere)
    agent = None if as_agent is None else clean_name(as_agent, "agent name")
    changed = connections.connect(vendor, key, ConnectedRepository(str(home.path), agent, wakes_per_hour))
    squads.keep(home)
    steps = [
        *vendor.trust_steps,
        f"Restart any {vendor.title} that is running.",
        "Its agents hear only from you and your agents. `squadbus senders allow NAME` or `--all` adds colleagues.",
    ]
    lines = [f"{vendor.title} is connected {where}. Its agents join as {member}/{agent or f'{name}-…'}."]
    if VENDORS[name].tested_version is None:
        lines.append("This is untested, and follows only its documentation. Try a pause before you rely on one.")
    lines += [f"  changed {file}" for file in changed] + ["Left for you:"] + [f"  - {step}" for step in steps]
    out.result({"vendor": name, "place": key, "changed": changed, "steps": steps}, "\n".join(lines))


@click.command()
@_vendor_argument
@_user_option
@local
def disconnect(out: Output, name: str, everywhere: bool) -> None:
    """Undo `connect`. The CLI's settings are restored when its last repository is disconnected."""
    require_person("disconnect it")
    key, where = _place(everywhere)
    changed = connections.disconnect(HOOKS[name], key)
    lines = [f"{HOOKS[name].title} is disconnected {where}.", *(f"  restored {file}" for file in changed)]
    out.result({"vendor": name, "place": key, "changed": changed}, "\n".join(lines))


@click.group()
def senders() -> None:
    """Choose whose mail and offers reach the coding agents and MCP clients on this device."""


def _choose(out: Output, member: str | None, everyone: bool, choice: policy.Choice | None, outcome: str) -> None:
    if (member is None) != everyone:
        raise click.UsageError("Name one member, or give --all.")
    home = Home()
    require_person("choose its senders")
    chosen = policy.EVERYONE
    if member is not None:
        Address.parse(member)
        chosen = member_of(member.strip().lower())
    if chosen == home.device.member:
        raise Refused("invalid", "Your own agents always hear from you and from each other. Name another member.")
    policy.choose(home.path, chosen, choice)
    out.result({"member": chosen, "choice": choice}, outcome.format(chosen))


@senders.command()
@click.argument("member", required=False)
@click.option("--all", "everyone", is_flag=True, help="Every member of this squad, present and future.")
@local
def allow(out: Output, member: str | None, everyone: bool) -> None:
    """Let MEMBER's mail and offers reach your agents."""
    who = "Every member of this squad that you have not blocked" if everyone else "{}"
    _choose(out, member, everyone, "allowed", f"{who} now reaches your agents here.")


@senders.command()
@click.argument("member")
@local
def block(out: Output, member: str) -> None:
    """Shut MEMBER out, and do not be asked about them."""
    _choose(out, member, False, "blocked", "{} now reaches none of your agents here.")


@senders.command()
@click.argument("member", required=False)
@click.option("--all", "everyone", is_flag=True, help="Undo `allow --all`. Your choices of single members stay.")
@local
def reset(out: Output, member: str | None, everyone: bool) -> None:
    """Forget your choice about MEMBER."""
    narrowed = "Only the members that you have allowed by name reach your agents here."
    _choose(out, member, everyone, None, narrowed if everyone else "Your choice about {} is forgotten.")


@senders.command("list")
@local
def list_senders(out: Output) -> None:
    """List your choices."""
    rows = [{"member": name, "choice": choice} for name, choice in policy.load_senders(Home().path).members.items()]
    out.table(rows, ("member", "choice"), lambda row: list(row.values()), "You have allowed and blocked nobody.")
