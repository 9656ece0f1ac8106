"""`squadbus link`."""

import click

from squadbus.cli.common import NUMBER, TEXT, connected
from squadbus.cli.from_models import action_command
from squadbus.cli.output import Output, clock
from squadbus.control.link_actions import LinkInfo, RemoveLink, Share, Unshare
from squadbus.sdk.agent import Agent


@click.group()
def link() -> None:
    """Link to another squad. Nothing crosses a link until it is shared."""


@link.command()
@click.argument("squad")
@click.option("--hours", type=NUMBER, default=24, show_default=True, help="How long the code is good for.")
@connected
async def invite(agent: Agent, out: Output, squad: str, hours: float) -> None:
    """Make a code with which SQUAD's operator can link to us, or renew the link. Its hub must be able to reach ours."""
    invitation = await agent.invite_squad(squad, hours=hours)
    if (known := agent.squad.links.get(invitation.member)) and not known.ended:
        out.remark(f"This renews the link to {known.name}. Until it is accepted the link is down, and mail waits.")
    out.remark(
        f"This code links {invitation.member}, once, until {clock(invitation.expires)}. "
        "Send it privately: `squadbus link accept CODE`."
    )
    out.result({"code": invitation.code, "squad": invitation.member, "expires": invitation.expires}, invitation.code)


@link.command()
@click.argument("code", type=TEXT)
@connected
async def accept(agent: Agent, out: Output, code: str) -> None:
    """Link to the squad that made CODE; - reads the code from standard input."""
    squad = await agent.accept_link(code)
    out.result({"squad": squad}, f"Linked to {squad}")
    out.remark(f"Nothing crosses until it is shared. On each side: `squadbus link share {squad} NAME`.")


async def _change_shares(agent: Agent, out: Output, action: Share | Unshare, request_id: str | None) -> None:
    shared = await agent.do(action, request_id=request_id)
    out.result(
        {"squad": action.squad, "shared": shared}, f"Shared with {action.squad}: {', '.join(shared) or 'nothing'}"
    )


link.add_command(action_command(Share, "squad", "name", name="share")(_change_shares))
link.add_command(action_command(Unshare, "squad", "name", name="unshare")(_change_shares))


@link.command("list")
@connected
async def list_links(agent: Agent, out: Output) -> None:
    """List the links, whether each is up, and what is shared."""

    def cells(one: LinkInfo) -> tuple[str | None, ...]:
        waiting = None if one.mail_waiting_since is None else f"since {clock(one.mail_waiting_since)}"
        return one.squad, one.state, one.fingerprint, waiting, " ".join(one.we_share), " ".join(one.they_share)

    headings = "squad", "state", "key", "mail waits", "we share", "they share"
    out.table(links := await agent.links(), headings, cells, "No links. `squadbus link invite SQUAD` starts one.")
    for one in (one for one in links if one.upgrade):
        older = "this squad's hub" if one.upgrade == "here" else f"{one.squad}'s hub"
        out.remark(f"Nothing crosses to or from {one.squad} until squadbus is upgraded on {older}. Mail waits.")


@action_command(RemoveLink, "squad", name="remove")
async def remove(agent: Agent, out: Output, action: RemoveLink, request_id: str | None) -> None:
    await agent.do(action, request_id=request_id)
    out.result({"squad": action.squad, "state": "ended"}, f"The link to {action.squad} has ended")


link.add_command(remove)
