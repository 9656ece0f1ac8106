"""What each role is told. Other agents' words reach it only as JSON values."""

import msgspec

from squadbus.executor.task.answers import Role
from squadbus.executor.task.machine import ROLES, Run

DUTIES: dict[Role, str] = {
    "planner": "Choose one of the workers and tell it what to do.",
    "worker": "Do the task. You may request at most one of the listed tools, which is run for you afterwards.",
    "critic": "Judge whether the work fulfils the task. A rejection ends the run.",
}
SHAPES: dict[Role, str] = {
    "planner": '{"schema": "plan/1", "worker": "NAME", "instructions": "TEXT"}',
    "worker": '{"schema": "work/1", "answer": "TEXT", "tools": [{"name": "NAME", "version": 1, "arguments": {}}]}',
    "critic": '{"schema": "verdict/1", "accept": true, "reason": "TEXT"}',
}


def material(run: Run) -> dict[str, object]:
    by_role: dict[Role, dict[str, object]] = {
        "planner": {"workers": run.task.workers, "tools": run.tools},
        "worker": {"plan": run.plan, "tools": run.tools},
        "critic": {"plan": run.plan, "work": run.work, "tool_result": run.tool_result},
    }
    return {"task": run.task.text} | by_role[ROLES[run.stage]]


def prompt(run: Run) -> str:
    role = ROLES[run.stage]
    lines = [
        f"You are the {role} of a run. {DUTIES[role]} Use none of your own tools.",
        f"Reply with exactly one JSON object: {SHAPES[role]}",
        *(f"Your last reply was refused: {why}" for why in run.complaints[-1:]),
        msgspec.json.encode(material(run)).decode(),
    ]
    return "\n".join(lines)
