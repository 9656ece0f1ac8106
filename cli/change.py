"""`squadbus change`: propose, review, merge and promote."""

import asyncio
from contextlib import suppress
from typing import Any, get_args

import click

from squadbus.base.errors import Refused
from squadbus.changes.gate import GateClosed
from squadbus.changes.landing import Landed
from squadbus.changes.merging import OpenChange, narrate_merge
from squadbus.changes.reviews import ChangeControl, Step, narrate
from squadbus.changes.statement import CI, Evidence, Verdict
from squadbus.changes.working_copy import WorkingCopy
from squadbus.cli import change_records, change_setup
from squadbus.cli.change_options import FILE, controlled, origin_of, origin_options, row_of
from squadbus.cli.common import TEXT
from squadbus.cli.output import Output, indented

_change_argument = click.argument("name", metavar="[CHANGE]", required=False)
_promotion_option = click.option("--promotion", is_flag=True, help="Of the promotion, in place of a change.")


@click.group(
    commands=[
        *(change_setup.init, change_setup.protect, change_setup.app, change_setup.mcp),
        *(change_records.list_, change_records.verify, change_records.key),
    ]
)
def change() -> None:
    """Prove who approved which commit, and merge only that.

    Set it up with `init`. A change then takes `propose`, each reviewer's `attest`, and `merge`.
    A CHANGE is a branch or a pull request's number, and by default the branch that is checked out.
    """


def _show(out: Output, step: Step) -> None:
    followed = {"remarks": step.remarks, "lacks": step.lacks, "requests": step.requests, "merged": step.landed}
    out.result(row_of(step) | followed, narrate(step))


@change.command()
@_change_argument
@click.option("--to", multiple=True, metavar="[ROLE=]WHO", help="Ask this reviewer. Default: one that is at hand.")
@click.option("--merge/--no-merge", "merge_when_ready", default=None, help="Merge it as soon as it lacks nothing.")
@click.option("--push/--no-push", default=None, help="Push the branch first. Default: if no CHANGE is named.")
@click.option("--title", help="For a pull request that this opens.")
@click.option("--body", type=TEXT, help="Likewise. `-` reads standard input.")
@origin_options
@controlled
async def propose(
    control: ChangeControl, here: WorkingCopy, out: Output, name: str | None, push: bool | None, **given: Any
) -> None:
    """Sign the change's head as your own work, and ask for its reviews. Do it again after each new commit."""
    branch = name or here.branch
    await control.repository.base_of(branch)
    if push or (push is None and name is None):
        here.push(f"refs/heads/{branch}:refs/heads/{branch}")
    step = await control.propose(branch, origin_of(given.pop("model"), given.pop("instructions")), **given)
    if here.has_unpushed(branch, step.statement.commit):
        step.remarks.append(f"Your {branch} has commits that were not pushed. To include them, propose with --push.")
    _show(out, step)


@change.command()
@_change_argument
@click.option("--role", default="reviewer", show_default=True)
@click.option("--to", help="Only this agent may claim the review.")
@controlled
async def request(
    control: ChangeControl, here: WorkingCopy, out: Output, name: str | None, role: str, to: str | None
) -> None:
    """Offer a review of the change's head as a handoff, to somebody else than `propose` asked."""
    offered = await control.request_review(name or here.branch, role, to=to)
    out.result({"id": offered.id, "state": offered.state}, f"{offered.id} is {offered.state}")


@change.command()
@click.argument("commit")
@click.option("--verdict", required=True, type=click.Choice(get_args(Verdict), case_sensitive=False))
@click.option("--role", help=f"Default: the first of the policy's that you hold, or {CI} with --check.")
@click.option("--check", help="Attest the result of this check.")
@click.option("--summary", type=TEXT, default="", help="Why. `-` reads standard input.")
@click.option("--evidence", multiple=True, type=FILE, help="A file whose digest is signed too.")
@origin_options
@controlled
async def attest(control: ChangeControl, here: WorkingCopy, out: Output, commit: str, **given: Any) -> None:
    """Sign your verdict on the commit that you examined, and tell its author."""
    id, live = here.commit(commit), None
    if branch := here.branch_named(commit):
        with suppress(Refused):
            live = await asyncio.to_thread(control.repository.forge.tip, branch)
    if live not in (None, id):
        advice = "Fetch it and look again, or give the id of the commit that you mean."
        raise Refused("stale_ref", f"{commit} is {id[:12]} here, but the remote's {branch} is at {live:.12}. {advice}")
    origin = origin_of(given.pop("model"), given.pop("instructions"))
    _show(out, await control.attest(id, evidence=map(Evidence.of, given.pop("evidence")), origin=origin, **given))


