"""What started a turn and what it edited, as notes in history. The prompt's text never leaves this machine."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from squadbus.adapters.daemon.hook_rules import MARK, RESUMED, is_from_person
from squadbus.adapters.tools.news import Headline
from squadbus.base.errors import best_effort
from squadbus.sdk.agent import Agent
from squadbus.sdk.repositories import checkout_of, git
from squadbus.vendors.hooks import HookEvent
from squadbus.vendors.records import AgentRecord

_NAMED_CAUSES, _NAMED_EDITS, _KEYED_EDITS = 20, 200, 32
_KEY_CHARACTERS = 200


async def record_turn(agent: Agent, record: AgentRecord, event: HookEvent, news: Sequence[Headline]) -> None:
    """Makes the note the cause of whatever the agent sends or offers next."""
    prompt = event.prompt
    causes = [headline.handoff or headline.id for headline in news[:_NAMED_CAUSES]]
    if is_from_person(event):
        started_by, causes = "person", []
    elif RESUMED in prompt:
        started_by = "resume"
    elif MARK in prompt and news:
        started_by = "handoff" if news[0].handoff else "mail"
    else:
        started_by, causes = "vendor", []
    folder, commit = Path(record.folder).resolve(), None
    with best_effort():
        commit = await git(folder, "rev-parse", "--verify", "--quiet", "HEAD") or None
    data = {
        "started_by": started_by,
        "prompt_sha256": hashlib.sha256(prompt.encode()).hexdigest(),
        "vendor": record.vendor,
        "session": record.session,
        "transcript": record.transcript,
        "worktree": str(checkout_of(folder) or folder),
        "commit": commit,
    }
    # A resumed turn, or one that the vendor began when a background job ended, carries on the one before.
    earlier, agent.cause = agent.cause, None
    cause = causes[0] if started_by in ("mail", "handoff") else None if started_by == "person" else earlier
    about = dict.fromkeys([*causes, *filter(None, [commit])])
    with best_effort():
        agent.cause = await agent.note("turn", f"turn started by {started_by}", about=about, data=data, cause=cause)


async def record_edits(agent: Agent, folder: Path, paths: Sequence[Path]) -> None:
    """So that history finds a file by its path. Nothing is said of files outside the agent's checkout."""
    top = (checkout_of(folder) or folder).resolve()
    reals = [path.resolve() for path in paths]
    names = list(dict.fromkeys(real.relative_to(top).as_posix() for real in reals if real.is_relative_to(top)))
    if names:
        more = f" and {len(names) - _NAMED_EDITS} more" if len(names) > _NAMED_EDITS else ""
        about = [name for name in names if len(name) <= _KEY_CHARACTERS][:_KEYED_EDITS]
        with best_effort():
            await agent.note("edit", f"Edited {', '.join(names[:_NAMED_EDITS])}{more}", about=about)
