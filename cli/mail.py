"""`squadbus send`, `ask`, `inbox` and `channel`."""

import asyncio
from typing import Any

import click
import msgspec

from squadbus.base.text import one_line
from squadbus.cli.attachments import attach_option, attachment_lines
from squadbus.cli.common import JSON, TEXT, connect, connected, local, request_id_option
from squadbus.cli.output import Output, clock, indented
from squadbus.identity.names import channel_name
from squadbus.presence.model import Presence
from squadbus.sdk.agent import Agent
from squadbus.sdk.mail import Message

_data_option = click.option("--data", type=JSON, help="Structured data to go with the text.")
_thread_option = click.option("--thread", help="The thread that this belongs to.")


@click.command()
@click.argument("to")
@click.argument("text", type=TEXT)
@_data_option
@_thread_option
@attach_option
@click.option("--reply-to", metavar="ID", help="The message that this answers.")
@request_id_option
@connected
async def send(agent: Agent, out: Output, to: str, text: str, **fields: Any) -> None:
    """Send TEXT (or - for standard input) to a person, an agent or a '#channel'."""
    sent, recipient = await asyncio.gather(agent.send(to, text, **fields), _presence(agent, to))
    state = {"recipient": recipient.state if recipient else "unknown"} if not sent.to.startswith("#") else {}
    out.result({"id": sent.id, "to": sent.to, **state}, f"Stored {sent.id} for {sent.to}{_outlook(recipient)}")


async def _presence(agent: Agent, to: str) -> Presence | None:
    if to.lstrip().startswith("#"):
        return None
    return await agent.glance((await agent.session.directory.find(to, agent.session.me.member)).address)


def _outlook(recipient: Presence | None) -> str:
    if recipient is not None and recipient.state == "offline":
        return ", who is offline and will get it later"
    return ", who cannot be woken and will get it on its next turn" if recipient and recipient.wakeable is False else ""


@click.command()
@click.argument("to")
@click.argument("text", type=TEXT)
@_data_option
@_thread_option
@attach_option
@click.option("--timeout", type=click.FloatRange(0), default=60, show_default=True, help="Seconds to wait.")
@local
async def ask(out: Output, as_agent: str | None, to: str, text: str, **fields: Any) -> None:
    """Send TEXT and print the reply. A reply that comes too late goes to the inbox."""
    out.require_open()
    agent = connect(as_agent)
    agent.prepare_to_ask(to)
    async with agent:
        _print(out, await agent.ask(to, text, **fields))


@click.command()
@click.option("--wait", type=click.FloatRange(0), default=0, metavar="SECONDS", help="Wait this long for the first.")
@click.option("--follow", "-f", is_flag=True, help="Keep reading as mail arrives.")
@local
async def inbox(out: Output, as_agent: str | None, wait: float, follow: bool) -> None:
    """Print unread mail, oldest first, and mark it shown."""
    out.require_open()
    agent, found = connect(as_agent), False
    agent.prepare_to_read()
    async with agent:
        if wait and not follow:
            await agent.has_mail(wait)
        async for message in agent.inbox() if follow else agent.unread():
            _print(out, message)
            found = True
    if not found:
        out.remark("No unread mail.")


def _print(out: Output, message: Message) -> None:
    notes = [
        message.channel and f"in {message.channel}",
        message.letter.on_behalf_of and f"for {message.letter.on_behalf_of}",
        message.notice and f"by {message.notice.by}",
        message.reply_to and f"reply to {message.reply_to}",
        message.possible_repeat and "possible repeat",
    ]
    heading = "  ".join([clock(message.letter.time), message.sender, message.id, *(f"({n})" for n in notes if n)])
    data = [] if message.data is None else [indented(msgspec.json.encode(message.data).decode())]
    files = attachment_lines(message.id, message.attachments)
    out.result(message.as_dict(), "\n".join([one_line(heading), indented(message.text), *data, *files]))


@click.group()
def channel() -> None:
    """A channel's messages come to the inbox of whoever has joined it. Anyone in the squad may read and post."""


@channel.command("join")
@click.argument("name")
@connected
async def _join(agent: Agent, out: Output, name: str) -> None:
    """Get the channel's messages from now on."""
    await agent.join_channel(name)
    out.result({"channel": f"#{channel_name(name)}"}, f"Joined #{channel_name(name)}")


@channel.command("leave")
@click.argument("name")
@connected
async def _leave(agent: Agent, out: Output, name: str) -> None:
    """Stop getting them."""
    await agent.leave_channel(name)
    out.result({"channel": f"#{channel_name(name)}"}, f"Left #{channel_name(name)}")


@channel.command("list")
@connected
async def _list(agent: Agent, out: Output) -> None:
    """List the channels that you have joined."""
    for name in await agent.channels():
        out.result({"channel": name}, name)