@change.command()
@_change_argument
@_promotion_option
@click.option("--reason", type=TEXT, default="")
@controlled
async def lift(
    control: ChangeControl, here: WorkingCopy, out: Output, name: str | None, promotion: bool, reason: str
) -> None:
    """Take back your rejection, without approving."""
    _show(out, await control.lift(None if promotion else name or here.branch, reason))


@change.command()
@_change_argument
@_promotion_option
@click.option("--reason", type=TEXT, required=True)
@controlled
async def override(
    control: ChangeControl, here: WorkingCopy, out: Output, name: str | None, promotion: bool, reason: str
) -> None:
    """As an operator, set aside the rejections that stand. The merge records it."""
    _show(out, await control.override(None if promotion else name or here.branch, reason))


@change.command()
@_change_argument
@click.option("--run", is_flag=True, help="Run the policy's commands on the merged tree now.")
@click.option("--publish", is_flag=True, help="On GitHub, also set each role's status.")
@controlled
async def check(
    control: ChangeControl, here: WorkingCopy, out: Output, name: str | None, run: bool, publish: bool
) -> None:
    """Say whether the gate would merge the change now, or every reason why not."""
    decision = await control.check(name or here.branch, publish=publish, run=run)
    if run and decision.to_run:
        out.remark(f"Passed on the merged tree: {', '.join(decision.to_run)}")
    if not decision.allowed:
        raise GateClosed(decision)
    to_run = () if run else decision.to_run
    condition = f" if these pass, which `merge` runs: {', '.join(to_run)}" if to_run else ""
    approvals = "".join(f"\n  {role}: {signer}" for role, signer in decision.approvals.items())
    result = {"commit": decision.commit, "approvals": decision.approvals, "checks_to_run": to_run}
    out.result(result, f"{decision.commit} may merge{condition}{approvals}")


@change.command()
@_change_argument
@controlled
async def merge(control: ChangeControl, here: WorkingCopy, out: Output, name: str | None) -> None:
    """Check the change, and merge exactly the head that passed."""
    landed = await control.merge(name or here.branch)
    out.result(landed, narrate_merge(landed))


@change.command()
@controlled
async def promote(control: ChangeControl, _: WorkingCopy, out: Output) -> None:
    """Advance the verified branch to the integration branch's tip, if that has its checks and release approvals."""
    landed = await control.promote()
    when = "already" if landed.previous == landed.commit else "now"
    out.result(landed, f"{landed.branch} is {when} at {landed.commit[:12]}")


@change.command("open")
@controlled
async def open_(control: ChangeControl, _: WorkingCopy, out: Output) -> None:
    """List the open changes, and what each lacks."""
    found = await control.open_changes()
    for each in found:
        out.result(each, _describe(each))
    if not found:
        out.remark("No change is open.")


def _describe(found: OpenChange) -> str:
    lines = [f"{role}: approved by {signer}" for role, signer in found.approvals.items()]
    lines += [cause.message for cause in found.lacks] or ["It lacks nothing."]
    lines += [f"check {name}: runs when it merges." for name in found.checks_to_run if not found.lacks]
    wish = ", to merge when ready" if found.merge_when_ready else ""
    return f"{found.name} at {found.head[:12]}, by {found.author}{wish}\n" + indented("\n".join(lines))


@change.command()
@_change_argument
@controlled
async def close(control: ChangeControl, here: WorkingCopy, out: Output, name: str | None) -> None:
    """Withdraw a change, and the requests to review it. Its branch stays."""
    closed = await control.close(name or here.branch)
    out.result({"change": closed}, f"Closed {closed}.")


@change.command()
@click.option(
    "--every", type=click.IntRange(1), default=60, show_default=True, help="Seconds between looks at the forge."
)
@controlled
async def serve(control: ChangeControl, _: WorkingCopy, out: Output, every: int) -> None:
    """As a merger, keep merging the changes that were proposed with --merge, each when it is ready."""
    await control.require_merger()
    out.remark("Merging changes as they become ready. Press Ctrl-C to stop.")
    async for result in control.serve(every):
        if isinstance(result, Landed):
            out.result(result, narrate_merge(result))
        else:
            out.result(result, result.message)
