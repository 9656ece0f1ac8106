"""`squadbus pause` and `resume`."""

from typing import Any

from squadbus.base.errors import best_effort
from squadbus.base.text import one_line
from squadbus.bus import directory
from squadbus.cli.from_models import action_command, simple_command
from squadbus.cli.output import Output, clock
from squadbus.control import squad_actions as actions
from squadbus.sdk.agent import Agent

_MEANING = {
    "stopped": "its tools are denied and its commands suspended, or it waits at a checkpoint",
    "mid_tool": "stops when its present tool call ends",
    "unenforceable": "gets no new claims, but nothing stops what it is doing",
    "unreachable": "not heard from; it is paused when it next connects",
}


def describe_pause(pause: directory.Pause) -> str:
    reason = f": {one_line(pause.reason)}" if pause.reason else ""
    return f"{pause.scope} is paused by {pause.by} since {clock(pause.at)}{reason}"


@action_command(actions.Pause, "target")
async def pause(agent: Agent, out: Output, action: actions.Pause, **options: Any) -> None:
    paused = await agent.pause(action.target, batch=action.batch, reason=action.reason, now=action.now, **options)
    out.result(paused, f"{paused.scope} is paused")
    if action.batch is not None and await _is_unknown(agent, action.batch):
        out.remark(f"But no handoff has been offered in {paused.scope}. If the name is wrong, no work has stopped.")
    if paused.agents is None:
        out.remark("Which agents have stopped is unknown. `squadbus who` will tell.")
    elif paused.agents and not out.as_json:
        out.table(paused.agents.items(), ("agent", "now", "meaning"), lambda entry: (*entry, _MEANING[entry[1]]))
        if "mid_tool" in paused.agents.values() and not action.now:
            out.remark("To suspend the calls that are in progress, run this again with --now.")


async def _is_unknown(agent: Agent, batch: str) -> bool:
    with best_effort():
        return not (await agent.status(batch)).counts
    return False


def _resumed(resumed: actions.Resumed) -> str:
    first = f"Lifted the pause on {resumed.scope}" if resumed.lifted else f"{resumed.scope} has no pause of its own"
    return "\n".join([first, *(f"But {describe_pause(other)}" for other in resumed.still_paused)])


resume = simple_command(actions.Resume, "target", say=_resumed)
