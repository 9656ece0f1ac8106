"""The demo of `squadbus work`: the real runner, on a real repository, with scripted agents and a scripted person."""

import asyncio
import io
import json
import shlex
import sys
from pathlib import Path

from squadbus.base.tasks import stop
from squadbus.changes.processes import run_command, run_git, text
from squadbus.cli.demo_squad import scripted_agent, shop
from squadbus.cli.demo_squad.checks import Check
from squadbus.cli.demo_squad.squad import DemoSquad
from squadbus.cli.work_display import Display
from squadbus.work import preparing
from squadbus.work.backlog import read_backlog
from squadbus.work.progress import Progress
from squadbus.work.run import Run
from squadbus.work.settings import Settings
from squadbus.work.store import Store
from squadbus.work.worktree import Repository

BATCH = "shop"
CHECK = shlex.join([sys.executable, "-BS", "-m", "unittest", "-q"])
CHECK_SECONDS = 60
_LOOK_SECONDS = 0.1


class BacklogDemo:
    def __init__(self, squad: DemoSquad, display: Display) -> None:
        self._squad, self._alice, self._display = squad, squad.operator, display
        self._checkout, self._store = squad.folder / BATCH, Store(squad.operator.home.path, BATCH)

    async def run(self) -> None:
        settings, store, display = await self._set_up(), self._store, self._display
        record = preparing.open_record(store, self._checkout, settings)
        await preparing.prepare(settings, store, record, display.event)
        await self._alice.offer_batch(BATCH, read_backlog(io.BytesIO(shop.BACKLOG.encode()), None))
        display.introduce(settings, store)
        async with Run(settings, store, record, display.event) as run:
            person = asyncio.create_task(self._answer(run))
            try:
                async with display.following(run.progress):
                    await run.work(until_done=False)
            finally:
                await stop(person)
            self._progress: Progress = run.progress()
        display.report(self._progress, with_advice=False)

    async def check_outcome(self) -> list[Check]:
        """From git and the hub's history, not from what the runner says."""
        span, copy = f"main..{self._store.branch}", self._squad.folder / "copy"
        titles = (await self._git("log", "--format=%s", span)).splitlines()
        passed = []
        for commit in (await self._git("rev-list", span)).split():
            await Repository(self._checkout).clean_copy(copy, commit)
            passed.append((await run_command(CHECK, copy, CHECK_SECONDS)).passed)
        causes = {note.data["cause"] for note in await self._alice.history(kind="round", about=BATCH)}
        is_untouched = await self._git("rev-list", "--count", "HEAD") == "1" and not await self._git("status", "-s")
        return [
            Check("Each task was merged once", sorted(titles) == sorted(task.title for task in self._progress.tasks)),
            Check("Every commit on the branch passes the check", bool(passed) and all(passed)),
            Check(
                "A failing check, a review and a conflict each sent work back",
                causes == {"check_failed", "changes_requested", "conflict"},
            ),
            Check("alice's own checkout was not touched", is_untouched),
        ]

    async def _set_up(self) -> Settings:
        self._checkout.mkdir()
        for name, content in shop.FILES.items():
            (self._checkout / name).write_text(content)
        await self._git("init", "--quiet", "--template=", "--initial-branch=main")
        await self._git("add", ".")
        identity = "-c", "user.name=alice", "-c", "user.email=alice@localhost", "-c", "commit.gpgsign=false"
        await self._git(*identity, "commit", "--quiet", "--no-verify", "--message=Start the shop")
        script = self._squad.folder / "script.json"
        script.write_text(json.dumps(shop.script(self._squad.pace)))
        agent = shlex.join([sys.executable, "-IS", str(Path(scripted_agent.__file__)), str(script)])
        workers = [f"{vendor}: {agent}" for vendor in ("alpha", "beta", "gamma")]
        return Settings(acp=workers, review=f"delta: {agent}", check=CHECK)

    async def _answer(self, run: Run) -> None:
        """alice does what the display says, after a moment to read it. She stops the run when all is merged."""
        answered = set()
        while (progress := run.progress()).finished < progress.total:
            await asyncio.sleep(_LOOK_SECONDS)
            if stuck := [task for task in progress.tasks if task.state == "stuck" and task.id not in answered]:
                answered.add(stuck[0].id)
                await self._type(f'squadbus handoff retry {stuck[0].id} --text "{shop.ANSWER}"')
                await self._alice.retry(stuck[0].id, text=shop.ANSWER)
            if asked := [approval for approval in progress.approvals if approval.id not in answered]:
                answered.add(asked[0].id)
                await self._type(f"squadbus approval approve {asked[0].id}")
                await self._alice.approve(asked[0].id)
        run.stop()

    async def _type(self, command: str) -> None:
        await asyncio.sleep(3 * self._squad.pace)
        self._display.note(f"alice $ {command}", "italic")

    async def _git(self, *arguments: str) -> str:
        return text((await run_git(self._checkout, *arguments)).stdout)
