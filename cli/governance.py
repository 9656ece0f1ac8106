"""`squadbus batch`, `dispatch`, `approval`, `reservation` and `policy`."""

import time
from pathlib import Path
from typing import Any

import click
import msgspec

from squadbus.base.errors import Refused
from squadbus.base.text import one_line
from squadbus.cli.common import connected, request_id_option
from squadbus.cli.from_models import action_command, simple_command
from squadbus.cli.handoffs import wait_option
from squadbus.cli.output import Output, clock, indented
from squadbus.cli.status_lines import describe_counts, state_cell
from squadbus.control import governance_actions as actions
from squadbus.control.rows import Approval, Policy, Reservation
from squadbus.sdk.agent import Agent

dispatch = simple_command(actions.Dispatch, "batch", "to", say=lambda sent: f"{sent.id} is sent to {sent.to}")


@click.group()
def batch() -> None:
    """Offer and follow many handoffs together."""


@batch.command("offer")
@click.argument("name")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--skip-existing", is_flag=True, help="Leave out jobs whose keys the batch has already.")
@request_id_option
@connected
async def _offer_batch(agent: Agent, out: Output, name: str, file: Path, **options: Any) -> None:
    """Offer all the jobs in a JSON, JSON lines, YAML or CSV file, or none of them."""
    offered = await agent.offer_batch(name, file, **options)
    new = [id for id in offered.ids if id not in offered.skipped]
    ids = " to ".join(dict.fromkeys((new[0], new[-1]))) if new else "nothing new"
    out.result(offered, f"Offered {ids} as batch {offered.batch}")


@batch.command("list")
@click.option("--open", "only_open", is_flag=True, help="Leave out those that are done or cancelled.")
@connected
async def _list_batches(agent: Agent, out: Output, only_open: bool) -> None:
    """List batches, each with how it stands."""
    out.table(
        await agent.batches(open=only_open),
        ("batch", "state", "handoffs"),
        lambda report: (report.batch, report.state, describe_counts(report.counts)),
        empty="No batches. `squadbus batch offer NAME FILE` makes one.",
    )


@batch.command("show")
@click.argument("name")
@wait_option
@connected
async def _show_batch(agent: Agent, out: Output, name: str, wait: float) -> None:
    """How a batch stands, with the receipt of each handoff. --wait lasts while the batch is running."""
    report = await agent.batch(name, wait=wait)
    if not out.as_json:
        headings = "id", "job", "state", "by", "receipt", "evidence", "title", "result"
        out.table(report.rows, headings, _batch_cells)
    out.result(report, f"Batch {report.batch} is {report.state}: {describe_counts(report.counts)}")


def _batch_cells(row: actions.BatchRow) -> tuple[object, ...]:
    evidence = ", ".join(f"{count} {kind}" for kind, count in row.evidence.items())
    result = f"waits for {', '.join(row.waits_for)}" if row.state == "waiting" else row.progress or row.result
    result += f" (holds up {row.holds_up})" if row.holds_up else ""
    return row.id, row.job, state_cell(row.state, row.untaken), row.by, row.record or None, evidence, row.title, result


@batch.command("cancel")
@click.argument("name")
@click.option("--reason", default="", help="Why.")
@connected
async def _cancel_batch(agent: Agent, out: Output, name: str, reason: str) -> None:
    """Cancel everything in a batch that is not done."""
    count = await agent.cancel_batch(name, reason)
    out.result({"cancelled": count}, f"Cancelled {count} in batch {name}")


def _describe_approval(found: Approval) -> str:
    decided = f" by {found.decided_by}" if found.decided_by and found.state in ("approved", "denied") else ""
    decided += " for this run" if found.lasting and found.granted else ""
    until = f" until {clock(found.expires)}" if found.is_open else ""
    lines = [f"{found.id} is {found.state}{decided}{until}. {found.asker} asked to:", indented(found.deed)]
    if found.details is not None:
        lines.append(indented(msgspec.json.format(msgspec.json.encode(found.details).decode())))
    return "\n".join(
        [*lines, *([f"reason: {one_line(found.reason)}"] if found.reason else []), f"digest: {found.digest}"]
    )


@action_command(actions.RequestApproval, "deed", name="request")
@wait_option
async def _request(agent: Agent, out: Output, action: actions.RequestApproval, wait: float, **options: Any) -> None:
    ends = time.monotonic() + wait
    found = await agent.do(action, wait=wait, **options)
    if wait and not (found := await agent.decision(found.id, max(0, ends - time.monotonic()))).granted:
        raise Refused(f"approval_{found.state}", f"{found.id} is {found.state}. {found.reason}".strip())
    out.result(found, _describe_approval(found))


