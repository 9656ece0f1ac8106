"""`squadbus invite`, `join`, `grant` and `revoke`."""

import os

import click

from squadbus.cli.common import TEXT, connected, local
from squadbus.cli.from_models import simple_command
from squadbus.cli.output import Output, clock
from squadbus.control.squad_actions import GrantRole, Revoke
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE
from squadbus.sdk import joining
from squadbus.sdk.agent import Agent


@click.command()
@click.argument("name")
@click.option("--hours", type=float, default=24, show_default=True, help="How long the code is good for.")
@connected
async def invite(agent: Agent, out: Output, name: str, hours: float) -> None:
    """Make a code with which one device can join as NAME. For an existing member, it adds a device."""
    invitation = await agent.invite(name, hours=hours)
    what = f"adds a device to the existing member {name}" if invitation.adds_device else f"admits {invitation.member}"
    out.remark(f"This code {what}, once, until {clock(invitation.expires)}. Send it privately: `squadbus join CODE`.")
    out.result(invitation, invitation.code)


@click.command()
@click.argument("code", type=TEXT)
@local
async def join(out: Output, code: str) -> None:
    """Join a squad with an invite CODE, or with - to read the code from standard input."""
    me = await joining.join(code, passphrase=os.environ.get(PASSPHRASE_VARIABLE))
    out.result({"member": me.member, "squad": me.squad_name}, f"Joined {me.squad_name} as {me.member}")


grant = simple_command(
    GrantRole, "name", "role", say=lambda member: f"{member.name}: {', '.join(member.roles) or 'no roles'}"
)
revoke = simple_command(Revoke, "name", say=lambda member: f"{member.name} is revoked")
