"""`squadbus handoff`."""

from typing import Any

import click
import msgspec
from msgspec.structs import replace

from squadbus.base.text import one_line
from squadbus.cli.attachments import attach_option, attachment_lines
from squadbus.cli.common import TEXT, connected, request_id_option
from squadbus.cli.from_models import action_command, simple_command
from squadbus.cli.output import Output, clock, indented
from squadbus.cli.status_lines import state_cell
from squadbus.control import handoff_actions as actions
from squadbus.control.deadlines import in_local_zone
from squadbus.control.governance_actions import AddEvidence
from squadbus.control.lifecycle import state_in_words
from squadbus.control.rows import Handoff
from squadbus.sdk.agent import Agent
from squadbus.sdk.evidence import cite

wait_option = click.option("--wait", type=click.FloatRange(0), default=0, metavar="SECONDS", help="Wait this long.")


def _moved(moved: actions.Moved) -> str:
    return f"{moved.id} is {state_in_words(moved.state)}"


@action_command(actions.Offer, "title")
@attach_option
async def _offer(agent: Agent, out: Output, action: actions.Offer, **options: Any) -> None:
    action = replace(action, deadline=action.deadline and in_local_zone(action.deadline))
    moved = await agent.do(action, **options)
    out.result(moved, _moved(moved))


@action_command(actions.Amend, "id")
@attach_option
async def _amend(agent: Agent, out: Output, action: actions.Amend, **options: Any) -> None:
    moved = await agent.amend(**msgspec.structs.asdict(action), **options)
    out.result(moved, f"Amended. {_moved(moved)}")


@action_command(AddEvidence, "id", "evidence", name="evidence")
async def _evidence(agent: Agent, out: Output, action: AddEvidence, **options: Any) -> None:
    cited = await cite(agent, action.id, action.evidence, ".", completing=False)
    moved = await agent.do(replace(action, evidence=tuple(cited.citations)), attachments=cited.files, **options)
    kinds = ", ".join(citation.partition(":")[0] for citation in cited.citations)
    out.result(moved, f"Stored under your claim on {moved.id}: {kinds}")


@action_command(actions.Complete, "id")
@attach_option
async def _complete(agent: Agent, out: Output, action: actions.Complete, attachments: Any, **options: Any) -> None:
    cited = await cite(agent, action.id, action.evidence, ".", completing=True)
    action = replace(action, evidence=tuple(cited.citations), branch=action.branch or cited.branch)
    moved = await agent.do(action, attachments=[*attachments, *cited.files], **options)
    out.result(moved, _moved(moved))


@click.command("check")
@click.argument("id")
@click.argument("verdict", type=click.Choice(["accept", "changes", "reject"]))
@click.option("--reason", type=TEXT, default="", help="Your comment, or what must change.")
@request_id_option
@connected
async def _check(agent: Agent, out: Output, id: str, verdict: str, **options: Any) -> None:
    """As a handoff's checker, accept the work, return it to its owner for changes, or reject it."""
    moved = await agent.check(id, accept=verdict == "accept", changes=verdict == "changes", **options)
    out.result(moved, f"{moved.id} goes back to its owner" if verdict == "changes" else _moved(moved))


@action_command(actions.AskForWork, "batch", name="ask")
async def _ask(agent: Agent, out: Output, action: actions.AskForWork, **options: Any) -> None:
    await agent.do(action, **options)
    said = "You will not be woken for work" if action.stop else "A notice in your inbox will say when there is work"
    out.result({"asking": not action.stop}, said)


@action_command(actions.Claim, "id")
@wait_option
async def _claim(agent: Agent, out: Output, action: actions.Claim, **options: Any) -> None:
    grant = (await agent.claim(**msgspec.structs.asdict(action), **options)).grant
    lines = [f"{grant.id}: {one_line(grant.title)}", *_details(grant.text, grant.data)]
    lines += attachment_lines(grant.id, grant.attachments)
    for done in grant.predecessors:
        where = ", ".join(filter(None, (done.branch and f"branch {done.branch}", *(one[:12] for one in done.commits))))
        lines.append(one_line(f"After {done.id} {done.title}, by {done.by}" + (f" ({where})" if where else "")))
        lines += _details(done.result, None)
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
    listed = [found async for found in agent.handoffs(**msgspec.structs.asdict(action))]
    empty = (
        "No open work is left lying." if action.untaken else "No handoffs. `squadbus handoff offer TITLE` makes one."
    )
    out.table(listed, ("id", "state", "batch", "owner", "offerer", "title"), _cells, empty)


def _cells(one: Handoff) -> tuple[str | None, ...]:
    return one.id, state_cell(one.state, bool(one.untaken_since)), one.batch, one.owner, one.offerer, one.title


def _describe(found: Handoff) -> str:
    facts = {
        "state": f"{state_cell(found.state)} since {clock(found.changed_at)}",
        "untaken": found.untaken_since and f"nobody has been taking it since {clock(found.untaken_since)}",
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
        "progress": found.progress and f"{one_line(found.progress)} ({clock(found.progress_at)})",
        "branch": found.branch and one_line(found.branch),
        "review": one_line(found.review),
    }
    lines = [f"{found.id}: {one_line(found.title)}", *_details(found.text, found.data)]
    lines += [f"{name + ':':<13}{value}" for name, value in facts.items() if value]
    for one in found.proof:
        earlier = "" if one in found.current_proof else ", under an earlier claim"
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
        _amend,
        _claim,
        _count,
        _ask,
        simple_command(actions.Renew, "id", say=lambda renewed: f"{renewed.id} is yours for {renewed.lease:g} s more"),
        simple_command(actions.Progress, "id", "text", say=lambda moved: f"Noted on {moved.id}"),
        _evidence,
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