@click.command("list")
@connected
async def _list_approvals(agent: Agent, out: Output) -> None:
    """List the approvals that are pending or unused."""
    headings = "id", "state", "kind", "asker", "expires", "action"
    out.table(await agent.approvals(), headings, _approval_cells, empty="Nothing waits for approval.")


def _approval_cells(one: Approval) -> tuple[str, ...]:
    return one.id, one.state, one.kind, one.asker, clock(one.expires), one.deed + (" …" if one.details else "")


@action_command(actions.Approve, "id", leave_out=("lasting",))
@click.option("--for-run", "lasting", is_flag=True, help="Allow it for the rest of this run, and not just once.")
async def _approve(agent: Agent, out: Output, action: actions.Approve, **options: Any) -> None:
    found = await agent.approve(action.id, digest=action.digest, **options)
    out.result(found, _describe_approval(found))


@action_command(actions.UseApproval, "id", "deed", name="use")
async def _use(agent: Agent, out: Output, action: actions.UseApproval, **options: Any) -> None:
    out.result(await agent.do(action, **options), f"{action.id} is used. Go ahead, once.")


approval = click.Group(
    "approval",
    help="Ask for, give or deny permission for one exact action.",
    commands=[
        _request,
        _list_approvals,
        wait_option(simple_command(actions.ShowApproval, "id", name="show", say=_describe_approval)),
        _approve,
        simple_command(actions.Deny, "id", say=_describe_approval),
        _use,
        simple_command(actions.WithdrawApproval, "id", name="withdraw", say=_describe_approval),
    ],
)


def _held(row: Reservation) -> str:
    ends = f", or until your work on {', '.join(row.handoffs)} ends" if row.handoffs else ""
    held = f"{row.id}: {one_line(row.subject)} is yours until {clock(row.expires)}{ends}"
    return f"{held}. Renew it with --fence {row.fence}"


@action_command(actions.Reserve, "paths", leave_out=("repository", "resources", "with_claims"), name="take")
@click.option("--resource", "resources", multiple=True, metavar="NAME", help="A name, such as staging-db.")
@click.option("--keep", is_flag=True, help="Keep it after the work that you own now has ended.")
async def _take(agent: Agent, out: Output, action: actions.Reserve, keep: bool, **options: Any) -> None:
    options |= {"lease": action.lease, "reason": action.reason, "handoff": action.handoff, "with_claims": not keep}
    row = (await agent.reserve(action.paths, **options)).reservation
    out.result(row, _held(row))


@action_command(actions.Unreserve, "id", name="release")
async def _release(agent: Agent, out: Output, action: actions.Unreserve, **options: Any) -> None:
    ids = await agent.do(action, **options)
    out.result({"released": ids}, f"Released {', '.join(ids) or 'nothing'}")


@click.command("list")
@connected
async def _list_reservations(agent: Agent, out: Output) -> None:
    """List what is reserved, and by whom."""
    out.table(
        await agent.reservations(),
        ("id", "holder", "expires", "holds", "reason"),
        lambda row: (row.id, row.holder, clock(row.expires), row.subject, row.reason),
        empty="Nothing is reserved.",
    )


@click.command("check")
@click.argument("files", nargs=-1, required=True)
@connected
async def _check(agent: Agent, out: Output, files: tuple[str, ...]) -> None:
    """Exit 1 if another agent holds any of these files. It suits a pre-commit hook."""
    for file in files:
        if row := await agent.reservation_on(file):
            raise Refused("reserved", f"{row.holder} holds {file} as {row.id}. Ask it, or wait.")
    out.result({"free": files}, "Nobody else holds these files")


reservation = click.Group(
    "reservation",
    help="Lock resources, and paths in a repository, so that two agents do not change the same thing.",
    commands=[
        _take,
        simple_command(actions.RenewReservation, "id", leave_out=("adopt",), name="renew", say=_held),
        _release,
        _list_reservations,
        _check,
    ],
)


def _print_policies(out: Output, policies: list[Policy]) -> None:
    out.table(
        policies,
        ("member", "claims", "rate", "spend", "spent"),
        lambda one: (one.member, one.claims, one.rate, one.spend, one.spent),
        empty="No member has limits. `squadbus policy set MEMBER` gives some.",
    )


async def _change_policy(
    agent: Agent, out: Output, action: actions.SetPolicy | actions.ReportSpend, **options: Any
) -> None:
    _print_policies(out, [await agent.do(action, **options)])


@click.command("list")
@connected
async def _list_policies(agent: Agent, out: Output) -> None:
    """Each member's limits and reported spending."""
    _print_policies(out, await agent.policies())


policy = click.Group(
    "policy",
    help="Limit a member's open claims, rate and reported spending.",
    commands=[
        action_command(actions.SetPolicy, "member", name="set")(_change_policy),
        action_command(actions.ReportSpend, "dollars", name="spent")(_change_policy),
        _list_policies,
    ],
)
