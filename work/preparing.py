"""Everything that is tried before the first claim, so that a person who is still there can mend it."""

import asyncio
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.changes.processes import run_git, text
from squadbus.supervisor.driven import end_abandoned
from squadbus.work.acp.kinds import AgentKind
from squadbus.work.acp.session import Session
from squadbus.work.commands import Commands
from squadbus.work.context import Context, RunEvent
from squadbus.work.names import name_stem
from squadbus.work.settings import SETTINGS_PATH, Settings
from squadbus.work.store import RunRecord, Store

OUTPUT_CHARACTERS = 1500


def require_agents(settings: Settings) -> None:
    if not settings.workers:
        raise Refused("no_agents", f"Name the agents, as in `--agent claude=2 --agent codex`, or in {SETTINGS_PATH}.")
    if missing := [kind.not_installed for kind in _kinds(settings) if not shutil.which(kind.profile.command[0])]:
        raise Refused("not_installed", "\n".join(dict.fromkeys(missing)))


def open_record(store: Store, checkout: Path, settings: Settings) -> RunRecord:
    """A run that was killed goes on, with what it had spent."""
    last = store.read()
    if last and last.repository != str(checkout) and Path(last.repository).exists():
        advice = "Go there, or choose another name with --batch."
        raise Refused(
            "wrong_repository", f"This machine works on the batch {store.batch} in {last.repository}. {advice}"
        )
    record = RunRecord(repository=str(checkout), remote=settings.remote, budget=settings.budget, started=time.time())
    record.merged = last.merged if last else {}
    if last and last.ending is None:
        record.started, record.spent, record.uncounted_seconds = last.started, last.spent, last.uncounted_seconds
    return record


async def prepare(settings: Settings, store: Store, record: RunRecord, emit: Callable[[RunEvent], None]) -> None:
    """Makes the batch's branch, and tries each agent, the setup and the check on it. No model is called."""
    await asyncio.to_thread(end_abandoned, store.home)
    context = Context(settings, store, record, emit)
    name = f"{name_stem(store.batch)}-trial"
    commands = Commands(context, name, lambda _kind, _text: None)
    folder = await commands.clean_copy(await _open_branch(context))
    try:
        await _try_agents(settings, store.home, name, folder)
        if failure := await commands.run(settings.setup, folder):
            raise Refused(
                "setup_failed", f"The setup fails in a clean copy of {store.branch}:\n{failure[-OUTPUT_CHARACTERS:]}"
            )
        if failure := await commands.run(settings.check, folder):
            warning = f"The check fails on {store.branch} already, so only work that mends that can merge:"
            emit(RunEvent("warning", f"{warning}\n{failure[-OUTPUT_CHARACTERS:]}"))
        elif not settings.check:
            emit(RunEvent("warning", "There is no --check, so work is merged untested."))
    finally:
        await commands.close()
        await context.repository.remove_worktree(folder)


async def _open_branch(context: Context) -> str:
    """Once the person has taken in all that was merged, the branch starts afresh from their last commit."""
    branch, tip = context.store.branch, await context.queue.open()

    async def git(*arguments: str) -> str:
        return text((await run_git(context.repository.checkout, "--no-optional-locks", *arguments, check=False)).stdout)

    ahead, _, behind = (await git("rev-list", "--left-right", "--count", f"{tip}...HEAD")).partition("\t")
    if behind not in ("", "0"):
        if ahead == "0" and context.settings.remote is None:
            await git("update-ref", "-m", "squadbus: start afresh", f"refs/heads/{branch}", "HEAD", tip)
            tip = await context.queue.tip()
        else:
            context.emit(RunEvent("warning", f"Workers start from {branch}, which lacks {behind} of your commits."))
    if await git("status", "--porcelain", "--untracked-files=no"):
        context.emit(RunEvent("warning", "Workers will not see the changes that you have not committed."))
    return tip


async def _try_agents(settings: Settings, home: Path, name: str, folder: Path) -> None:
    async def refusal_of(kind: AgentKind) -> Refused | None:
        try:
            async with Session(kind, home, name, folder) as session:
                await session.require_login()
        except Refused as refusal:
            return refusal
        return None

    if refusals := [refusal for refusal in await asyncio.gather(*map(refusal_of, _kinds(settings))) if refusal]:
        raise Refused(refusals[0].code, "\n".join(refusal.message for refusal in refusals))


def _kinds(settings: Settings) -> list[AgentKind]:
    kinds = filter(None, [*settings.workers, settings.reviewer])
    return list({(kind.model, kind.profile.command): kind for kind in kinds}.values())
