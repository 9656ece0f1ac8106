"""`squadbus work`, `work status` and `work stop`."""

import sys
from pathlib import Path
from typing import Any

import click

from squadbus.base.errors import Refused
from squadbus.base.process import end_all
from squadbus.base.programs import on_stop_signal
from squadbus.changes.queue import MergeQueue
from squadbus.cli.acting import require_person
from squadbus.cli.common import NUMBER, connect, connected, local
from squadbus.cli.output import Output
from squadbus.cli.up import new_passphrase
from squadbus.cli.work_display import Display
from squadbus.control.governance_actions import GetBatch, Job
from squadbus.hub import runner
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import processes
from squadbus.hub.setup import founding
from squadbus.identity import squads
from squadbus.identity.home import Home
from squadbus.identity.names import name_from
from squadbus.sdk.agent import Agent
from squadbus.supervisor.driven import end_abandoned
from squadbus.work.backlog import read_backlog
from squadbus.work.board import Board
from squadbus.work.progress import Progress, WorkerRow
from squadbus.work.settings import Settings, load_settings
from squadbus.work.store import RunRecord, Store, stores
from squadbus.work.worktree import checkout_around

STOP_SECONDS = 60
_batch_option = click.option("--batch", metavar="B", help="Which run (default: this repository's).")


class _CommandWithSubcommands(click.Group):
    """A first word that names no subcommand is the command's own argument."""

    allow_extra_args, allow_interspersed_args = False, True

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args and args[0] in self.commands:
            return self.commands[args[0]].make_context(
                args[0], args[1:], click.Context(click.Group(), parent, info_name), **extra
            )
        return super().make_context(info_name, args, parent, **extra)

    parse_args, invoke, collect_usage_pieces = (
        click.Command.parse_args,
        click.Command.invoke,
        click.Command.collect_usage_pieces,
    )


