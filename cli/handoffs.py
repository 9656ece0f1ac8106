"""`squadbus handoff`."""

from typing import Any

import click
import msgspec

from squadbus.base.text import one_line
from squadbus.cli.attachments import attach_option, attachment_lines
from squadbus.cli.common import connected, request_id_option
from squadbus.cli.from_models import action_command, simple_command
from squadbus.cli.output import Output, clock, indented
from squadbus.control import handoff_actions as actions
from squadbus.control.deadlines import in_local_zone
from squadbus.control.governance_actions import AddEvidence
from squadbus.control.rows import Handoff
from squadbus.sdk.agent import Agent
from squadbus.sdk.evidence import cite

wait_option = click.option("--wait", type=click.FloatRange(0), default=0, metavar="SECONDS", help="Wait this long.")


def _moved(moved: actions.Moved) -> str:
    return f"{moved.id} is {moved.state}"


@action_command(actions.Offer, "title")
@attach_option
async def _offer(agent: Agent, out: Output, action: actions.Offer, **options: Any) -> None:
    action = msgspec.structs.replace(action, deadline=action.deadline and in_local_zone(action.deadline))
    moved = await agent.do(action, **options)
    out.result(moved, _moved(moved))


async def _cite_and_send(agent: Agent, out: Output, action: actions.Complete | AddEvidence, **options: Any) -> None:
    citations, options = await cite(agent, action.evidence, ".", options)
    moved = await agent.do(msgspec.structs.replace(action, evidence=citations), **options)
    out.result(moved, _moved(moved) + (" until its checker accepts it" if moved.state == "unproven" else ""))


@action_command(actions.Complete, "id")
@attach_option
async def _complete(agent: Agent, out: Output, action: actions.Complete, **options: Any) -> None:
    await _cite_and_send(agent, out, action, **options)


@click.command("check")
@click.argument("id")
@click.argument("verdict", type=click.Choice(["accept", "reject"]))
@click.option("--reason", default="", help="Why.")
@request_id_option
@connected
async def _check(agent: Agent, out: Output, id: str, verdict: str, **options: Any) -> None:
    """As a handoff's checker, accept the work or reject it."""
    moved = await agent.check(id, accept=verdict == "accept", **options)
    out.result(moved, _moved(moved))


@action_command(actions.Claim, "id")
@wait_option
async def _claim(agent: Agent, out: Output, action: actions.Claim, **options: Any) -> None:
    grant = (await agent.claim(**msgspec.structs.asdict(action), **options)).grant
    lines = [f"{grant.id}: {one_line(grant.title)}", *_details(grant.text, grant.data)]
    lines += attachment_lines(grant.id, grant.attachments)
    lines += [f"Completing it needs --evidence {kind}:REF" for kind in grant.evidence]
    lines.append(f"It is yours for {grant.lease:g} s at a time. Renew or complete it with --fence {grant.fence}")
    out.result(grant, "\n".join(lines))


@action_command(actions.CountClaimable, name="count")
async def _count(agent: Agent, out: Output, action: actions.CountClaimable, **_: Any) -> None:
    count = await agent.do(action)
    out.result({"claimable": count}, f"You could claim {count}")


@action_command(actions.Show, "id")
@wait_option
async def _show(agent: Agent, out: Output, action: actions.Show, **options: Any) -> None:
    found = await agent.do(action, **options)
    out.result(msgspec.structs.asdict(found), _describe(found))


@action_command(actions.ListHandoffs, leave_out=("after", "limit"))
async def _list(agent: Agent, out: Output, action: actions.ListHandoffs, **_: Any) -> None:
    out.table(
        [found async for found in agent.handoffs(**msgspec.structs.asdict(action))],
        ("id", "state", "batch", "owner", "offerer", "title"),
        lambda found: (found.id, found.state, found.batch, found.owner, found.offerer, found.title),
        empty="No handoffs. `squadbus handoff offer TITLE` makes one.",
    )


def _describe(found: Handoff) -> str:
    facts = {
        "state": f"{found.state} since {clock(found.changed_at)}",
        "offerer": found.offerer,
        "to": found.to or found.capability,
        "batch": found.batch,
        "owner": found.owner and f"{found.owner} (fence {found.fence})",
        "last owner": found.last_owner,
        "transfer to": found.transfer_to,
        "dispatched": found.dispatched_to,
        "deadline": found.deadline and clock(found.deadline),
        "waits for": ", ".join(found.waits_for) or found.approval_id,
        "holds up": ", ".join(found.holds_up),
        "needs": ", ".join(found.evidence),
        "checker": found.checker,
    }
    lines = [f"{found.id}: {one_line(found.title)}", *_details(found.text, found.data)]
    lines += [f"{name + ':':<13}{value}" for name, value in facts.items() if value]
    for one in found.proof:
        earlier = "" if one.fence == found.fence else ", under an earlier claim"
        lines.append(f"{'evidence:':<13}{one.kind} {one.digest} by {one.by}{earlier}")
    lines += attachment_lines(found.id, found.files)
    if result := _details(found.result, found.result_data):
        lines += ["result:", *result]
    return "\n".join(lines)


def _details(text: str, data: Any) -> list[str]:
    return [indented(part) for part in (text, "" if data is None else msgspec.json.encode(data).decode()) if part]


handoff = click.Group(
    "handoff",
    help="Hand work over, with exactly one owner at a time.",
    commands=[
        _offer,
        _claim,
        _count,
        simple_command(actions.Renew, "id", say=lambda renewed: f"{renewed.id} is yours for {renewed.lease:g} s more"),
        action_command(AddEvidence, "id", "evidence", name="evidence")(_cite_and_send),
        _complete,
        _check,
        simple_command(actions.Block, "id", say=_moved),
        simple_command(actions.Release, "id", say=_moved),
        simple_command(actions.Transfer, "id", say=lambda moved: f"{moved.id} is yours until the other claims it"),
        simple_command(actions.Retry, "id", say=_moved),
        simple_command(actions.Cancel, "id", say=_moved),
        _show,
        _list,
    ],
)
