"""Turns evidence as it is given into what the hub takes, and checks what it says: only this side has the files."""

import asyncio
import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Attachment
from squadbus.control.citations import HASHES, split_citation
from squadbus.control.handoff_actions import Show
from squadbus.sdk.client import Client
from squadbus.sdk.repositories import git

Citable = str | tuple[str, Attachment]  # "KIND:REF", or a kind and what `attach` returned

DIFF_NAME = "changes.diff"
_MOST_REPORT_BYTES = 64 * 1024 * 1024
_MOST_DIFF_CHARACTERS = 1_000_000


@dataclass
class Cited:
    citations: list[str] = field(default_factory=list)
    files: list[Attachment] = field(default_factory=list)  # to attach to the command
    branch: str | None = None  # the checked-out one, if it holds the last commit cited


async def cite(
    agent: Client, handoff_id: str, given: Iterable[Citable], folder: str | os.PathLike[str], *, completing: bool
) -> Cited:
    """Short of `completing`, a failing test report is stored as a log: it explains a block, and proves nothing."""
    cited, place, commits = Cited(), Path(folder), []
    for item in [given] if isinstance(given, str) else given:
        kind, reference = split_citation(item) if isinstance(item, str) else item
        if isinstance(reference, str):
            reference = await _resolve(agent, kind, reference, place)
        if isinstance(reference, Attachment):
            if kind == "test_report" and (refusal := await _against_report(agent, reference)):
                if completing:
                    raise refusal
                kind = "log"
            cited.files.append(reference)
            reference = reference.sha256
        elif kind == "commit":
            commits.append(reference)
        cited.citations.append(f"{kind}:{reference}")
    if commits:
        await _look_at_commits(agent, handoff_id, commits, place, cited, completing)
    return cited


async def _resolve(agent: Client, kind: str, reference: str, folder: Path) -> str | Attachment:
    if kind in HASHES and HASHES[kind].fullmatch(reference):
        return reference
    if kind == "commit":
        if commit := await git(folder, "rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}"):
            return commit
        raise Refused("bad_evidence", f"{reference[:80]!r} is not a commit in {folder.resolve()}.")
    if kind == "file":
        return await asyncio.to_thread(_sha256, folder / reference)
    return await agent.attach(folder / reference)


async def _against_report(agent: Client, report: Attachment) -> Refused | None:
    from squadbus.sdk.reports_of_tests import read_report  # XML is slow to import

    if report.size > _MOST_REPORT_BYTES:
        return Refused("too_large", f"A test report may be {_MOST_REPORT_BYTES:,} bytes. Give a summary.")
    tally = await asyncio.to_thread(read_report, b"".join([piece async for piece in agent.read_attachment(report)]))
    advice = "Give a report that passes, or block the handoff and say why."
    if tally is not None and tally.failed:
        return Refused("failing_evidence", f"{report.name} reports failing tests. {advice}")
    if tally is not None and not tally.passed:
        return Refused("empty_evidence", f"{report.name} reports no test that ran and passed. {advice}")
    return None


async def _look_at_commits(
    agent: Client, handoff_id: str, commits: list[str], folder: Path, cited: Cited, completing: bool
) -> None:
    """A full id that this folder does not have cannot be looked at, and is left to the checker."""
    ask = partial(git, folder)
    known = [
        (one, int(when)) for one in commits if (when := await ask("show", "-s", "--format=%ct", f"{one}^{{commit}}"))
    ]
    if not known:
        return
    handoff = await agent.do(Show(handoff_id))
    claimed = (handoff.claimed_at - agent.caller.clock_offset) // 1000  # by our clock, in git's whole seconds
    for commit, made in known:
        if made < claimed and handoff.owner == agent.name:
            message = f"The commit {commit[:12]} is older than your claim on {handoff.id}, so it is not this work."
            raise Refused("stale_evidence", f"{message} Commit your changes, and give that commit.")
    latest = max(reversed(known), key=lambda one: one[1])[0]
    if await ask("merge-base", latest, "HEAD") == latest:
        cited.branch = (await ask("symbolic-ref", "--short", "HEAD"))[:200] or None
    if completing and handoff.checker is not None and (diff := await _diff(folder, latest, claimed)):
        cited.files.append(await agent.attach(diff, DIFF_NAME, "text/x-diff"))


async def _diff(folder: Path, commit: str, since: int) -> bytes:
    """The commits that this git user made since the claim, oldest first. Others' that were pulled in are left out."""
    author = await git(folder, "show", "-s", "--format=%ce", commit)
    diff = await git(
        folder,
        *("log", "--patch", "--stat", "--reverse", "--first-parent", "--no-merges", "--no-color", "--no-ext-diff"),
        *("--no-textconv", "--format=commit %H%n%n%B", "--fixed-strings", f"--committer=<{author}>"),
        *(f"--max-age={since}", commit, "--"),
    )
    cut = "\n[The rest is left out. Read the commits with git.]" if len(diff) > _MOST_DIFF_CHARACTERS else ""
    return os.fsencode(f"{diff[:_MOST_DIFF_CHARACTERS]}{cut}\n") if diff else b""


def _sha256(path: Path) -> str:
    if not path.is_file() or not os.access(path, os.R_OK):
        raise Refused("bad_evidence", f"{path} is not a file that can be read.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