@click.group(cls=_CommandWithSubcommands, no_args_is_help=False)
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--batch", metavar="B", help="Work is merged into squadbus/B (default: the repository's name).")
@click.option("--agent", "agents", multiple=True, metavar="VENDOR[/MODEL][=COUNT]", help="Workers, such as claude=2.")
@click.option("--acp", multiple=True, metavar="COMMAND", help="One worker from any agent that speaks ACP.")
@click.option("--review", metavar="VENDOR", help="An agent that must approve each change.")
@click.option("--setup", metavar="CMD", help="Run in each new worktree, such as `npm ci`.")
@click.option("--check", metavar="CMD", help="Must pass on each change, and on the merged tree.")
@click.option(
    "--allow", multiple=True, metavar="CMD", help="A command that workers may run unasked, with any arguments."
)
@click.option(
    "--permissions", type=click.Choice(["ask", "allow"]), help="Whether other requests wait for you (default: ask)."
)
@click.option("--budget", type=NUMBER, metavar="USD", help="What this run may spend (default: 20).")
@click.option("--rounds", type=int, metavar="N", help="How often an agent may work on one task (default: 3).")
@click.option("--remote", metavar="NAME", help="Share the batch's branch with other machines through this git remote.")
@click.option("--until-done", is_flag=True, help="End when every task is merged or stuck. Exit 0 only if all merged.")
@click.option("--detach", "-d", is_flag=True, help="Run in the background, until `squadbus work stop`.")
@local
async def work(out: Output, as_agent: str | None, until_done: bool, detach: bool, **options: Any) -> None:
    """Have agents work through a backlog to merged code.

    FILE is a Markdown checklist, any batch file, or - for JSON such as `gh issue list --json number,title,body`
    prints. Running it again adds only what is new. The same settings can live in .squadbus/work.toml.

    Each task gets a worktree of its own, and is merged into the branch squadbus/B. Your checkout and branches are
    never touched.
    """
    from squadbus.work import preparing  # The protocol's SDK is slow to import, and `status` does without.

    require_person("start workers")
    checkout = await checkout_around(Path.cwd())
    settings, home, display = load_settings(checkout, options), squads.home_to_found(None), Display(out)
    store = Store(home.path, settings.batch or name_from(checkout.name, "work"))
    jobs = _read(settings.file)
    record = preparing.open_record(store, checkout, settings)
    if (lock := store.lock()) is None:
        _start_hub(home, display)
        await _offer(store, jobs, as_agent, display)
        return await _join_in(store, as_agent, display, until_done=until_done and not detach)
    preparing.require_agents(settings)
    if not jobs and store.read() is None:
        await _require_batch(home, store.batch, as_agent, display)
    with display.doing("Trying the agents, the setup and the check"):
        await preparing.prepare(settings, store, record, display.event)
    _start_hub(home, display)
    await _offer(store, jobs, as_agent, display)
    display.introduce(settings, store)
    if detach:
        from squadbus.work.detached import start_detached

        start_detached(settings, store, record, lock, until_done=until_done)
        facts = {"batch": store.batch, "branch": store.branch, "detached": True}
        return out.result(
            facts, "It runs in the background.\n`squadbus work status` shows it, and `squadbus work stop` ends it."
        )
    progress = await _run(settings, store, record, display, until_done=until_done)
    return _conclude(progress, display, must_be_done=until_done)


@work.command()
@_batch_option
@connected
async def status(agent: Agent, out: Output, batch: str | None) -> None:
    """Show each task, each worker, what needs you and what it has cost."""
    for store in _chosen(batch, or_all=True):
        Display(out).report(await _progress(agent, store))


@work.command()
@_batch_option
@local
async def stop(out: Output, batch: str | None) -> None:
    """End the run. Unfinished work is kept, and the next run resumes it."""
    require_person("stop workers")
    for store in _chosen(batch, or_all=False):
        was_running = bool(store.runners())
        if end_all(store.runners, STOP_SECONDS):
            raise Refused("still_running", f"The runner of {store.batch} will not end.")
        end_abandoned(store.home)
        outcome = "is stopped. Run `squadbus work` again to carry on" if was_running else "was not running"
        out.result({"batch": store.batch, "stopped": was_running}, f"{store.batch} {outcome}.")


def _read(file: str | None) -> list[Job] | None:
    if file is None:
        return None
    if file == "-":
        return read_backlog(sys.stdin.buffer, None)
    with Path(file).open("rb") as opened:
        return read_backlog(opened, Path(file))


def _start_hub(home: Home, display: Display) -> None:
    """Founds a squad if there is none, and starts this home's hub if it is down."""
    folder = HubFolder(home.hub)
    if (home.has_joined and not folder.exists) or (folder.exists and processes.is_running(folder)):
        return
    folder = founding.prepare(home, passphrase=None if folder.exists else new_passphrase())
    with display.doing("Starting the squad's hub"):
        runner.start_detached(folder)
    squads.keep(home)
    display.note(f"The hub of {folder.settings.squad} is up, and stays up until `squadbus down`.")


async def _require_batch(home: Home, batch: str, as_agent: str | None, display: Display) -> None:
    """Before a branch is made, and perhaps pushed, for a name that was mistyped."""
    advice = "Give a backlog, as in `squadbus work TODO.md`, or name a colleague's batch with --batch."
    unknown = Refused("unknown_batch", f"The batch {batch} has no tasks. {advice}")
    if not home.has_joined:
        raise unknown
    if "@" not in batch:  # A linked squad answers only the workers.
        _start_hub(home, display)
        async with connect(as_agent) as agent:
            try:
                await agent.do(GetBatch(batch, limit=0))
            except Refused as refusal:
                raise unknown if refusal.code == "unknown_batch" else refusal from None


async def _offer(store: Store, jobs: list[Job] | None, as_agent: str | None, display: Display) -> None:
    if jobs:
        async with connect(as_agent) as agent:
            offered = await agent.offer_batch(store.batch, jobs, skip_existing=True)
        new, known = len(jobs) - len(offered.skipped), len(offered.skipped)
        display.note(f"{new} new task{'s' * (new != 1)}" + f", and {known} known already" * bool(known) + ".")


async def _run(settings: Settings, store: Store, record: RunRecord, display: Display, *, until_done: bool) -> Progress:
    from squadbus.work.run import Run

    async with Run(settings, store, record, display.event) as run:
        on_stop_signal(run.stop)
        async with display.following(run.progress):
            await run.work(until_done=until_done)
        return run.progress()


async def _join_in(store: Store, as_agent: str | None, display: Display, *, until_done: bool) -> None:
    """Another process runs this batch's workers, and they take what was added."""
    display.note(f"{store.batch} is being worked on already, with the settings that it was started with.")
    async with connect(as_agent) as agent:
        while until_done and store.runners() and (await agent.batch(store.batch, wait=2)).state == "running":
            pass
        _conclude(await _progress(agent, store), display, must_be_done=until_done)


def _conclude(progress: Progress, display: Display, *, must_be_done: bool) -> None:
    from squadbus.work.run import STOPPED

    display.report(progress)
    has_failed = not progress.is_running and progress.ending != STOPPED
    if progress.finished < progress.total and (must_be_done or has_failed):
        sys.exit(1)


async def _progress(agent: Agent, store: Store) -> Progress:
    if (record := store.read()) is None:
        raise Refused("starting", f"The run of {store.batch} is starting. Try again in a moment.")
    board = Board(agent, store, record, MergeQueue(Path(record.repository), store.branch, record.remote))
    await board.read_in_full()
    is_running = bool(store.runners()) and record.ending is None
    roster = await agent.who(name=agent.session.me.member) if is_running else []
    workers = [WorkerRow.of(one, store.batch) for one in roster if one.name in record.workers]
    return board.progress(workers, is_running=is_running)


def _chosen(batch: str | None, *, or_all: bool) -> list[Store]:
    """The batch that is named, or else this repository's. With `or_all`, every one if it has none."""
    every, here = stores(Home().path), Path.cwd().resolve()
    if batch is not None:
        found = [store for store in every if store.batch == batch.strip().lower()]
    else:
        found = [store for store in every if (record := store.read()) and here.is_relative_to(record.repository)]
        found = found or every * or_all
    if not found:
        known = f"Name one with --batch: {', '.join(store.batch for store in every)}."
        advice = known if every else "Start one with `squadbus work FILE --agent VENDOR`."
        raise Refused("no_run", f"There is no run {f'of {batch}' if batch else 'here'}. {advice}")
    return found
