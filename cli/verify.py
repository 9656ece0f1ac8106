"""`squadbus verify`, `export` and `redact`."""

import asyncio
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from squadbus.base.errors import Refused, best_effort
from squadbus.base.files import sync, sync_folder
from squadbus.bus.wire.history import GetIndexHealth, Redacted
from squadbus.cli.common import TEXT, connect, connected, local
from squadbus.cli.output import Output, clock
from squadbus.cli.progress import progress_bar
from squadbus.identity.home import Home
from squadbus.identity.roots import clean_root
from squadbus.sdk.agent import Agent

if TYPE_CHECKING:
    from squadbus.control.audit.verifier import Verdict

_PROGRESS_SECONDS = 2


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--root", "--key", "root", metavar="KEY", help="The squad's public key.  [default: this home's squad's]")
@local
async def verify(out: Output, as_agent: str | None, file: Path | None, root: str | None) -> None:
    """Check every signature, the ledger's chain, and that the recorded commands give the recorded decisions.

    With FILE it checks an export, and needs no hub. It exits with 1 if anything is wrong.
    """
    from squadbus.verification import verify_file

    if root is not None and file is None:
        raise click.UsageError("--root goes with a FILE.")
    if file is None:
        async with connect(as_agent) as agent:
            with progress_bar(out, "Verifying") as progress:
                verdict = await agent.verify(progress)
    else:
        root = _own_root() if root is None else clean_root(root)
        with progress_bar(out, "Verifying") as progress:
            verdict = verify_file(file, root, progress)
    out.result(verdict, _describe_verdict(verdict))
    if not verdict.ok:
        sys.exit(1)


def _own_root() -> str:
    try:
        return Home().profile.root
    except Refused:
        raise click.UsageError("This home is in no squad, so give the squad's public key with --root.") from None


def _describe_verdict(verdict: "Verdict") -> str:
    lines = [
        f"{problem.code.replace('_', ' ').capitalize()}: "
        + (f"{problem.stream} {problem.sequence}. " if problem.stream else "")
        + problem.message
        for problem in verdict.problems
    ]
    if not verdict.ok:
        return "\n".join([f"History does NOT verify. Problems: {verdict.problem_count:,}.", *lines])
    asides = {
        "frames were redacted; the hub vouches for what is left of them": verdict.redacted_frames,
        "decisions were not made again: redacted, or made by other rules": verdict.decisions_not_rerun,
        "frames are gone, as the squad's retention allows": verdict.expired_frames,
        "frames were deleted by an operator": verdict.deleted_frames,
        "frames were lost to a damaged disk, as `squadbus repair` recorded": verdict.lost_frames,
        "frames were invalid when a member stored them; readers drop them": verdict.refused_frames,
        "frames were stored after their sender was revoked; readers drop them": verdict.frames_after_revocation,
    }
    return "\n".join(
        [
            f"The history of {verdict.squad} verifies, up to {clock(verdict.until)}.",
            f"  {verdict.frames:,} frames are truly signed",
            f"  {verdict.ledger_records:,} ledger records form one chain, whose head is {verdict.ledger_head}",
            f"  {verdict.decisions:,} decisions follow from their commands",
            *(f"  {count:,} {aside}" for aside, count in asides.items() if count),
            "It cannot detect:",
            *(f"  {limit}" for limit in verdict.cannot_detect),
        ]
    )


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@connected
async def export(agent: Agent, out: Output, file: Path) -> None:
    """Write all history to a new file that verifies offline. It holds everyone's mail, so only you may read it."""
    if file.exists():
        raise Refused("file_exists", f"{file} exists. Choose another name.")
    if not file.parent.is_dir():
        raise Refused("no_folder", f"There is no folder {file.parent}.")
    frames = 0
    with tempfile.TemporaryDirectory(dir=file.parent) as folder, progress_bar(out, "Exporting") as progress:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as lines:
            async for page in agent.export(progress):
                lines.writelines(bytes(line) + b"\n" for line in page.lines)
                frames += len(page.lines) - 1
            lines.flush()
            sync(lines.fileno())
        draft.rename(file)
    sync_folder(file.parent)
    root = agent.home.profile.root
    text = f"Wrote {frames:,} frames. To check them anywhere: squadbus verify {file} --root={root}"
    out.result({"file": str(file), "frames": frames, "root": root}, text)


@click.command()
@click.argument("id", required=False)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="Only count what would be erased.")
@connected
async def redact(agent: Agent, out: Output, id: str | None, yes: bool, dry_run: bool) -> None:
    """Erase a pasted secret from the hub, for good. For operators.

    It asks for the secret, or reads it from standard input, and masks it in all mail, notes and handoffs. With the ID
    of a message or note, it masks all that this one says.
    """
    agent.on_history_progress = out.remark
    at_terminal, secret = sys.stdin.isatty(), None
    if id is None:
        secret = click.prompt("Secret", hide_input=True, err=True) if at_terminal else TEXT.convert("-", None, None)
        secret = secret.strip()
    if dry_run or (at_terminal and not yes):
        found = await _with_progress(agent, out, secret, id, dry_run=True)
        summary = f"Frames that hold it: {found.frames:,}, with {found.ledger_records:,} in the ledger."
        if dry_run:
            out.result(found, summary)
            return
        click.confirm(f"{summary} Erase it for good?", abort=True, err=True)
    done = await _with_progress(agent, out, secret, id, dry_run=False)
    await agent.history(limit=1)  # the old index is gone once the new one answers
    out.result(
        done,
        f"Frames erased: {done.frames:,}. Unread messages sent again, masked: {done.reissued:,}.\n"
        "Whoever was shown it still has it, as do earlier backups and exports: change the secret too.",
    )


async def _with_progress(agent: Agent, out: Output, secret: str | None, id: str | None, dry_run: bool) -> Redacted:
    work = asyncio.create_task(agent.redact(secret, id=id, dry_run=dry_run))
    while not (await asyncio.wait([work], timeout=_PROGRESS_SECONDS))[0]:
        with best_effort():
            out.remark((await agent.do(GetIndexHealth())).redacting or "Waiting for the hub")
    return work.result()
