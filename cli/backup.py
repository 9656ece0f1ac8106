"""`squadbus backup`, `restore` and `retention`."""

import re
from pathlib import Path
from typing import Any

import click
import msgspec

from squadbus.base.errors import Refused
from squadbus.cli.acting import require_person
from squadbus.cli.common import connected, local
from squadbus.cli.output import Output, clock
from squadbus.cli.progress import progress_bar
from squadbus.control.core.rules.storage import describe
from squadbus.control.storage_state import MOST_DAYS, GetRetention, SetRetention
from squadbus.hub.backup import restore as restoring
from squadbus.hub.backup.create import back_up
from squadbus.identity.home import Home
from squadbus.sdk.agent import Agent

_DAYS_IN = {"h": 1 / 24, "d": 1, "w": 7, "y": 365}


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists, once the new backup is whole.")
@local
async def backup(out: Output, file: Path, force: bool) -> None:
    """Copy this home's running hub to FILE: its keys, mail, attachments and ledger.

    It proves the copy by restoring it on trial, which needs about as much room again beside FILE.
    """
    require_person("back the hub up")
    if file.exists() and not (force and file.is_file()):
        raise Refused("file_exists", f"{file} exists. Choose another name, or replace a backup with --force.")
    with progress_bar(out, "Backing up") as progress:
        manifest, lost = await back_up(Home(), file, progress)
    size = file.stat().st_size
    facts = {"file": str(file.absolute()), "squad": manifest.squad, "time": manifest.time, "bytes": size, "lost": lost}
    out.result(facts, f"Backed up {manifest.squad} to {file} ({size:,} bytes). A trial restore of it worked.")
    if lost:
        out.remark(f"The hub has lost {' and '.join(lost)}, so this lacks them too. Run `squadbus repair`.")
    out.remark("It holds the squad's keys and everyone's mail, so only you may read it. Keep it that way.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@local
async def restore(out: Output, file: Path) -> None:
    """Bring a squad back from FILE into an empty home. It starts paused, with its claims orphaned.

    In a home that `squadbus hub configure` has pointed at new servers, it loads the backup into those.
    """
    require_person("restore a squad", home := Home())
    with progress_bar(out, "Restoring") as progress:
        manifest, restored = await restoring.restore(home, file, progress)
    lost = (
        f"Whatever happened after {clock(manifest.time)} is lost, revocations too: "
        "revoke again any member, key or token that was revoked since."
    )
    facts = {"squad": manifest.squad, "time": manifest.time, "home": str(home.path), "paused": True, "warning": lost}
    lines = [
        f"Restored {manifest.squad} into {home.path}. The squad is paused.",
        f"Claims orphaned: {restored.orphaned}. Unused invites withdrawn: {restored.invitations_withdrawn}.",
        lost,
    ]
    out.result(facts | msgspec.structs.asdict(restored), "\n".join(lines))
    out.remark("Next: `squadbus up`, `squadbus handoff list --state orphaned`, and then `squadbus resume`.")


class _Age(click.ParamType):  # type: ignore[type-arg]
    """In days; "forever" is infinity."""

    name = "age"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        typed = value.strip().lower()
        if typed == "forever":
            return float("inf")
        age = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) ?(h|hours?|d|days?|w|weeks?|y|years?)", typed)
        if age is None or not float(age[1]):
            self.fail(f"{value!r} is not an age. Try 12h, 90d, 8w, 1y or forever.", param, ctx)
        if (days := float(age[1]) * _DAYS_IN[age[2][0]]) > MOST_DAYS:
            self.fail(f"{value!r} is over {MOST_DAYS:,} days. Say forever.", param, ctx)
        return days


@click.command()
@click.option("--mail", "mail_days", type=_Age(), help="Keep direct and channel mail, read or not, this long.")
@click.option("--files", "file_days", type=_Age(), help="Keep attached files this long.")
@connected
async def retention(agent: Agent, out: Output, **ages: float | None) -> None:
    """Show how long mail and files are kept, or change it: 90d, 8w, 1y, forever.

    Whatever is older is deleted at once, and for good. The ledger never expires.
    """
    kept = await agent.do(GetRetention())
    if changes := {name: None if days == float("inf") else days for name, days in ages.items() if days is not None}:
        kept = await agent.do(SetRetention(msgspec.structs.replace(kept, **changes)))
    out.result(kept, describe(kept))
