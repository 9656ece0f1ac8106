"""What started a turn, as a note in history. The prompt's text never leaves this machine."""

import asyncio
import hashlib
import subprocess
from collections.abc import Sequence

from squadbus.adapters.daemon.hook_rules import MARK, RESUMED, is_from_person
from squadbus.adapters.tools.news import Headline
from squadbus.base.errors import best_effort
from squadbus.sdk.agent import Agent
from squadbus.vendors.records import AgentRecord

_NAMED_CAUSES = 20


async def record_turn(agent: Agent, record: AgentRecord, prompt: str, news: Sequence[Headline]) -> None:
    """Makes the note the cause of whatever the agent sends or offers next."""
    causes = [headline.handoff or headline.id for headline in news[:_NAMED_CAUSES]]
    if is_from_person(prompt):
        started_by, causes = "person", []
    elif RESUMED in prompt:
        started_by = "resume"
    elif MARK in prompt and news:
        started_by = "handoff" if news[0].handoff else "mail"
    else:
        started_by, causes = "vendor", []
    worktree, commit = await asyncio.to_thread(_checkout, record.folder)
    data = {
        "started_by": started_by,
        "prompt_sha256": hashlib.sha256(prompt.encode()).hexdigest(),
        "vendor": record.vendor,
        "session": record.session,
        "transcript": record.transcript,
        "worktree": worktree,
        "commit": commit,
    }
    # A resumed turn, or one that the vendor began when a background job ended, carries on the one before.
    earlier, agent.cause = agent.cause, None
    cause = causes[0] if started_by in ("mail", "handoff") else None if started_by == "person" else earlier
    about = dict.fromkeys([*causes, *filter(None, [commit])])
    with best_effort():
        agent.cause = await agent.note("turn", f"turn started by {started_by}", about=about, data=data, cause=cause)


def _checkout(folder: str) -> tuple[str, str | None]:
    command = ["git", "-C", folder, "rev-parse", "--show-toplevel", "--verify", "--quiet", "HEAD"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=5).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        lines = []
    return lines[0] if lines else folder, lines[1] if len(lines) > 1 else None
