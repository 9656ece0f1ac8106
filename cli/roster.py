"""`squadbus who` and `retire`."""

from typing import Any

import click

from squadbus.cli.common import connected, request_id_option
from squadbus.cli.from_models import action_command
from squadbus.cli.output import Output, clock
from squadbus.control.squad_actions import Retire
from squadbus.presence.model import Presence, Who
from squadbus.sdk.agent import Agent


@action_command(Who, "name", leave_out=("after", "limit"))
async def who(agent: Agent, out: Output, action: Who, **_: Any) -> None:
    headings = "name", "state", "vendor", "model", "host", "repository", "can", "note"
    roster = await agent.who(action.name, capability=action.capability, present=action.present, batch=action.batch)
    out.table(roster, headings, _cells, empty="Nobody matches.")


def _cells(one: Presence) -> tuple[str | None, ...]:
    repository = one.repository and f"{one.repository}@{one.branch}"
    notes = [
        one.stop and ("paused" if one.state == "offline" else one.stop),
        f"no progress since {clock(one.last_progress)}" if one.state == "stalled" and one.last_progress else None,
        "cannot be woken" if one.wakeable is False else None,
        one.refused,
        one.activity,
    ]
    can = ",".join(one.capabilities)
    return one.name, one.state, one.vendor, one.model, one.host, repository, can, "; ".join(filter(None, notes))


@click.command(help=Retire.__doc__)
@click.argument("name", metavar="AGENT")
@request_id_option
@connected
async def retire(agent: Agent, out: Output, name: str, request_id: str | None) -> None:
    await agent.retire(name, request_id=request_id)
    out.result({"retired": name}, f"{name} is off the roster until it next connects")
