"""`squadbus invite`, `join`, `grant` and `revoke`."""

import os
import sys

import click

from squadbus.adapters.senders import choose, load_senders
from squadbus.cli.acting import require_person
from squadbus.cli.common import NUMBER, TEXT, connected, local
from squadbus.cli.from_models import simple_command
from squadbus.cli.output import Output, clock
from squadbus.control.admission_actions import ListDevices
from squadbus.control.squad_actions import GrantRole, Revoke
from squadbus.identity import squads
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE
from squadbus.identity.names import member_of
from squadbus.sdk import joining, rotation
from squadbus.sdk.agent import Agent, connect


@click.command()
@click.argument("name")
@click.option("--hours", type=NUMBER, default=24, show_default=True, help="How long the code is good for.")
@click.option("--allow/--no-allow", default=None, help="Let NAME's mail and offers reach your agents (default: ask).")
@connected
async def invite(agent: Agent, out: Output, name: str, hours: float, allow: bool | None) -> None:
    """Make a code with which one device can join as NAME. For an existing member, it adds a device."""
    invitation = await agent.invite(name, hours=hours)
    what = f"adds a device to the existing member {name}" if invitation.adds_device else f"admits {invitation.member}"
    out.remark(f"This code {what}, once, until {clock(invitation.expires)}. Send it privately: `squadbus join CODE`.")
    out.result(invitation, invitation.code)
    _offer_to_allow(out, agent.home, invitation.member, allow, is_new=not invitation.adds_device)


@click.command()
@click.argument("code", type=TEXT)
@click.option(
    "--allow/--no-allow", default=None, help="Let your inviter's mail and offers reach your agents (default: ask)."
)
@local
async def join(out: Output, code: str, allow: bool | None) -> None:
    """Join a squad with an invite CODE, or with - to read the code from standard input."""
    path = squads.home_to_join(code).path
    require_person("join a squad", Home(path))
    me = await joining.join(code, home=path, passphrase=os.environ.get(PASSPHRASE_VARIABLE))
    out.result({"member": me.member, "squad": me.squad_name}, f"Joined {me.squad_name} as {me.member}")
    if advice := squads.keep(home := Home(path)):
        out.remark(advice)
    if allow or (allow is None and not out.as_json):
        async with connect(home=path, presence=False) as person:
            device = next(one for one in await person.do(ListDevices()) if one.id == rotation.id_of(home))
        _offer_to_allow(out, home, member_of(device.invited_by), allow)


def _offer_to_allow(out: Output, home: Home, member: str, allow: bool | None, is_new: bool = False) -> None:
    """What was chosen for an earlier member of the same name does not count for a new one."""
    senders = load_senders(home.path)
    is_settled = (member in senders.members and not is_new) or senders.allows_everyone
    if member == home.device.member or (allow is None and is_settled):
        return
    if allow is None and not out.as_json and sys.stdin.isatty() and sys.stderr.isatty():
        allow = click.confirm(f"Let {member}'s mail and offers reach your agents, which may act on them?", err=True)
    if allow:
        choose(home.path, member, "allowed")
        out.remark(f"{member}'s mail and offers reach your agents.")
    else:
        out.remark(f"Your agents do not hear {member} yet. You will be asked when {member} first writes to one.")


grant = simple_command(
    GrantRole, "name", "role", say=lambda member: f"{member.name}: {', '.join(member.roles) or 'no roles'}"
)
revoke = simple_command(Revoke, "name", say=lambda member: f"{member.name} is revoked")
