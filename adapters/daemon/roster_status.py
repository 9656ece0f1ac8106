"""What the roster says of a vendor agent."""

from pathlib import Path
from typing import NamedTuple

from squadbus.adapters.daemon.hook_rules import Situation
from squadbus.adapters.tools.toolbox import Toolbox
from squadbus.presence.model import Gate
from squadbus.sdk.agent import Agent
from squadbus.vendors.records import AgentRecord, State


class RosterStatus(NamedTuple):
    state: State
    gate: Gate
    activity: str | None
    wakeable: bool
    extra: dict[str, str]


def describe(record: AgentRecord, situation: Situation, obstacle: str | None, toolbox: Toolbox | None) -> RosterStatus:
    # A call that waits at a permission prompt has passed the hook, so it runs if the person says yes.
    gate: Gate = "unenforceable" if not record.hooked else "mid_tool" if record.tool else "stopped"
    extra = {"cannot_wake": obstacle} if obstacle else {}
    if toolbox:
        extra |= toolbox.sender_filter.presence_fields()
    return RosterStatus(record.state, gate, _activity(record, situation), obstacle is None, extra)


def _activity(record: AgentRecord, situation: Situation) -> str | None:
    if not record.hooked:
        return "its hooks do not run, so a pause cannot stop it"
    if record.state == "waiting":
        return f"asks permission for {record.tool or 'a tool'}"
    owned = ", ".join(situation.owned)
    if record.state == "idle":
        return f"idle, but owns {owned}" if owned else None
    return f"working on {owned}" if owned else None


def publish(agent: Agent, folder: Path, standing: RosterStatus) -> None:
    heartbeat = agent.heartbeat
    before = heartbeat.state, heartbeat.details
    heartbeat.folder, heartbeat.state = folder, standing.state
    heartbeat.describe(activity=standing.activity, wakeable=standing.wakeable, extra=standing.extra or None)
    heartbeat.set_gate(standing.gate)  # which is sent only under a pause
    if (heartbeat.state, heartbeat.details) != before:
        heartbeat.beat()
