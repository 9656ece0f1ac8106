"""`squadbus attachment`, and the `--attach` option of other commands."""

from collections.abc import Sequence
from pathlib import Path

import click

from squadbus.base.errors import Refused
from squadbus.base.text import one_line
from squadbus.bus.wire.frames import Attachment
from squadbus.cli.common import connected
from squadbus.cli.output import Output
from squadbus.sdk.agent import Agent

attach_option = click.option(
    "--attach",
    "attachments",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="FILE",
    help="A file to go with it, encrypted. Repeat for more.",
)


def attachment_lines(id: str, attachments: Sequence[Attachment]) -> list[str]:
    lines = [f"attached: {one_line(file.name)} ({file.size:,} bytes)" for file in attachments]
    return [*lines, f"To save: squadbus attachment save {id}"] if lines else []


@click.group()
def attachment() -> None:
    """Files that came with mail or work. ID is a message's or a handoff's."""


@attachment.command("list")
@click.argument("id")
@connected
async def _list(agent: Agent, out: Output, id: str) -> None:
    """List the files, without fetching them."""
    fields = ("name", "size", "media_type", "sha256")
    rows = [{field: getattr(file, field) for field in fields} for file in await _attached_to(agent, id)]
    out.table(rows, fields, lambda row: list(row.values()))


@attachment.command("save")
@click.argument("id")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--to", "folder", type=click.Path(file_okay=False), default=".", help="The folder (default: this one).")
@connected
async def _save(agent: Agent, out: Output, id: str, names: tuple[str, ...], folder: str) -> None:
    """Save the named files, or all. No existing file is replaced."""
    files = await _attached_to(agent, id)
    if unknown := set(names) - {file.name for file in files}:
        known = one_line(", ".join(file.name for file in files))
        raise Refused("no_attachment", f"{id} has no file called {min(unknown)}. It has: {known}.")
    for file in (file for file in files if not names or file.name in names):
        path = await agent.save_attachment(file, folder)
        saved = {"name": file.name, "path": str(path.absolute()), "size": file.size, "sha256": file.sha256}
        out.result(saved, f"Saved {path} ({file.size:,} bytes)")


async def _attached_to(agent: Agent, id: str) -> Sequence[Attachment]:
    id = id.strip().lower()
    if id.rpartition("-")[0] in (agent.squad.name, *agent.squad.links):
        files = (await agent.handoff(id)).files
    else:
        records = await agent.history(id=id)
        if not records:
            raise Refused(
                "unknown_message", f"You may read no message {id}. Check the id, and --as if it is an agent's."
            )
        files = records[0].attachments
    if not files:
        raise Refused("no_attachment", f"No file is attached to {id}.")
    return files
