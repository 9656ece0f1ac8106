"""`squadbus who` and `retire`."""

from typing import Any

from squadbus.cli.from_models import action_command, simple_command
from squadbus.cli.output import Output, clock
from squadbus.control.squad_actions import Retire
from squadbus.presence.model import Presence, Who
from squadbus.sdk.agent import Agent


@action_command(Who, "name", leave_out=("after", "limit"))
async def who(agent: Agent, out: Output, action: Who, **_: Any) -> None:
    headings = "name", "state", "vendor", "model", "host", "repository", "can", "note"
    out.table(await agent.who(action.name, capability=action.capability), headings, _cells, empty="Nobody matches.")


def _cells(one: Presence) -> tuple[str | None, ...]:
    repository = one.repository and f"{one.repository}@{one.branch}"
    notes = [
        one.stop and ("paused" if one.state == "offline" else one.stop),
        f"no progress since {clock(one.last_progress)}" if one.state == "stalled" and one.last_progress else None,
        "cannot be woken" if one.wakeable is False else None,
        one.activity,
    ]
    can = ",".join(one.capabilities)
    return one.name, one.state, one.vendor, one.model, one.host, repository, can, "; ".join(filter(None, notes))


retire = simple_command(Retire, "agent", say=lambda _: "Retired")
