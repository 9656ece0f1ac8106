"""What the roster says of a vendor agent."""

from pathlib import Path
from typing import NamedTuple

from squadbus.adapters.daemon.enforcement import Report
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


def describe(record: AgentRecord, report: Report, obstacle: str | None, toolbox: Toolbox | None) -> RosterStatus:
    extra = {"cannot_wake": obstacle} if obstacle else {}
    if toolbox:
        extra |= toolbox.sender_filter.presence_fields()
    if record.paused_with:
        extra["paused_with"] = " ".join(record.paused_with)[:300]
    activity = _activity(record, report, ", ".join(toolbox.work.owned) if toolbox else "")
    return RosterStatus(record.state, report.gate, activity, obstacle is None, extra)


def _activity(record: AgentRecord, report: Report, owned: str) -> str | None:
    if record.paused and report.doubt:
        return f"a pause cannot be sure to stop it: {report.doubt}"
    if record.paused and record.suspended:
        return "its commands are suspended"
    if record.paused and record.paused_with:
        return f"a pause of it, or of {' or '.join(record.paused_with)}, denies its tools"
    if not record.hooked:
        return "its hooks do not run, so a pause cannot stop it"
    if record.state == "waiting":
        return f"asks permission for {record.tool or 'a tool'}"
    if record.state == "idle":
        return f"idle, but owns {owned}" if owned else None
    return f"working on {owned}" if owned else None


def publish(agent: Agent, folder: Path, status: RosterStatus) -> None:
    heartbeat = agent.heartbeat
    before = heartbeat.state, heartbeat.details
    heartbeat.folder, heartbeat.state = folder, status.state
    heartbeat.describe(activity=status.activity, wakeable=status.wakeable, extra=status.extra or None)
    heartbeat.set_gate(status.gate)  # which is sent only under a pause
    if (heartbeat.state, heartbeat.details) != before:
        heartbeat.beat()
